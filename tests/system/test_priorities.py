"""Who gets a free slot: priorities and fair turns, on a real worker."""

import signal

import anyio
import pytest

from acpq.bus.layout import JOBS
from acpq_coordinator.monitoring.cluster_stats import take_cluster_stats
from tests.acpq.flows.author import executions, until, write_flow

pytestmark = pytest.mark.anyio

FORK = """
@flow.compute
def items(ctx):
    return list(range(ctx.input["count"]))

@flow.compute
def branch(ctx):
    ran(ctx.input["name"])
    wait_for(ctx.input["gate"])
    time.sleep(0.1)  # Quicker steps would be sent in larger batches.

@flow.compute
def join(ctx):
    return len(ctx.branches)

flow.fan_out(items, over="$", to=branch, join=join)
"""
SINGLE = """
@flow.compute
def only(ctx):
    ran(ctx.input)
    wait_for("open")
"""


async def test_priorities_and_turns_decide_who_gets_the_slot(cluster):
    user = cluster.user
    cluster.coordinator()
    worker = cluster.worker("--slots", "1")
    fork, single = write_flow(user, FORK, "fork.py"), write_flow(user, SINGLE, "single.py")
    async with user.client() as client:
        store = client._link.store

        async def queued():
            return sum(depth.waiting for depth in (await take_cluster_stats(store)).queues.values())

        async def submit(flow, given, **options):
            return await client.submit(flow, given, **user.options(), **options)

        wide = await submit(fork, {"name": "wide", "count": 60, "gate": "open"})
        await until(lambda: executions(user))
        assert await queued() == 59  # Deferred jobs count, since an autoscaler reads this.
        # Only the queues that have had a job: main and bulk, of the host.
        assert (await store.js.state(JOBS))["consumer_count"] == 2
        runs = [
            await submit(single, "low", priority="low"),
            await submit(fork, {"name": "narrow", "count": 4, "gate": "open"}),
            await submit(single, "normal"),
            await submit(single, "high", priority="high"),
        ]
        with anyio.fail_after(30):
            while await queued() < 63:
                await anyio.sleep(0.05)
        (user.cwd / "open").touch()
        for run in (wide, *runs):
            assert (await run.wait()).ok
        order = executions(user)
        assert order[:3] == ["wide", "high", "normal"]
        assert 3 < order.index("low") < 15
        assert order[:35].count("narrow") == 4

        # A new worker has heard no notice of these jobs, and must still take them in order.
        worker.send_signal(signal.SIGTERM)
        await until(lambda: worker.poll() is not None)
        names = ["low", "normal", "high"]
        runs = [await submit(single, name, priority=name) for name in names]
        cluster.worker("--slots", "1")
        for run in runs:
            assert (await run.wait()).ok
        assert executions(user)[-3:] == names[::-1]


async def test_a_low_job_outlives_its_worker(cluster):
    user = cluster.user
    cluster.coordinator()
    first = cluster.worker("--slots", "1")
    async with user.client() as client:
        run = await client.submit(write_flow(user, SINGLE), "low", priority="low", **user.options())
        await until(lambda: executions(user))
        cluster.worker("--slots", "1")
        first.kill()
        await until(lambda: len(executions(user)) == 2)
        (user.cwd / "open").touch()
        assert [step.outcome for step in (await run.result()).steps] == ["lost", "ok"]
        assert await client._link.store.js.first(JOBS, f"*.{run.run_id}.1") is None
