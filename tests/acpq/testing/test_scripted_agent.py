"""The scripted agent, driven directly. Every frame that it sends must pass the official schema."""

import contextlib
import hashlib
import json
import select
import sys
from typing import Annotated, Literal

import msgspec
import psutil
import pytest

from tests.rig import tools
from tests.rig.driver import Driver
from tests.rig.schema import check_log, read_log


def script(*steps):
    return f"SCRIPT<<{json.dumps(steps)}>>"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "agent.log"


@pytest.fixture
def start(tmp_path, log):
    try:
        tools.acp_schema()
    except tools.ToolMissing as missing:
        pytest.skip(str(missing))
    with contextlib.ExitStack() as agents:

        def start_agent(*options):
            shared = ["--log", log, "--state", tmp_path / "state"]
            argv = [sys.executable, "-m", "acpq.testing.agent", *shared, *options]
            agent = agents.enter_context(Driver(argv, cwd=tmp_path))
            agent.initialize()
            return agent

        yield start_agent
    check_log(log, side=None)


def test_plays_the_last_script_and_logs_the_turn(start, log, tmp_path):
    agent = start("--banner", "--early-updates")
    session = agent.new_session()
    prompt = script("not this one") + script(
        {"think": "hm"},
        {"plan": ["count"]},
        {"tool": "Look", "kind": "read", "path": "a", "output_bytes": 9},
        {"say": "{n}]>>", "repeat": 2},
        {"noise": "not json"},
        {"bytes": 3, "chunk": 2},
        {"write": "sub/a", "content": "1"},
        {"append": "sub/a", "content": "2"},
        {"shell": "cat sub/a"},
        {"show": "prompt_sha256"},
        {"cost": 0.1},
        {"cost": 0.2},
        {"usage": {"inputTokens": 2, "outputTokens": 3}},
        {"meta": {"a": 1}},
        {"late": "late"},
        {"stop": "max_tokens"},
    )
    reply, response = agent.prompt(session, prompt)
    assert reply == "0]>>1]>>xxx12" + hashlib.sha256(prompt.encode()).hexdigest()
    assert response["result"] == {
        "stopReason": "max_tokens",
        "usage": {"inputTokens": 2, "outputTokens": 3, "totalTokens": 5},
        "_meta": {"a": 1},
    }
    assert agent.updates()[-1]["cost"]["amount"] == 0.3
    assert agent.noise[1:] == ["", "42", "not json"]
    agent.read()
    assert agent.said().endswith("late")
    [turn] = read_log(log, "turn_end")
    assert (turn["session"], turn["cwd"], turn["prompt"]) == (session, str(tmp_path), prompt)
    assert agent.prompt(session, "no script")[0] == "no script"


@pytest.mark.parametrize("prompt", [script({"sya": 1}), script({"say": "", "x": 1}), "SCRIPT<<[x"])
def test_a_faulty_script_fails_its_turn(start, prompt):
    agent = start()
    assert agent.prompt(agent.new_session(), prompt)[1]["error"]["code"] == -32602


def test_turns_run_at_once_and_each_takes_a_cancel_its_own_way(start, log, tmp_path):
    agent = start()
    scripts = [
        script({"hang": True}),
        script({"shell": "sleep 300"}),
        script({"on_cancel": "end_turn"}, {"hang": True}),
        script({"on_cancel": "ignore"}, {"wait_for": "go"}, {"stop": "refusal"}),
    ]
    turns = []
    for prompt in scripts:
        session = agent.new_session()
        turns.append(agent.start_prompt(session, prompt))
        agent.send(method="session/cancel", params={"sessionId": session})
    agent.prompt(agent.new_session(), script({"write": "go"}))
    reasons = [agent.finish(turn)["result"]["stopReason"] for turn in turns]
    assert reasons == ["cancelled", "cancelled", "end_turn", "refusal"]
    assert not psutil.pid_exists(read_log(log, "spawn")[0]["child"])


def test_crashes_first_leaving_an_orphan_and_succeeds_in_the_next_process(start, log):
    prompt = script({"first": 1, "then": [{"exit": 3, "orphan": True}]}, "fine")
    first = start()
    first.start_prompt(first.new_session(), prompt)
    assert first.process.wait() == 3
    stdout_ended = select.select([first.process.stdout], [], [], 0)[0]
    psutil.Process(read_log(log, "spawn")[0]["child"]).kill()
    assert not stdout_ended
    second = start()
    assert second.prompt(second.new_session(), prompt)[0] == "fine"


def test_a_new_process_restores_the_turns_but_not_the_settings(start, tmp_path):
    first = start("--lock-sessions")
    session = first.new_session()
    first.call("session/set_mode", sessionId=session, modeId="plan")
    first.call("session/set_config_option", sessionId=session, configId="model", value="large")
    ask = script({"recall": "plum"}, " ", {"show": "mode"}, " ", {"show": "model"})
    assert first.prompt(session, ask)[0] == "forgotten plan large"
    assert first.prompt(session, ask)[0] == "forgotten plan large"
    assert first.prompt(session, f"plum {ask}")[0] == "remembered plan large"

    second = start("--lock-sessions", "--stale-chunk", "OLD ")
    restore = {"sessionId": session, "cwd": str(tmp_path), "mcpServers": []}
    assert "locked" in second.call("session/resume", **restore)["error"]["message"]
    first.call("session/close", sessionId=session)
    second.call("session/load", **restore)
    assert second.said().endswith("remembered plan large")
    assert second.prompt(session, ask)[0] == "OLD remembered default small"
    listed = second.call("session/list")["result"]["sessions"]
    assert listed == [{"sessionId": session, "cwd": str(tmp_path)}]


