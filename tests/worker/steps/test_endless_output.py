"""A step that prints without end is stopped, and what it stores is bounded."""

import pytest

from acpq.bus.layout import EVENTS
from acpq.util.limits import EVENT_BYTES, MIB
from tests.acpq.flows.author import Author
from tests.rig.waiting import eventually

pytestmark = pytest.mark.anyio

# Each would end by itself at twice the limit, so that a fault cannot fill the disk.
FLOODS = {
    "agent": f"""
        @flow.acp
        def flood(ctx):
            step = {{"tool": "cat", "output_bytes": {MIB // 4}, "delay": 0.001}}
            return script(step | {{"repeat": {8 * EVENT_BYTES // MIB}}})
    """,
    "flow code": f"""
        @flow.action
        def flood(ctx):
            for _ in range({2 * EVENT_BYTES // MIB}):
                print("x" * {MIB})
    """,
}


@pytest.mark.parametrize("source", FLOODS)
async def test_a_flood_fails_its_step_at_the_limit(user, source):
    async with user.client() as client:
        streams = client._link.store.js
        before = (await streams.state(EVENTS))["bytes"]
        handle = await Author(user, client).start(FLOODS[source])
        run = await eventually(lambda: ended(handle))
        stored = (await streams.state(EVENTS))["bytes"] - before
        await client.clean(handle.run_id)
    assert run.failure.code == "output_too_large"
    assert "256 MiB" in run.error
    assert stored < EVENT_BYTES + MIB


async def ended(handle):
    """Without reading the events, as `wait` would."""
    return run if (run := await handle.summary()).is_final else None
