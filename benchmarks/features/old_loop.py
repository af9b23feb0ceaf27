"""Whether age slows a loop. It runs a flow of one step, so that no agent's time hides that."""

from contextlib import aclosing
from itertools import pairwise
from statistics import median

import anyio

from benchmarks.features.loops import detached
from benchmarks.harness import Figure, bench_user, median_figure

FLOW = """
from acpq import Flow

flow = Flow("tick")

@flow.compute
def nothing(ctx):
    return None
"""
TICKS_TIMED = 19  # A young loop's tenth tick, and those around it.


def measure(quick=False):
    age, rounds = (60, 1) if quick else (10_000, 15)
    with bench_user() as old_user, bench_user() as young_user:
        old, young = anyio.run(_take_turns, old_user, young_user, age, rounds)
    return [
        median_figure("A loop's tick 10", young, "ms"),
        median_figure(f"Its tick {age:,}", old, "ms"),
        Figure("The old tick to the young one", median(old) / median(young), "x", ("<=", 1.25)),
    ]


async def _take_turns(old_user, young_user, age, rounds):
    """The old loop pauses for each young one, so that a change in load hits both."""
    old, young = [], []
    async with old_user.client() as old_client, young_user.client() as young_client:
        aged = await _loop(old_user, old_client, age + 100 * rounds)
        async with aclosing(aged.events()) as events:
            await _tick_milliseconds(events, age)
            for _ in range(rounds):
                old.append(await _tick_milliseconds(events, TICKS_TIMED))
                await aged.pause()
                new = await _loop(young_user, young_client, TICKS_TIMED)
                async with aclosing(new.events()) as new_events:
                    young.append(await _tick_milliseconds(new_events, TICKS_TIMED))
                await aged.resume()
    return old, young


async def _loop(user, client, ticks):
    flow = user.write("tick.py", FLOW)
    return await client.loop(flow=flow, interval=0, max=ticks, **detached(user))


async def _tick_milliseconds(events, ticks):
    """From one tick's start to the next one's: the median over the next `ticks`."""
    starts = []
    while len(starts) < ticks:
        if (event := await anext(events)).type == "tick_started":
            starts.append(event.time)
    return 1000 * median(later - earlier for earlier, later in pairwise(starts))
