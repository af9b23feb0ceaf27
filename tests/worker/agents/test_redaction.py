"""Keys in an agent's replies and tool output are blanked before they are stored."""

import random
from itertools import pairwise

import pytest

from acpq.acp.content import chunk_text
from acpq.config.secret_values import secret_values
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
