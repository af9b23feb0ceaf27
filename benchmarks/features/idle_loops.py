"""What many loops cost while none of them is due."""

import anyio

from benchmarks.features.loops import detached
from benchmarks.harness import Figure, bench_user, cluster_processes


def measure(quick=False):
    loops = 20 if quick else 1000
    with bench_user() as user:
        bare, laden = anyio.run(_idle_share, user, loops, 2 if quick else 120)
    what = f"The local cluster with {loops:,} idle loops"
    return [Figure(what, laden, "% of a core", ("<", 2), f"{bare:.2f}% with none")]


async def _idle_share(user, loops, seconds):
    """The broker, the node and the supervisor together, without loops and with them."""
    processes = cluster_processes(user).values()

    async def share():
        await anyio.sleep(seconds / 30)
        before = sum(sum(process.cpu_times()[:2]) for process in processes)
        await anyio.sleep(seconds)
        return 100 * (sum(sum(p.cpu_times()[:2]) for p in processes) - before) / seconds

    bare = await share()
    async with user.client() as client:
        for number in range(loops):
            await client.loop("tick", cron="0 0 29 2 *", name=f"loop {number}", **detached(user))
            await anyio.sleep(seconds / 3 / loops)  # Real loops are not all made at one time.
    return bare, await share()