def test_options_gate_fail_and_hold_up_methods(start, tmp_path):
    agent = start(
        *("--auth", "key", "--require-auth", "--capabilities", "load,list"),
        *("--fail", "session/load=-32602", "--delay", "session/list=60"),
    )
    where = {"cwd": str(tmp_path), "mcpServers": []}
    assert agent.call("session/new", **where)["error"]["code"] == -32000
    agent.call("authenticate", methodId="key")
    slow = agent.start("session/list")
    session = agent.new_session()
    assert agent.call("session/load", sessionId=session, **where)["error"]["code"] == -32602
    assert agent.call("session/resume", sessionId=session, **where)["error"]["code"] == -32601
    assert slow not in [frame.get("id") for sender, frame in agent.frames if sender == "agent"]
    agent.process.stdin.close()
    assert agent.process.wait() == 0


def test_rules_take_turns_across_processes(start, tmp_path):
    rules = tmp_path / "rules.json"
    rules.write_text(json.dumps([{"match": r"greet (\w+)", "replies": ["hi {1}", ["bye {1}"]]}]))
    agents = [start("--rules", rules), start("--rules", rules)]
    replies = [agent.prompt(agent.new_session(), "greet Ada")[0] for agent in agents * 2]
    assert replies == ["hi Ada", "bye Ada", "bye Ada", "bye Ada"]


def test_requests_to_the_client(start, log):
    agent = start()
    session = agent.new_session()
    branching = script({"permission": "Edit", "bare": True, "then": "yes", "else": "no"})
    assert agent.prompt(session, branching)[0] == "yes"
    agent.choose = "reject_always"
    assert agent.prompt(session, branching)[0] == "no"
    foreign = script({"permission": "Edit", "session_id": "unknown"})
    assert agent.prompt(session, foreign)[0] == "reject_always"

    read = script({"request": "fs/read_text_file", "params": {"path": "{cwd}/a"}})
    assert json.loads(agent.prompt(session, read)[0])["error"]["code"] == -32601
    agent.results = {
        "terminal/create": {"terminalId": "t"},
        "terminal/wait_for_exit": {"exitCode": 0},
        "terminal/output": {"output": "a", "truncated": False},
        "terminal/release": {},
    }
    reply, _ = agent.prompt(session, script({"terminal": "echo a"}))
    assert json.loads(reply)["result"]["output"] == "a"
    assert [answer["method"] for answer in read_log(log, "answer")[-4:]] == list(agent.results)


def test_the_demo_writes_only_with_permission(start, tmp_path):
    readme = b"# Tide\r\n\r\n![logo](x.png)\r\n\r\nTide tells\r\nthe time. It is small.\r\n"
    (tmp_path / "README.md").write_bytes(readme)
    prompt = "Please: Save a copy of `README.md` as `out/a.md`. Summarize `out/a.md` in `out/b.md`."
    agent = start("--demo")
    session = agent.new_session()
    agent.choose = "reject_once"
    assert "refused" in agent.prompt(session, prompt)[0]
    assert not (tmp_path / "out").exists()
    agent.choose = "allow_once"
    assert "no model is involved" in agent.prompt(session, prompt)[0]
    assert (tmp_path / "out/a.md").read_bytes() == readme
    assert (tmp_path / "out/b.md").read_text() == "# Tide\n\nTide tells the time.\n"
    assert 'You said: "hello"' in agent.prompt(session, "hello")[0]


class Verdict(msgspec.Struct):
    route: Literal["fix", "ship"]
    score: Annotated[int, msgspec.Meta(gt=2)]
    notes: Annotated[list[str], msgspec.Meta(min_length=1)]
    earlier: "Verdict | None"


def test_the_demo_answers_a_schema_with_an_instance(start):
    agent = start("--demo")
    prompt = f"Decide.\n```json\n{json.dumps(msgspec.json.schema(Verdict))}\n```\n"
    notice, answer, _ = agent.prompt(agent.new_session(), prompt)[0].split("```")
    assert "no model is involved" in notice
    verdict = msgspec.json.decode(answer.removeprefix("json"), type=Verdict)
    assert verdict == Verdict("fix", 3, ["demo"], None)


def test_no_round_comes_before_its_beat(start, log):
    agent = start()
    reply, _ = agent.prompt(agent.new_session(), script({"say": "{n}", "repeat": 3, "every": 0.1}))
    assert reply == "012"
    (began,), (ended,) = read_log(log, "turn_start"), read_log(log, "turn_end")
    assert ended["time"] - began["time"] >= 0.2
