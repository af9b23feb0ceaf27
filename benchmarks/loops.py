"""Many loops: how promptly they fire, what they cost when idle, and whether age slows one."""

import statistics
import time
from contextlib import aclosing
from datetime import UTC, datetime

import anyio

from benchmarks.harness import Figure, bench_user, cluster_processes, instant_agent, percentile


def measure(quick: bool = False) -> list[Figure]:
    loops, ticks = (20, 60) if quick else (1000, 10_000)
    with bench_user() as user:
        idle = anyio.run(_idle_share, user, loops, 2 if quick else 180)
        spread = anyio.run(_delays, user, loops, 2 if quick else 120)
        together = anyio.run(_delays, user, loops, 0)
    with bench_user() as user:
        young, old = anyio.run(_tick_times, user, ticks)
    return [
        Figure(
            f"a tick's run is accepted after, p99 of {loops:,} loops spread out",
            percentile(spread, 0.99) * 1000,
            "ms",
            ("<=", 250),
            f"median {statistics.median(spread) * 1000:.0f} ms",
        ),
        Figure(f"{loops:,} ticks at one instant are accepted in", max(together), "s", ("<=", 15)),
        Figure(
            f"the local cluster with {loops:,} idle loops",
            idle[1],
            "% of a core",
            ("<", 2),
            f"{idle[0]:.2f}% with none",
        ),
        Figure(
            f"a loop's tick {ticks:,} against its tick 10",
            old / young,
            "times",
            ("<=", 1.25),
            f"{old * 1000:.1f} ms and {young * 1000:.1f} ms, medians of the ticks around them",
        ),
    ]


def _options(user):
    return user.options() | {"agent": instant_agent(user), "detach": True}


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
            await client.loop("tick", cron="0 0 29 2 *", name=f"loop {number}", **_options(user))
            await anyio.sleep(seconds / 3 / loops)  # Real loops are not all made at one time.
    return bare, await share()


async def _delays(user, loops, over):
    """From each tick's time to its run's acceptance, with the ticks spread over some seconds."""
    start = int(time.time() + 3 + loops * 0.04)
    times = [start + number * over // loops for number in range(loops)]
    async with user.client() as client:
        handles = []
        for number, due in enumerate(times):
            cron = f"{datetime.fromtimestamp(due, UTC):%S %M %H %d %m} *"
            options = {"cron": cron, "tz": "UTC", "name": f"loop {number}", **_options(user)}
            handles.append(await client.loop("tick", **options))
        assert time.time() < start, "defining the loops took until after their first tick"
        await anyio.sleep(times[-1] + min(loops * 0.015, 15) + 1 - time.time())
        delays = []
        for handle, due in zip(handles, times, strict=True):
            while not (last := (await handle.show()).last_run) or last.due_at.timestamp() != due:
                await anyio.sleep(0.5)
            run = await (await client.run(last.run_id)).summary()
            delays.append(run.created_at.timestamp() - due)
    return delays


async def _tick_times(user, ticks):
    """The time from one tick's start to the next one's, early and late in a loop's life."""
    async with user.client() as client:
        handle = await client.loop("tick", interval=0, max=ticks + 10, **_options(user))
        async with aclosing(handle.events()) as events:
            starts = [event.time async for event in events if event.type == "tick_started"]
    return [
        statistics.median(starts[n + 1] - starts[n] for n in range(tick - 9, tick + 9))
        for tick in (10, ticks)
    ]
