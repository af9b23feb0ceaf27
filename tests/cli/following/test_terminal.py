"""What a person sees, and is asked, at the command line."""

import io
import json

import pexpect
import pytest

from acpq_cli.render.conversation import ConversationPrinter
from acpq_cli.render.streams import OutputStream
from tests.rig.user import ACPQ, script

EDIT = {"permission": "Rewrite \x1b[2Jit", "path": "notes.md"}
QUESTION = "Allow? [y/N] "


@pytest.fixture
def terminal(user):
    children = []

    def spawn(*arguments):
        argv = [*ACPQ[1:], "--agent", user.agent(), *map(str, arguments)]
        env = user.env | {"TERM": "xterm"}
        children.append(
            pexpect.spawn(ACPQ[0], argv, cwd=user.cwd, env=env, encoding="utf-8", timeout=60)
        )
        return children[-1]

    yield spawn
    for child in children:
        child.close(force=True)


def exit_of(child):
    child.expect(pexpect.EOF)
    child.close()
    return child.exitstatus


def replies(user):
    return [turn["reply"] for turn in user.agent_events("turn_end")]


def test_exec_asks_one_question_at_a_time(user, terminal):
    child = terminal("exec", script(EDIT, EDIT, EDIT))
    for typed in ("YES", "", "yeah"):
        child.expect_exact(QUESTION)
        assert "[permission] Rewrite \\x1b[2Jit (edit)" in child.before
        assert "notes.md" in child.before
        child.sendline(typed)
    assert exit_of(child) == 0
    assert replies(user) == ["allow_oncereject_oncereject_once"]


def test_a_turn_in_a_session_asks_and_takes_an_answer_from_elsewhere(user, terminal):
    user("--agent", user.agent(), "sessions", "new")
    child = terminal(script(EDIT, EDIT))
    child.expect_exact(QUESTION)
    child.sendline("n")
    child.expect_exact(QUESTION)
    waiting = user("approvals", "--format", "json").json
    [approval] = [each for each in waiting if str(user.cwd) in str(each["summary"])]
    assert user("approvals", "deny", approval["id"]).stdout == f"{approval['id']} denied\n"
    child.expect_exact("no longer waits")
    assert exit_of(child) == 5
    assert "acpq: permission was refused" in child.before


def test_a_flow_asks_and_ctrl_c_cancels_at_the_question(user, terminal):
    flow = f"""
        from acpq import Flow

        flow = Flow("asks")

        @flow.acp
        def first(ctx): return {script(EDIT)!r}

        @flow.acp
        def second(ctx): return {script(EDIT)!r}

        flow.edge(first, second)
    """
    child = terminal("submit", user.write("asks.py", flow))
    child.expect_exact(QUESTION)
    child.sendline("y")
    child.expect_exact(QUESTION)
    child.sendintr()
    assert exit_of(child) == 130
    assert replies(user)[0] == "allow_once"
    assert user.agent_events("answer")[1]["result"] == {"outcome": {"outcome": "cancelled"}}


def test_flags_reach_the_agent(user):
    user.write("my policy.json", '\ufeff{"autoApprove":\r\n["edit"]}\r\n')
    user.write("mcp.json", json.dumps({"mcpServers": [{"name": "db", "command": "/bin/db"}]}))
    flags = ["--model", "large", "--config-option", "effort=high", "--system-prompt", "Be brief"]
    flags += ["--allowed-tools", "Read, Grep", "--max-turns", 2, "--mcp-config", "mcp.json"]
    flags += ["--policy", "my policy.json", "--deny-all", "--verbose", "--format", "quiet"]
    steps = script({"stderr": "thinking aloud"}, EDIT, {"show": "options"}, {"sleep": 0.2})
    ran = user("--agent", user.agent("--option", "effort=low,high"), "exec", *flags, steps)
    assert ran.stdout == 'allow_once{"model": "large", "effort": "high"}\n'
    assert "thinking aloud" in ran.stderr
    frames = [record["frame"] for record in user.agent_events("frame")]
    [opened] = [frame["params"] for frame in frames if frame.get("method") == "session/new"]
    assert opened["mcpServers"] == [{"name": "db", "command": "/bin/db", "args": [], "env": []}]
    assert opened["_meta"] == {
        "systemPrompt": "Be brief",
        "claudeCode": {
            "options": {"model": "large", "allowedTools": ["Read", "Grep"], "maxTurns": 2}
        },
    }


@pytest.mark.parametrize("chosen", ["text", "json", "events"])
def test_reads_can_be_suppressed(user, chosen):
    user.write("file.txt", "private")
    read = {"request": "fs/read_text_file", "params": {"path": "{cwd}/file.txt"}, "quiet": True}
    tools = [{"tool": "Read it", "kind": "read", "output": "private"}]
    tools.append({"tool": "Run it", "kind": "execute", "output": "public"})
    rules = user.write("rules.json", json.dumps([{"match": "go", "steps": [read, *tools]}]))
    agent = user.agent("--rules", rules)
    shown = user("--agent", agent, "exec", "--suppress-reads", "--format", chosen, "go").stdout
    assert "private" not in shown
    assert "public" in shown
    assert "[read output suppressed]" in shown


def test_strict_json_has_a_failure_on_stdout_and_nothing_on_stderr(user):
    flags = ["--agent", user.agent("--banner"), "--format", "json", "--json-strict"]
    ran = user(*flags, "exec", script("partial", {"exit": 7}), code=1)
    assert ran.stderr == ""
    assert ran.json_lines[-1]["error"]["data"]["detailCode"] == "AGENT_DISCONNECTED"


def test_a_refused_turn_prints_its_whole_answer_and_names_the_refusal(user):
    ran = user("--agent", user.agent(), "exec", script(EDIT | {"else": "I could not."}), code=5)
    assert ran.stdout.endswith("I could not.\n")
    assert "refused by --approve-reads, with nobody to ask" in ran.stdout
    assert "Rewrite" in ran.error


def test_tool_calls_read_well_as_real_agents_send_them():
    def call(name, **fields):
        return {"sessionUpdate": "tool_call_update", "toolCallId": name, **fields}

    fenced = {"type": "content", "content": {"type": "text", "text": "```console\nok\n```"}}
    updates = [
        call("a", title="Preparing command…", kind="execute", status="pending", rawInput={}),
        call("a", title="make test", rawInput={"command": "make test"}),
        call("a", status="completed", content=[fenced]),
        call("b", title="execute", kind="execute", status="pending"),
        call("b", status="in_progress", rawInput={"command": "ls"}),
        call("b", _meta={"terminal_output": {"data": "one\n"}}),
        call("b", status="failed", _meta={"terminal_output": {"data": "two\n"}}),
    ]
    conversation = ConversationPrinter(OutputStream(text := io.StringIO()))
    for update in updates:
        conversation.show(update)
    assert text.getvalue().splitlines() == [
        "[tool] make test (pending)",
        "[tool] make test (completed)",
        "  ok",
        "[tool] execute ls (running)",
        "[tool] execute ls (failed)",
        "  one",
        "  two",
    ]
