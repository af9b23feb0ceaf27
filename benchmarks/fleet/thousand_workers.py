"""A fleet of 1,000 workers on one broker, which syncs nothing, with one coordinator.

The workers are the real code with the default lease, each with one slot, a connection and a home,
250 to a process. Their agents and guardians are simulated: see `tests/rig/simulated_workers.py`.
The worker that joins, leaves and is lost is a real process with a real scripted agent.
"""

import resource
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import anyio
import anyio.to_thread
import psutil

from acpq.bus.layout import CLAIMS, JOBS, STREAMS
from acpq.config.timing import Timing
from acpq.wire.jobs import Claim, JobResult
from benchmarks.harness import BROKER, Figure, cpu_seconds
from tests.rig.brokers import broker_binary
from tests.rig.cluster import QUICK_LEASE, Cluster
from tests.rig.simulated_workers import WAITING_AGENT
from tests.rig.traffic import traffic
from tests.rig.user import script
from tests.rig.waiting import eventually
from tests.system.facts import store_of

SLOTS = 1
_PER_PROCESS = 250
_SUBMITTERS = 16
_EVENTS = ("Joining", "Leaving", "Losing a busy worker")


class FleetSizes(NamedTuple):
    few: int = 10
    idle: int = 500
    all: int = 1000
    idle_seconds: float = 2 * Timing().renewal
    turn_seconds: float = 60


def measure(quick=False):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 10_000), most_files))
    with tempfile.TemporaryDirectory(prefix="acpq-bench-") as name:
        cluster = Cluster(Path(name), broker_binary(BROKER))
        for setting in QUICK_LEASE:
            del cluster.user.env[setting]
        with closing(cluster), closing(FleetProcesses(cluster)) as fleet:
            sizes = FleetSizes(2, 5, 10, 1, 2) if quick else FleetSizes()
            return anyio.run(_measure, cluster, fleet, sizes)


class FleetProcesses:
    def __init__(self, cluster):
        self.size = 0
        self._cluster = cluster
        self._outputs = {}

    @property
    def processes(self):
        return [psutil.Process(process.pid) for process in self._outputs]

    async def grow_to(self, size):
        while count := min(size - self.size, _PER_PROCESS):
            directory = self._cluster.directory / f"fleet-{self.size}"
            output = directory.with_suffix(".out")
            argv = [sys.executable, "-m", f"{__package__}._fleet_process", directory, count, SLOTS]
            with output.open("w") as file:
                process = subprocess.Popen(
                    list(map(str, argv)),
                    cwd=Path(__file__).parents[2],
                    env=self._cluster.user.env,
                    stdin=subprocess.PIPE,
                    stdout=file,
                )
            with process.stdin:
                process.stdin.write(self._cluster.broker.url.encode() + b"\n")
            self._outputs[process] = output
            self.size += count
        await eventually(lambda: all(self._lines()), "the workers", 120)

    def turn_starts(self):
        return sorted(float(line) for lines in self._lines() for line in lines[1:])

    def close(self):
        for process in self._outputs:
            process.kill()
            process.wait()

    def _lines(self):
        assert all(process.poll() is None for process in self._outputs), "some workers have died"
        return [output.read_text().split("\n")[:-1] for output in self._outputs.values()]


async def _measure(cluster, fleet, sizes):
    parts = {
        "broker": [psutil.Process(cluster.broker.process.pid)],
        "coordinator": [psutil.Process(cluster.coordinator().pid)],
    }
    async with cluster.user.client() as client, store_of(cluster) as store:
        await fleet.grow_to(sizes.few)
        few = await _membership_costs(cluster, client, store, sizes)

        await fleet.grow_to(sizes.idle)
        await anyio.sleep(1)  # The last to join look at their queues once.
        share = (await _shares_of_a_core(parts, sizes.idle_seconds))["broker"]
        what = f"Broker with {sizes.idle} idle workers, share of a core"
        figures = [Figure(what, share, "%", ("<", 10))]

        await fleet.grow_to(sizes.all)
        many = await _membership_costs(cluster, client, store, sizes)
        for event in _EVENTS:
            note = f"{few[event]:.0f} among {sizes.few}"
            what = f"{event}, messages to the broker among {sizes.all:,} workers"
            # The coordinator's own rounds are subtracted, which is exact only to a few messages.
            figures.append(
                Figure(what, round(many[event]), "", ("<=", round(few[event]) + 10), note)
            )
        parts["workers"] = fleet.processes
        return figures + await _turns(client, store, fleet, parts, sizes)


