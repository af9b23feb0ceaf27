"""Mixed work for half an hour, or for ACPQ_SOAK: all that the cluster holds must level off."""

import itertools
import os
import sys
import traceback
from collections import Counter, defaultdict

import anyio

from acpq.bus.layout import EVENTS
from acpq.util.durations import parse_duration
from benchmarks.harness import Figure, bench_user, cluster_processes
from benchmarks.steadiness import _gauges as gauges
from benchmarks.steadiness._mixed_work import MixedWork
from tests.acpq.presets.cast import git

RETENTION, LEASE = 30, 6
# A cleaned run leaves a tombstone for 20 leases, and an idle flow host stays for as long.
SECONDS_TO_EMPTY = 2 * RETENTION + 20 * LEASE + 60
ROUND_SECONDS = 120

# How far the last third may lie above the middle one: this share of it, or else this amount.
ALLOWED = {
    "MB": (0.03, 1),
    "MB of the broker": (0.15, 1),  # Go's heap goes up and down.
    "MB stored": (0.15, 1),
    "": (0.05, 3),
}


def measure(quick=False):
    seconds = parse_duration(
        os.environ.get("ACPQ_SOAK") or ("20s" if quick else "30m"), "ACPQ_SOAK"
    )
    with bench_user(ACPQ_RETENTION=str(RETENTION), ACPQ_LEASE=str(LEASE)) as user:
        yield from anyio.run(Soak(user, seconds).figures, not quick)


class Soak:
    def __init__(self, user, seconds):
        self.user, self.seconds = user, seconds
        self.parts = cluster_processes(user)
        self.readings = defaultdict(list)
        self.rounds, self.wrong = Counter(), Counter()

    async def figures(self, until_empty):
        async with self.user.client() as client, gauges.store_of(self.user) as store:
            work = MixedWork(self.user, client)
            standing = await client.loop("tick", interval=2, **work.options)
            self.end = anyio.current_time() + self.seconds
            async with anyio.create_task_group() as tasks:
                for kind, period in work.kinds().items():
                    tasks.start_soon(self.repeat, kind, period)
                while anyio.current_time() < self.end:
                    async for name, unit, value in self.read(store, standing.loop_id):
                        self.readings[name, unit].append(value)
                    await anyio.sleep(min(self.seconds / 200, 2.3))  # Out of step with the work.
            await standing.pause()
            loop = await standing.show()
            self.rounds["standing"], self.wrong["standing"] = loop.runs, loop.failed
            await standing.remove()
            await client.sessions.prune(everyone=True)
            figures = [*self.outcomes(), *self.growth()]
            return figures + (await self.leftovers(store) if until_empty else [])

    async def repeat(self, kind, period):
        began = anyio.current_time()
        for number in itertools.count():
            await anyio.sleep_until(min(began + number * period, self.end))
            if anyio.current_time() >= self.end:
                return
            self.rounds[kind.__name__] += 1
            try:
                with anyio.fail_after(ROUND_SECONDS):
                    await kind(number)
            except Exception:
                self.wrong[kind.__name__] += 1
                traceback.print_exc(file=sys.stderr)

    async def read(self, store, standing_loop):
        node, broker = self.parts["node"], self.parts["broker"]
        yield "Memory, coordinator and worker", "MB", gauges.megabytes(node)
        yield "Memory, supervisor", "MB", gauges.megabytes(self.parts["supervisor"])
        yield "Memory, broker", "MB of the broker", gauges.megabytes(broker)
        yield "Descriptors, coordinator and worker", "", gauges.descriptors(node)
        yield "Descriptors, broker", "", gauges.descriptors(broker)
        yield "Threads, coordinator and worker", "", node.num_threads()
        yield "Processes", "", len(self.parts["supervisor"].children(recursive=True))
        states = await gauges.stream_states(store)
        yield "Consumers", "", sum(state["consumer_count"] for state in states.values())
        # A loop keeps its last 10,000 ticks, which take hours to fill up.
        subject = EVENTS.subject(standing_loop)
        log = await store.js.call(f"STREAM.INFO.{EVENTS.name}", {"subjects_filter": subject})
        messages = sum(state["messages"] for state in states.values())
        yield "Stored messages", "", messages - log["state"]["subjects"][subject]
        stored = gauges.file_sizes(self.user.home / "local/store")
        yield "The store on disk", "MB stored", sum(stored.values()) / gauges.MB
        yield "Other files in `ACPQ_HOME`", "", len(self.other_files())

    def other_files(self):
        # Worktrees share a fixed set of 1,024 empty lock files, each made when it is first needed.
        home = self.user.home
        return gauges.file_sizes(home, home / "local/store", home / "worktrees/.locks")

    def outcomes(self):
        rounds = listed(self.rounds)
        yield Figure("Rounds that ended wrongly", self.wrong.total(), "", ("<=", 0), f"of {rounds}")
        restarted = cluster_processes(self.user).items() - self.parts.items()
        yield Figure("Parts that were restarted", len(restarted), "", ("<=", 0))
        parts = [self.parts["supervisor"], *self.parts["supervisor"].children(recursive=True)]
        yield Figure("The cluster's load", gauges.cpu_seconds(*parts) / self.seconds, "cores")

    def growth(self):
        for (name, unit), readings in self.readings.items():
            first, middle, last = gauges.thirds(readings)
            share, amount = ALLOWED[unit]
            target = ("<=", round(max(share * middle, amount), 1))
            note = f"thirds {first:.5g}, {middle:.5g}, {last:.5g}; peak {max(readings):.5g}"
            yield Figure(f"{name}: growth", last - middle, unit[:2], target, note)

    async def leftovers(self, store):
        """What stays once the work has stopped, and its retention has passed."""
        with anyio.move_on_after(SECONDS_TO_EMPTY):
            while not all(figure.is_met for figure in await self.held(store)):
                await anyio.sleep(5)
        return await self.held(store)

    async def held(self, store):
        states = await gauges.stream_states(store)
        messages = {word: state["messages"] for word, state in states.items() if state["messages"]}
        files = self.other_files()
        kept = Counter(os.path.relpath(path, self.user.home).split("/")[0] for path in files)
        branches = git(self.user, "branch", "--list", "acpq/*").splitlines()
        children = self.parts["node"].children(recursive=True)
        return [
            Figure(
                "Left: stored messages", sum(messages.values()), "", ("<=", 4), listed(messages)
            ),
            Figure("Left: the worker's processes", len(children), "", ("<=", 1)),
            Figure("Left: files in `ACPQ_HOME`", len(files), "", ("<=", 30), listed(kept)),
            Figure("Left: git branches", len(branches), "", ("<=", 0)),
        ]


def listed(counts):
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())
