"""Waiting for what a loop does."""

import anyio

from tests.rig.waiting import PATIENCE_SECONDS


async def eventually(look, fact=bool):
    """The first result of `look()` for which the fact holds."""
    with anyio.move_on_after(PATIENCE_SECONDS):
        while not fact(seen := await look()):
            await anyio.sleep(0.05)
        return seen
    raise AssertionError(f"gave up waiting, with {await look()}")


async def agent_has_started(user, turns=1):
    async def count():
        return len(prompts(user))

    await eventually(count, lambda started: started >= turns)


def prompts(user):
    return [turn["prompt"] for turn in user.agent_events("turn_start")]
