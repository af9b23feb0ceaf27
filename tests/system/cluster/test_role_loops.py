"""A role loop with each role of the cluster held to its own subjects."""

import pytest

from tests.acpq.presets.cast import PAIR, cast, emit, prompts, tool, until_event, verb


@pytest.mark.anyio
async def test_messages_and_memory_are_permitted(secured):
    user = secured.user
    user.write("pair.toml", PAIR)
    learn = tool("memory", "add", "learning", "--project", "the kettle leaks")
    maker = [learn, {"wait_for": "guided"}, emit("work.ready")]
    options = cast(user, maker=[maker], judge=[emit("task.complete")])
    async with user.client() as client:
        await verb(user, client, "memory", "add", "preference", "tea", "no milk")
        handle = await client.presets.run("pair.toml", "x", **options)
        await until_event(handle, "update")
        await verb(user, client, "guide", "use the blue pot")
        user.write("guided", "")
        assert (await handle.wait()).ok
    assert all(said in prompts(user)[-1] for said in ("no milk", "kettle leaks", "the blue pot"))