async def _shares_of_a_core(parts, seconds):
    before, began = {name: cpu_seconds(each) for name, each in parts.items()}, time.monotonic()
    await anyio.sleep(seconds)
    seconds = time.monotonic() - began
    return {
        name: 100 * (cpu_seconds(each) - before[name]) / seconds for name, each in parts.items()
    }


async def _membership_costs(cluster, client, store, sizes):
    """By event, what the whole cluster sends, beyond heartbeats and the coordinator's rounds."""
    user, costs = cluster.user, {}
    async with traffic(store) as seen:

        async def count(event):
            start, began = len(seen), time.monotonic()
            await event()
            await anyio.sleep(1)  # Whatever the event sets off is counted too.
            messages = sum(not message.is_heartbeat for message in seen[start:])
            return messages, time.monotonic() - began

        async def join():
            # A short lease saves waiting for the loss.
            await anyio.to_thread.run_sync(lambda: cluster.worker(**QUICK_LEASE))

        async def leave():
            cluster.roles[-1].terminate()
            await eventually(lambda: cluster.roles[-1].poll() is not None)

        async def lose():
            cluster.roles[-1].kill()
            await eventually(lambda: any(m.subject.endswith(f"endings.{run.run_id}") for m in seen))

        async def is_listed():
            claim = await store.read(CLAIMS, f"{run.run_id}.1", Claim)
            return claim and claim.value.is_listed and not (await store.js.state(JOBS))["messages"]

        await anyio.sleep(1)
        rounds, seconds = await count(lambda: anyio.sleep(sizes.idle_seconds * 2 / 3))
        costs["Joining"], costs["Leaving"] = await count(join), await count(leave)
        await join()
        turns = len(user.agent_events("turn_start"))
        run = await client.exec(script({"hang": True}), attempts=1, **user.options())
        await eventually(lambda: len(user.agent_events("turn_start")) > turns)
        await eventually(is_listed)
        costs["Losing a busy worker"] = await count(lose)
    assert (await run.wait()).failure.code == "lost"
    return {event: max(sent - took * rounds / seconds, 0) for event, (sent, took) in costs.items()}


async def _turns(client, store, fleet, parts, sizes):
    """The share of all slots' time that is spent in turns, while every slot changes turns once."""
    slots, turn = sizes.all * SLOTS, sizes.turn_seconds
    prompts, submitted = iter(range(3 * slots)), time.time()

    async def submit():
        for _ in prompts:
            await client.exec(str(turn), **WAITING_AGENT)

    async with anyio.create_task_group() as tasks:
        for _ in range(_SUBMITTERS):
            tasks.start_soon(submit)
        while len(fleet.turn_starts()) < slots:
            assert time.time() < submitted + 120, "the machine is too slow to fill the slots"
            await anyio.sleep(0.5)
        filled, began, written = fleet.turn_starts()[slots - 1], time.time(), await _writes(store)
        shares = await _shares_of_a_core(parts, 1.25 * turn)
        ended, written = time.time(), await _writes(store) - written
        await anyio.sleep(1)  # The workers print their last starts.
        tasks.cancel_scope.cancel()
    starts = fleet.turn_starts()
    in_turns = sum(max(min(start + turn, ended) - max(start, began), 0) for start in starts)
    claims = [claim.value for claim in await store.read_all(CLAIMS, ">", Claim)]
    results = [c for c in claims if isinstance(c, JobResult) and (c.started or 0) > submitted]
    assert results
    assert not (failures := [result.failure for result in results if result.outcome != "ok"]), (
        f"{len(failures)} turns failed, as they do on a machine that is overloaded: {failures[0]}"
    )
    what = f"Turns of {turn:g} s on {sizes.all:,} workers"
    rate, share = in_turns / turn / (ended - began), 100 * in_turns / (ended - began) / slots
    memory = parts["broker"][0].memory_info().rss / 1e6
    note = f"{rate:.1f} turns a second; filling the slots took {filled - submitted:.0f} s"
    return [
        Figure(f"{what}, of the ideal rate", share, "%", (">=", 90), note),
        *(Figure(f"Meanwhile, the {name}: share of a core", s, "%") for name, s in shares.items()),
        Figure("Meanwhile, writes to the broker", written / (ended - began), "/s"),
        Figure("Meanwhile, the broker's memory", memory, "MB"),
    ]


async def _writes(store):
    return sum([(await store.js.state(stream))["last_seq"] for stream in STREAMS])
