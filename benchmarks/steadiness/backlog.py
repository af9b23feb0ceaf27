"""10,000 prompts pile up behind busy slots, and then drain. They wait on disk, not in memory."""

import time

import anyio

from benchmarks.harness import Figure, bench_user, cluster_processes, undrained_agent
from benchmarks.steadiness import _gauges as gauges
from tests.acpq.presets.cast import until_event
from tests.rig.user import script

SLOTS = 8
WATCH_EVERY = 10


def measure(quick=False):
    with bench_user("--slots", SLOTS, sync=True) as user:
        return anyio.run(figures, user, 40 if quick else 10_000)


async def figures(user, count):
    parts = cluster_processes(user)
    options = user.options() | {"agent": undrained_agent(user)[-1]}
    async with user.client() as client:
        gate = await fill_slots(user, client, options)
        handles, filling, draining = [], [], []
        for number in range(count):
            handles.append(await client.exec(f"job {number}", **options))
            filling.append(memory(parts))
        assert (await handles[0].summary()).status == "queued"
        gate.touch()
        began = time.time()
        # A watcher on every run would take its share of the machine.
        for handle in handles[::-WATCH_EVERY][::-1]:
            with anyio.fail_after(120):
                await handle.wait()
            draining.append(memory(parts))
        right, ended = [], began
        for number, handle in enumerate(handles):
            with anyio.fail_after(120):
                run = await handle.result()
            right.append(run.text == f"job {number}")
            ended = max(ended, run.ended_at.timestamp())
        rate = count / (ended - began)
    # By then the coordinator's cache of journals is full.
    early = filling[count // 4]
    peak = [max(column) for column in zip(*filling, *draining, strict=True)]
    return [
        Figure(f"Of {count:,} queued prompts, answered wrongly", count - sum(right), "", ("<=", 0)),
        Figure("They drain at", rate, "/s", (">=", 200), "synced, with `drain` at 0"),
        Figure(
            "Coordinator and worker: peak memory to that with a quarter queued",
            peak[0] / early[0],
            "x",
            ("<=", 1.2),
            f"{early[0]:.0f} MB, then {filling[-1][0]:.0f} with all, and {peak[0]:.0f} at most",
        ),
        Figure(
            "Broker: peak memory",
            peak[1],
            "MB",
            note=f"{early[1]:.0f} MB with a quarter queued, and {filling[-1][1]:.0f} with all",
        ),
    ]


async def fill_slots(user, client, options):
    """Keep every slot busy until the file that this returns is made."""
    gate = user.cwd / "gate"
    for _ in range(SLOTS):
        blocker = await client.exec(script("in", {"wait_for": str(gate)}), **options)
        await until_event(blocker, "update")
    return gate


def memory(parts):
    return gauges.megabytes(parts["node"]), gauges.megabytes(parts["broker"])
