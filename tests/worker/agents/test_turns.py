"""One turn: what reaches the agent, what comes back, and how it is judged."""

import base64
import hashlib
import json
import random

import anyio
import pytest

from acpq.bus.records.events import open_events
from acpq.errors import UsageError
from acpq.util.limits import FRAME_BYTES, MIB, PROMPT_BYTES
from tests.rig.user import script
from tests.worker.agents.talk import events_of, json_values

pytestmark = pytest.mark.anyio


def patient(user, **entry):
    """Options for an agent whose late chunks count even on a loaded machine."""
    settings = {"agents": {"patient": {"command": user.agent(*entry.pop("options", ())), **entry}}}
    (user.cwd / ".acpx").mkdir()
    (user.cwd / ".acpx/config.json").write_text(json.dumps(settings))
    return {"agent": "patient", "env": user.env | {"HOME": str(user.cwd)}}


@pytest.fixture
def own_home(user, monkeypatch):
    monkeypatch.setenv("HOME", str(user.cwd))


async def test_noise_between_frames_is_kept_as_diagnostics(talk):
    talk.agent_options = ("--banner",)
    noise = [{"noise": line} for line in ("", "42", "[1", '{"id": 99}')]
    run = await talk.exec("a", *noise, {"notify": "_odd/news"}, "b", verbose=True)
    assert (run.status, run.text) == ("completed", "ab")
    said = "".join(event["text"] for event in await talk.events("stderr"))
    assert said.startswith("[stdout] Scripted agent starting...\n[stdout] 42\n")
    assert "[stdout] [1\n" in said
    await talk.exec({"stderr": "chatter"}, "c")
    assert not await talk.events("stderr")


@pytest.mark.parametrize("kind", ["text", "image"])
async def test_5_mib_go_both_ways_intact(talk, kind):
    data = base64.b64encode(random.Random(0).randbytes(5 * MIB)).decode()
    block = {"text": data} if kind == "text" else {"data": data, "mimeType": "image/png"}
    steps = script({"tool": "Look", "output_bytes": 5 * MIB}, {"show": "blocks"})
    prompt = [{"type": kind, **block}, {"type": "text", "text": steps}]
    handle = await talk.client.exec(prompt, **talk.options(ttl=0.1))
    digest = hashlib.sha256(data.encode()).hexdigest()
    seen = json.loads((await handle.result()).text)[0]
    assert seen == {"type": kind, "length": len(data), "sha256": digest}
    result = (await events_of(handle, "update"))[1]["update"]
    assert result["content"][0]["content"]["text"] == "x" * 5 * MIB


async def test_sizes_past_the_limits_are_typed_errors(talk):
    with pytest.raises(UsageError, match="past the limit of 32 MiB"):
        await talk.client.exec("x" * PROMPT_BYTES, **talk.options())
    flood = f"head -c {FRAME_BYTES + MIB} /dev/zero; sleep 100"
    run = await talk.exec("hi", agent=f"sh -c '{flood}'")
    assert run.failure.code == "frame_too_large"


async def test_content_that_the_agent_does_not_take_is_not_sent(talk):
    talk.agent_options = ("--prompt-capabilities", "")
    image = [{"type": "image", "data": "AA==", "mimeType": "image/png"}]
    run = await (await talk.client.exec(image, **talk.options())).result()
    assert (run.failure.code, run.exit_code) == ("unsupported_content", 2)
    assert "session/prompt" not in talk.methods()


@pytest.mark.usefixtures("own_home")
async def test_a_late_chunk_joins_its_turn_and_not_the_next(talk):
    options = patient(talk.user, drain="1s")
    first = await talk.queue("DO", {"late": "NE"}, **options)
    second = await talk.queue("two", **options)
    assert [(await handle.result()).text for handle in (first, second)] == ["DONE", "two"]


@pytest.mark.usefixtures("own_home")
async def test_a_chunk_that_trails_a_load_is_no_part_of_the_reply(talk):
    stale = ("--capabilities", "load", "--stale-chunk", "OLD")
    options = patient(talk.user, drain="1s", options=stale)
    await talk.turn("first", **options)
    await talk.kill_agent()
    assert (await talk.turn("NEW", **options)).text == "NEW"
    assert "session/load" in talk.methods()


