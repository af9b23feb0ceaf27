"""A session's past, replayed and followed."""

import json

import pytest

from acpq.errors import UsageError
from tests.acpq.client.sessions.helpers import reply
from tests.rig.user import script

pytestmark = pytest.mark.anyio


async def replay(session, after=None):
    return [seen async for seen in session.events(after, follow=False)]


async def test_every_cursor_gives_exactly_what_follows_it(user, client):
    options = user.options()
    session, other = [await client.sessions.new(name, **options) for name in "ab"]
    await reply(session, "one", options)
    await session.set(**options, mode="plan")
    await reply(session, "two", options)
    await session.close()
    whole = [seen async for seen in session.events()]
    assert [seen.event.type for seen in whole].count("run_finished") == 2
    assert whole[-1].event.type == "session_closed"
    for place, seen in enumerate(whole, 1):
        assert [each async for each in session.events(seen.cursor)] == whole[place:]
    with pytest.raises(UsageError, match="is of the session"):
        await replay(other, whole[0].cursor)
    with pytest.raises(UsageError, match="is no cursor"):
        await replay(session, "7")
    with pytest.raises(UsageError, match="past the session's last"):
        await replay(session, f"{session.id}.99.0")


async def test_a_watcher_sees_turns_and_what_comes_between_them_until_the_close(user, client):
    options = user.options()
    session = await client.sessions.new(**options)
    watch = ("--agent", options["agent"], "sessions", "watch")
    watcher = user.start(*watch, "--format", "json")
    late = {"late": [{"wait_for": "go"}, "an afterthought"]}
    assert await reply(session, script("the answer", late), options) == "the answer"
    await session.summary()
    user.write("go", "")
    lines = [json.loads(watcher.stdout.readline())]
    while lines[-1]["requestId"]:
        lines.append(json.loads(watcher.stdout.readline()))
    assert lines[-1]["message"]["params"]["update"]["content"]["text"] == "an afterthought"
    assert lines[0]["type"] == "turn_started"
    assert lines[-2]["result"] == {"status": "completed", "stopReason": "end_turn"}

    await (await session.prompt(script({"error": -32603, "message": "quota"}), **options)).wait()
    await session.close()
    result = json.loads(watcher.stdout.readlines()[-1])["result"]
    assert (result["status"], "quota" in result["error"]["message"]) == ("failed", True)
    assert watcher.wait(60) == 0

    text = user(*watch).stdout
    first_turn = "\nthe answer\n[completed] · cost unknown\n"
    assert f"{first_turn}\n[between turns]\nan afterthought\n[turn " in text
    assert text.endswith("[closed]\n")


async def test_history_is_a_preview_and_read_is_whole(user, client):
    options, long = user.options(), "first line\n" + "word " * 200 + "end"
    session = await client.sessions.new(**options)
    for prompt in ("one", long):
        await reply(session, prompt, options)
    verb = ("--agent", options["agent"], "sessions")
    header, *lines = user(*verb, "history", "--limit", "3").stdout.splitlines()
    times, roles, texts = zip(*(line.split("\t") for line in lines), strict=True)
    assert header.endswith("(3/4 shown)")
    assert roles == ("assistant", "user", "assistant")
    assert list(times) == sorted(set(times))
    assert (texts[0], texts[2][-1]) == ("one", "…")
    assert user(*verb, "read", "--tail", "1", "--format", "quiet").stdout == f"{long}\n"
