"""Many turns that stream at once on one worker: from a chunk's sending to its watcher."""

import time
from statistics import median

import anyio

from benchmarks.harness import SYNCED, UNSYNCED, Figure, bench_user, percentile
from tests.rig.user import script

RATE = 20
# A little ahead of the rate, so that only an agent that is held back falls short of it.
BEAT_SECONDS = 0.049


def measure(quick=False):
    turns, seconds = (3, 2) if quick else (200, 15)
    for side in (UNSYNCED, SYNCED):
        with bench_user("--slots", turns, sync=side == SYNCED) as user:
            arrivals = anyio.run(_watch, user, turns, seconds * RATE)
            delays, rate = _while_all_stream(_sent(user), arrivals)
        what, is_judged = f"A chunk reaches its watcher, {turns} turns at once", side == SYNCED
        slowest, target = percentile(delays, 0.99), ("<=", 150) if is_judged else None
        yield Figure(f"{what}, 99th percentile", slowest, "ms", target, side=side)
        yield Figure(f"{what}, median", median(delays), "ms", side=side)
        # A worker that read slowly would hold its agent back, and so hide its own delay.
        target = (">=", RATE) if is_judged else None
        yield Figure("Chunks that each of those turns sends", rate, "/s", target, side=side)


async def _watch(user, turns, chunks):
    """For each turn, when each chunk arrived, by its text."""
    arrivals = [{} for _ in range(turns)]

    async def follow(turn):
        prompt = script({"say": f"{turn}:{{n}}", "repeat": chunks, "every": BEAT_SECONDS})
        handle = await client.exec(prompt, **user.options())
        async for event in handle.events():
            if event.type == "update":
                arrivals[turn][event.data["update"]["content"]["text"]] = time.time()
        (await handle.wait()).check()
        assert list(arrivals[turn]) == [f"{turn}:{n}" for n in range(chunks)]

    async with user.client() as client:
        (await (await client.exec("warm up", **user.options())).wait()).check()
        async with anyio.create_task_group() as tasks:
            for turn in range(turns):
                tasks.start_soon(follow, turn)
    return arrivals


def _sent(user):
    """When each chunk left, by the agent's own log."""
    return {
        record["frame"]["params"]["update"]["content"]["text"]: record["time"]
        for record in user.agent_events("frame")
        if record["frame"].get("method") == "session/update"
    }


def _while_all_stream(sent, arrivals):
    """The delays in milliseconds, and each turn's chunks a second."""
    start = max(min(map(sent.get, turn)) for turn in arrivals)
    end = min(max(map(sent.get, turn)) for turn in arrivals)
    assert start < end, "one turn ended before the last one began"
    delays = [
        1000 * (arrived - sent[text])
        for turn in arrivals
        for text, arrived in turn.items()
        if start <= sent[text] < end
    ]
    return delays, len(delays) / len(arrivals) / (end - start)
