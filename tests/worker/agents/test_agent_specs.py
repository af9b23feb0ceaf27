"""The table of agents, with the scripted agent standing in for each one's oddity."""

import json
import re
import time

import pytest

from acpq.config.agent_entry import AgentEntry
from acpq.config.agents import AGENTS, drain_seconds, resolve
from tests.rig.waiting import is_alive
from tests.worker.agents.talk import first_event, json_values

pytestmark = pytest.mark.anyio

RETRY = ["Retrying (attempt 1/3, waiting 2s)...", "Retry finished, resuming."]


def installed(talk, name, *options, first="", **variables):
    """Options that run the scripted agent as the executable of the agent `name`."""
    path = talk.user.write(
        f"bin/{AGENTS[name].command.split()[0]}",
        f'#!/bin/sh\necho "$*" >> arguments\n{first}\nexec {talk.user.agent(*options)}\n',
    )
    path.chmod(0o755)
    env = talk.user.env
    return {"agent": name, "env": env | {"PATH": f"{path.parent}:{env['PATH']}"} | variables}


def test_an_installed_executable_comes_before_a_download(tmp_path):
    assert len(AGENTS) == 26
    assert resolve(" Codex ", {}, str(tmp_path)).argv[:2] == ("npx", "-y")
    (tmp_path / "codex-acp").touch(0o755)
    assert resolve("codex", {}, str(tmp_path)).argv == ("codex-acp",)
    assert resolve("factory-droid", {}, "").name == "droid"


def test_every_download_is_pinned_and_a_setting_chooses_another_version(tmp_path):
    for name in (name for name, spec in AGENTS.items() if spec.download):
        assert re.fullmatch(r".+@\d+\.\d+\.\d+", resolve(name, {}, str(tmp_path)).download)
    (tmp_path / "opencode").touch(0o755)
    chosen = resolve("opencode", {"opencode": AgentEntry(version="9.1.0")}, str(tmp_path))
    assert chosen.argv == ("npx", "-y", "opencode-ai@9.1.0", "acp")


async def test_only_the_first_start_of_a_version_says_that_it_downloads(talk):
    npx = talk.user.write("bin/npx", f"#!/bin/sh\nexec {talk.user.agent()}\n")
    npx.chmod(0o755)
    env = talk.user.env | {"PATH": str(npx.parent)}
    said = []
    for _ in range(2):
        handle = await talk.client.exec("hi", agent="mux", env=env, cwd=talk.user.cwd, fresh=True)
        said += [[e.data["message"] async for e in handle.events() if e.type == "notice"]]
        assert (await handle.wait()).ok
    assert said == [["downloading mux@0.28.0 with npx, which can take minutes"], []]


def test_only_a_checked_release_gets_no_wait_for_late_chunks():
    opencode = AGENTS["opencode"]
    versions = ["1.19.5", "1.20.0", "1.9.9", None]
    assert [drain_seconds(opencode, version) for version in versions] == [0, 0, 0.1, 0.1]
    assert drain_seconds(AGENTS["kilocode"], "99.0.0") == 0.1
    assert drain_seconds(resolve("pi", {"pi": AgentEntry(drain=2)}, "").spec, "9.0.0") == 2


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("npx -y @agentclientprotocol/codex-acp@2.13.0", "codex"),
        ("env A=1 '/my tools/claude-agent-acp'", "claude"),
        ("/opt/gemini --acp -m flash", "gemini"),
        ("npx opencode-ai acp", "opencode"),
    ],
)
def test_a_command_line_gets_its_agents_row(command, name):
    assert resolve(command, {}, "").spec == AGENTS[name]
    spec = resolve("mine", {"mine": AgentEntry(command=command, drain=2)}, "").spec
    assert (spec.command, spec.drain) == (AGENTS[name].command, 2)


async def test_claude_gets_the_users_settings_only_when_asked(talk):
    for switch, sources in [("", ["project", "local"]), ("1", ["user", "project", "local"])]:
        options = installed(
            talk, "claude", "--models", "", ACPX_CLAUDE_INCLUDE_USER_SETTINGS=switch
        )
        run = await talk.exec(
            {"show": "setup"}, model="unlisted", permissions="approve-all", **options
        )
        hints = json.loads(run.text)["_meta"]["claudeCode"]["options"]
        assert hints == {"settingSources": sources, "model": "unlisted"}


async def test_an_older_gemini_gets_its_older_flag(talk):
    options = installed(talk, "gemini", first='[ "$1" = --acp ] && exit 1')
    options["permissions"] = "approve-all"
    assert (await talk.exec("hi", **options)).ok
    assert (await talk.exec("warm", **options)).ok
    assert (talk.user.cwd / "arguments").read_text() == "--acp\n--experimental-acp\n"


