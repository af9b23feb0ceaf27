"""Whether age slows a loop. It runs a flow of one step, so that no agent's time hides that."""

import statistics
from contextlib import aclosing

import anyio

from benchmarks.features.loops import detached
from benchmarks.harness import Figure, bench_user

FLOW = """
from acpq import Flow

flow = Flow("tick")

@flow.compute
def nothing(ctx):
    return None
"""


def measure(quick=False):
    ticks = 60 if quick else 10_000
    with bench_user() as user:
        young, old = anyio.run(_tick_times, user, ticks)
    note = f"{old * 1000:.1f} ms and {young * 1000:.1f} ms, medians of the ticks around them"
    return [Figure(f"A loop's tick {ticks:,} to its tick 10", old / young, "x", ("<=", 1.25), note)]


async def _tick_times(user, ticks):
    """The time from one tick's start to the next one's, early and late in a loop's life."""
    async with user.client() as client:
        handle = await client.loop(
            flow=user.write("tick.py", FLOW), interval=0, max=ticks + 10, **detached(user)
        )
        async with aclosing(handle.events()) as events:
            starts = [event.time async for event in events if event.type == "tick_started"]
    return [
        statistics.median(starts[n + 1] - starts[n] for n in range(tick - 9, tick + 9))
        for tick in (10, ticks)
    ]
