"""Many loops: how promptly they fire."""

import statistics
import time
from datetime import UTC, datetime

import anyio

from benchmarks.harness import Figure, bench_user, instant_agent, percentile


def measure(quick: bool = False) -> list[Figure]:
    loops = 20 if quick else 1000
    with bench_user() as user:
        spread = anyio.run(_delays, user, loops, 2 if quick else 120)
        together = anyio.run(_delays, user, loops, 0)
    return [
        Figure(
            f"A tick's run is accepted after, p99 of {loops:,} loops spread out",
            percentile(spread, 0.99) * 1000,
            "ms",
            ("<=", 250),
            f"median {statistics.median(spread) * 1000:.0f} ms",
        ),
        Figure(f"{loops:,} ticks at one instant are accepted in", max(together), "s", ("<=", 15)),
    ]


def detached(user):
    return user.options() | {"agent": instant_agent(user), "detach": True}


async def _delays(user, loops, over):
    """From each tick's time to its run's acceptance, with the ticks spread over some seconds."""
    start = int(time.time() + 3 + loops * 0.04)
    times = [start + number * over // loops for number in range(loops)]
    async with user.client() as client:
        handles = []
        for number, due in enumerate(times):
            cron = f"{datetime.fromtimestamp(due, UTC):%S %M %H %d %m} *"
            options = {"cron": cron, "tz": "UTC", "name": f"loop {number}", **detached(user)}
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
