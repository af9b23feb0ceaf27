"""What many loops cost while none of them is due."""

import time

import anyio

from benchmarks.features.loops import detached
from benchmarks.harness import Figure, bench_user, cluster_processes, cpu_seconds

# A timer that is far off is looked at once in this time.
PERIOD_SECONDS = 60


def measure(quick=False):
    loops, seconds = (20, 1) if quick else (1000, PERIOD_SECONDS)
    with bench_user() as user:
        anyio.run(_define, user, loops)
        processes = cluster_processes(user).values()
        time.sleep(seconds / 30)
        before = cpu_seconds(processes)
        time.sleep(seconds)
        share = 100 * (cpu_seconds(processes) - before) / seconds
    return [Figure(f"The local cluster with {loops:,} idle loops", share, "% of a core", ("<", 2))]


async def _define(user, loops):
    async with user.client() as client:
        for number in range(loops):
            await client.loop("tick", cron="0 0 29 2 *", name=f"loop {number}", **detached(user))