async def test_updates_after_a_turn_go_to_the_sessions_log(talk):
    flood = {"tool": "Watch {n}", "output_bytes": MIB // 16, "repeat": 16}
    await talk.turn("done", {"late": [{"wait_for": "go"}, flood]})
    talk.user.write("go", "")
    strays = []
    async with open_events(talk.client._link.store, (await talk.session()).id) as log:
        with anyio.fail_after(60):
            while len(strays) < 32:
                strays += [e for e in await log.next(follow=True) or () if e.type == "stray_update"]
    assert sum(len(str(event.data)) for event in strays) > MIB
    assert len(await talk.events("update")) == 1
    assert (await talk.handle.result()).text == "done"
    assert (await talk.turn("next")).text == "next"


async def test_an_update_ahead_of_the_sessions_id_is_kept(talk):
    talk.agent_options = ("--early-updates",)
    await talk.exec("hi")
    kinds = [event["update"]["sessionUpdate"] for event in await talk.events("update")]
    assert kinds == ["available_commands_update", "agent_message_chunk"]


async def test_an_empty_turn_fails_with_its_own_stderr(talk):
    run = await talk.exec({"stderr": "the key has expired"})
    assert (run.failure.code, run.exit_code) == ("empty", 1)
    assert "the key has expired" in run.error
    again = await talk.exec(" \n")
    assert (again.failure.code, again.failure.detail) == ("empty", None)
    assert (await talk.exec({"tool": "Edit"})).ok


CODEX_FAILURE = {"jetbrains": {"air": {"sessionFailure": {"id": "a-429-b", "title": "Busy"}}}}
SYSTEM_ERROR = {
    "sessionUpdate": "session_info_update",
    "_meta": {"codex": {"threadStatus": {"type": "systemError"}}},
}
ENDINGS = [
    ([{"stop": "refusal"}], "refusal"),
    ([{"stop": "max_tokens"}], "max_tokens"),
    ([{"stop": "max_turn_requests"}], "max_turn_requests"),
    ([{"stop": "cancelled"}], "agent_cancelled"),
    ([{"stop": "tired"}], "agent_error"),
    ([{"error": -32603}], "agent_error"),
    ([{"error": -32000}], "auth_required"),
    ([{"error": -32603, "message": "Invalid API key"}], "auth_required"),
    ([{"error": 429}], "quota"),
    ([{"error": -32603, "data": {"errorKind": "rate_limit"}}], "quota"),
    ([{"meta": CODEX_FAILURE}], "agent_error"),
    (["You've hit your usage limit", {"update": SYSTEM_ERROR}], "quota"),
    ([{"permission": "Edit"}, "usage limit", {"update": SYSTEM_ERROR}], "quota"),
]


async def test_no_ending_but_a_plain_end_turn_is_a_success(talk):
    handles = [await talk.start("Some text. ", *steps) for steps, _ in ENDINGS]
    runs = [await handle.result() for handle in handles]
    assert [run.failure.code for run in runs] == [code for _, code in ENDINGS]
    assert all(run.exit_code == 1 and run.text.startswith("Some text.") for run in runs)


async def test_a_prompt_is_retried_only_while_it_has_done_nothing(talk):
    flaky = {"first": 1, "then": [{"error": -32603}]}
    assert (await talk.exec(flaky, "fine", prompt_retries=2)).text == "fine"
    assert await talk.notices() == ["prompt_retry"]
    for steps in ([{"tool": "Deploy"}, {"error": -32603}], [{"error": -32602}], [{"exit": 1}]):
        assert not (await talk.exec(*steps, prompt_retries=2)).ok
    assert len(talk.received("session/prompt")) == 2 + 3


async def test_hints_go_with_the_new_session(talk):
    hints = {
        "model": "large",
        "allowed_tools": [],
        "max_turns": 3,
        "append_system_prompt": "Be kind",
    }
    run = await talk.exec({"show": "setup"}, **hints)
    assert json.loads(run.text)["_meta"] == {
        "claudeCode": {"options": {"model": "large", "allowedTools": [], "maxTurns": 3}},
        "systemPrompt": {"append": "Be kind"},
    }


async def test_a_setting_that_the_agent_lacks_stops_the_prompt(talk):
    talk.agent_options = ("--models", "small,big[fast=true]", "--option", "effort=low,high")
    run = await talk.exec({"show": "options"}, model="big", config_options={"effort": "high"})
    assert json_values(run.text) == [{"model": "big[fast=true]", "effort": "high"}]
    for wrong, named in [
        ({"model": "smal"}, "did you mean 'small'"),
        ({"mode": "zen"}, "auto, default, plan"),
        ({"config_options": {"effort": "max"}}, "high, low"),
        ({"config_options": {"colour": "red"}}, "effort, model"),
    ]:
        run = await talk.exec("hi", **wrong)
        assert run.failure.code == "setting"
        assert named in run.error
    assert len(talk.received("session/prompt")) == 1
