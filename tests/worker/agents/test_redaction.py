"""Keys in an agent's replies and tool output are blanked before they are stored."""

import random
from itertools import pairwise

import anyio
import pytest

from acpq.acp.content import chunk_text
from acpq.bus.records.events import open_events
from acpq.config.secret_values import secret_values
from acpq.flows.live_output import SecretFilter
from acpq_worker.agents.redaction import TurnRedactor
from tests.rig.user import script

KEY = "sk-hush0123456789"


def test_only_values_that_look_like_keys_are_secrets():
    ordinary = {
        "TOKENIZERS_PARALLELISM": "false",
        "DB_PASSWORD": "postgres",
        "SECRET_KEY": "change-me-in-production",
        "SSH_KEY": "/home/me/.ssh/id_ed25519",
        "GIT_CONFIG_KEY_0": "http.version2.setting",
        "STRIPE_PUBLISHABLE_KEY": KEY,
        "COMMIT": KEY,
    }
    assert secret_values(ordinary.items()) == {}
    for pair in (("API_KEY", KEY), ("Authorization", f"Bearer {KEY}"), ("DB", f"pg://u:{KEY}@h")):
        assert secret_values([pair]) == {KEY: pair[0]}
        assert SecretFilter(dict([pair])).redact(f"a log with {KEY}") == "a log with [redacted]"


def test_a_key_is_blanked_however_the_chunks_are_cut():
    chance, text = random.Random(1), f"ask {KEY} or sk-hu, {KEY}{KEY} sk"
    for _ in range(100):
        redactor, stored = TurnRedactor([KEY]), []
        cuts = [0, *sorted(chance.sample(range(1, len(text)), 15)), len(text)]
        for start, end in pairwise(cuts):
            content = {"type": "text", "text": text[start:end]}
            update = {"sessionUpdate": "agent_message_chunk", "content": content}
            stored += redactor.updates({"update": update}, update)
        shown = "".join(chunk_text(each["update"]) for each in stored + redactor.flush())
        assert shown == text.replace(KEY, "[redacted]")


@pytest.mark.anyio
async def test_a_reply_and_tool_output_are_stored_without_keys(user, client):
    # The prompt is stored as it is, so it has the key only in two parts.
    prompt = script({"shell": "printenv API_KEY"}, KEY[:5], KEY[5:], " as")
    handle = await client.exec(prompt, **user.options() | {"env": user.env | {"API_KEY": KEY}})
    run = await handle.result()
    events = str([event.data async for event in handle.events()])
    assert run.text.endswith("[redacted] as")
    assert KEY not in events + run.text
    assert "[redacted]\\n" in events


@pytest.mark.anyio
async def test_what_an_agent_sends_between_turns_is_stored_without_keys(talk):
    env = talk.user.env | {"DATABASE_URL": f"pg://me:{KEY}@db"}
    tool_call = {"toolCallId": "late", "title": f"curl {KEY}"}
    asks = {"request": "session/request_permission", "params": {"toolCall": tool_call}}
    late = [{"wait_for": "go"}, {"tool": f"echo {KEY}"}, asks, KEY[:5], KEY[5:], " ends"]
    await talk.turn("done", {"late": late}, env=env)
    talk.user.write("go", "")
    events = []

    async def said_up_to(end):
        while True:
            updates = (event.data["update"] for event in events if event.type == "stray_update")
            if (said := "".join(map(chunk_text, updates))).endswith(end):
                return said
            events.extend(await log.next(follow=True) or ())

    async with open_events(talk.client._link.store, (await talk.session()).id) as log:
        with anyio.fail_after(60):
            await said_up_to(" end")  # The last letter could be the start of the key.
            await talk.turn("next", env=env)
            assert (await said_up_to(" ends")).endswith("[redacted] ends")
    stored = str([event.data for event in events if event.type in ("stray_update", "permission")])
    assert KEY not in stored
    assert "echo [redacted]" in stored
    assert "curl [redacted]" in stored
