"""Many loops: how promptly they fire."""

import statistics
import time
from datetime import UTC, datetime

import anyio

from benchmarks.harness import Figure, bench_user, instant_agent, percentile

TRIED = 50
DAY_SECONDS = 86_400


def measure(quick: bool = False) -> list[Figure]:
    loops = 20 if quick else 1000
    with bench_user() as user:
        spread = anyio.run(_delays, user, loops, 2 if quick else 40)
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

    async def define(number, due):
        cron = f"{datetime.fromtimestamp(due, UTC):%S %M %H %d %m} *"
        options = {"cron": cron, "tz": "UTC", "name": f"loop {number}", **detached(user)}
        return await client.loop("tick", **options)

    async with user.client() as client:
        # Defining them must end before the first tick, so see how long that takes here and now.
        began = time.time()
        for number in range(TRIED):
            await define(number, began - DAY_SECONDS)
        start = int(time.time() + 3 + 2 * loops * (time.time() - began) / TRIED)
        times = [start + number * over // loops for number in range(loops)]
        handles = [await define(number, due) for number, due in enumerate(times)]
        assert time.time() < start, "defining the loops took until after their first tick"
        # Asking any sooner would slow the ticks.
        await anyio.sleep(times[-1] + (0 if over else min(loops * 0.015, 15)) + 1 - time.time())
        delays = []
        for handle, due in zip(handles, times, strict=True):
            while not (last := (await handle.show()).last_run) or last.due_at.timestamp() != due:
                await anyio.sleep(0.5)
            run = await (await client.run(last.run_id)).summary()
            delays.append(run.created_at.timestamp() - due)
    return delays