async def test_a_copilot_without_acp_gets_advice(talk):
    run = await talk.exec("hi", **installed(talk, "copilot", first="echo bad flag >&2; exit 2"))
    assert "bad flag (update it if it lacks --acp)" in run.error


async def test_devin_gets_the_client_that_it_expects(talk):
    steps = [{"show": "client"}, {"request": "_cognition.ai/request_diagnostics"}]
    hello, answer = json_values((await talk.exec(*steps, **installed(talk, "devin"))).text)
    assert (hello["clientInfo"]["name"], answer) == ("windsurf", {"result": {}})
    assert not hello["clientCapabilities"]["terminal"]


async def test_qoder_gets_its_limits_as_flags(talk):
    await talk.exec("hi", max_turns=4, allowed_tools=["bash", "Own"], **installed(talk, "qoder"))
    arguments = (talk.user.cwd / "arguments").read_text()
    assert arguments == "--acp --max-turns=4 --allowed-tools=BASH,Own\n"


async def test_grok_logs_in_with_a_key_or_else_its_cached_token(talk):
    logins = ("--auth", "cached_token", "--auth", "xai.api_key", "--require-auth")
    for key in ("dummy", ""):
        assert (await talk.exec("hi", **installed(talk, "grok-build", *logins, XAI_API_KEY=key))).ok
    chosen = [frame["params"]["methodId"] for frame in talk.received("authenticate")]
    assert chosen == ["xai.api_key", "cached_token"]


async def test_antigravitys_questions_are_never_approved(talk):
    talk.agent_options = ("--name", "antigravity-acp")
    option = {"optionId": "a", "name": "Postgres", "kind": "allow_once"}
    call = {"toolCallId": "interaction_1", "title": "Which database?"}
    params = {"toolCall": call, "options": [option]}
    question = {"request": "session/request_permission", "params": params}
    run = await talk.exec({"permission": "Edit"}, question, permissions="approve-all")
    assert (run.exit_code, talk.answers()[1]["result"]["outcome"]["outcome"]) == (5, "cancelled")
    assert "Which database?" in run.error


async def test_codexs_commands_do_not_run_on_after_a_cancel(talk):
    options = installed(talk, "codex") | {"permissions": "approve-all"}
    handle = await talk.start({"spawn": True}, "begun", {"hang": True}, **options)
    await first_event(handle, "update")
    await handle.cancel()
    await handle.wait()
    assert not is_alive(talk.user.agent_events("spawn")[0]["child"])


async def test_fast_agents_refusal_may_be_a_models_error(talk):
    talk.agent_options = ("--name", "fast-agent-acp")
    error = f"{AGENTS['fast-agent'].error_reply}request failed (status=429)"
    assert (await talk.exec(error, {"stop": "refusal"})).failure.code == "quota"
    assert (await talk.exec("No 429 poems.", {"stop": "refusal"})).failure.code == "refusal"


async def test_pi_gets_a_process_for_each_session_even_behind_a_wrapper(talk):
    talk.agent_options = ("--name", "pi-acp")
    await talk.turn("hi", permissions="approve-all")
    await talk.exec("hi", permissions="approve-all")
    assert (len(talk.pids()), await talk.notices()) == (2, [])


async def test_without_a_record_pi_must_have_the_last_word(talk):
    options = installed(talk, "pi") | {"permissions": "approve-all"}
    for steps in (RETRY, ["I will look.", {"tool": "ls"}], ["Half a sen", *RETRY]):
        assert (await talk.exec(*steps, **options)).failure.code == "agent_error"
    run = await talk.exec(RETRY[0], "The answer.", RETRY[1], **options)
    assert (run.ok, run.text, await talk.notices()) == (True, "The answer.", ["agent"] * 2)


async def test_pis_record_tells_of_a_models_error(talk):
    options = installed(talk, "pi", HOME=str(talk.user.cwd))
    session = (await talk.turn({"show": "session"}, **options)).text
    record = talk.user.cwd / "record.jsonl"
    index = {"sessions": {session: {"sessionFile": str(record)}}}
    talk.user.write(".pi/pi-acp/session-map.json", json.dumps(index))

    def recorded(age, **message):
        message |= {"role": "assistant", "timestamp": (time.time() - age) * 1000}
        return {"append": record.name, "content": json.dumps({"message": message}) + "\n"}

    error = {"stopReason": "error", "errorMessage": "429: slow down"}
    assert (await talk.turn("Half", recorded(-600, **error), **options)).failure.code == "quota"
    assert (await talk.turn({"tool": "ls"}, recorded(-600, stopReason="stop"), **options)).ok
    assert (await talk.turn("From an earlier turn", recorded(600, **error), **options)).ok
