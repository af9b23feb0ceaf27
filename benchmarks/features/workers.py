"""Many workers: how their rate adds up, and how soon one is replaced."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import anyio

from benchmarks.harness import BROKER, Figure
from tests.rig.brokers import broker_binary
from tests.rig.secured import SecuredCluster
from tests.rig.user import script
from tests.rig.waiting import eventually

SLOTS = 2


@contextmanager
def fleet(count, lease=30):
    with tempfile.TemporaryDirectory(prefix="acpq-bench-") as name:
        directory, timing = Path(name), {"ACPQ_LEASE": f"{lease}s", "ACPQ_KILL_GRACE": "5s"}
        with SecuredCluster(directory, broker_binary(BROKER), **timing) as cluster:
            cluster.coordinator().ready()
            yield cluster, add_workers(cluster, range(count))


def add_workers(cluster, numbers):
    """One by one, so that no start times out on a small machine."""
    flags = ("--slots", SLOTS, "--workspace", f"w={cluster.user.cwd}")
    homes = [cluster.user.home.with_name(f"worker-home-{number}") for number in numbers]
    return [cluster.worker(*flags, ACPQ_HOME=str(home)).ready() for home in homes]


def turns_a_second(workers, rounds):
    async def rate(user):
        options, prompt = {"agent": user.agent(), "workspace": "w"}, script({"sleep": 1}, "done")
        async with user.client() as client:

            async def play(count):
                handles = [await client.exec(prompt, **options) for _ in range(count)]
                for handle in handles:
                    (await handle.wait()).check()

            await play(3 * SLOTS * workers)  # Every worker starts its agent.
            started = time.perf_counter()
            await play(count := rounds * SLOTS * workers)
            return count / (time.perf_counter() - started)

    with fleet(workers) as (cluster, _):
        return anyio.run(rate, cluster.user)


def takeover(lease):
    """The seconds until a dead worker's step runs again."""

    async def wait(cluster, first):
        user = cluster.user
        async with user.client() as client:
            await client.exec(script({"hang": True}), agent=user.agent(), workspace="w")
        await eventually(lambda: user.agent_events("turn_start"))
        add_workers(cluster, [1])
        first.kill()
        died = time.perf_counter()
        await eventually(lambda: len(user.agent_events("turn_start")) == 2, seconds=lease + 60)
        return time.perf_counter() - died

    with fleet(1, lease) as (cluster, (first,)):
        return anyio.run(wait, cluster, first)


def measure(quick: bool = False) -> list[Figure]:
    many, rounds, lease = (2, 2, 5) if quick else (16, 15, 30)
    one, all_of_them = turns_a_second(1, rounds), turns_a_second(many, rounds)
    waited = takeover(lease)
    return [
        Figure(
            f"One-second turns on {many} workers, against {many} times one worker's rate",
            100 * all_of_them / (many * one),
            "%",
            (">=", 90),
            f"{all_of_them:.1f} and {one:.2f} turns a second",
        ),
        Figure(
            f"From a worker's death until its step runs again, with a lease of {lease} s",
            waited,
            "s",
            ("<=", lease + 10),
        ),
    ]
