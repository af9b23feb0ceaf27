"""The protocol, bad input, and the commands that start no role loop."""

import json
import re

import pytest

from acpq.util.limits import FRAME_BYTES
from acpq_cli.acp_server import menu
from tests.cli.acp_server.editor import editing, exit_code, quoted
from tests.rig.user import script
from tests.rig.waiting import processes_of, wait_until

FLOW = """
    from acpq import Flow

    print("a stray line")
    flow = Flow("gate")

    @flow.checkpoint(choices=["ship", "hold"])
    def gate(ctx):
        return f"Ship {ctx.input['what']}?"

    @flow.compute
    def end(ctx):
        if ctx.outputs["gate"] == "hold":
            raise ValueError("held back")
        return "shipped"

    flow.edge(gate, end)
"""


@pytest.fixture
def editor(user):
    with editing(user, "--agent", user.agent()) as editor:
        yield editor


def test_the_handshake_and_bad_input_need_no_cluster(sole_user):
    with editing(sole_user) as editor:
        assert editor.hello["agentInfo"]["name"] == "acpq"
        assert editor.result("initialize", protocolVersion=2)["protocolVersion"] == 1
        assert editor.result("authenticate", methodId="any") == {}
        for cwd in (None, " ", "relative", str(sole_user.cwd / "missing"), 7, "/a\0b"):
            assert editor.error("session/new", cwd=cwd, mcpServers=[])["code"] == -32602
        session = editor.new()
        (offer,) = wait_until(lambda: session.updates("available_commands_update"))
        assert editor.received()[-2]["result"] == {"sessionId": session.id}
        assert [command["name"] for command in offer["availableCommands"]] == [*menu.COMMANDS]
        assert all(command["input"]["hint"] for command in offer["availableCommands"])

        start = len(editor.frames)
        editor.write(b'{"cut\n\xff\n42\n\n' + b"[" * 100_000 + b"\n")
        editor.write(b"x" * (FRAME_BYTES + 1) + b'{"id": 1, "method": "authenticate"}\n')
        assert editor.error("no/such")["code"] == -32601
        codes = [frame["error"]["code"] for frame in editor.received(start)]
        assert codes == [-32700, -32700, -32600, -32700, -32600, -32601]
        assert editor.error("session/prompt", sessionId="gone", prompt=[])["code"] == -32002
        assert editor.error("session/prompt", sessionId=session.id, prompt="hi")["code"] == -32602
        for unknown in ("../host-id", "acpq-aaaaaaaaaaaa"):
            assert editor.error("session/load", sessionId=unknown, cwd="/")["code"] == -32002
        assert editor.error("session/set_mode", sessionId=session.id, modeId="x")["code"] == -32602

        assert all(f"/{name} " in session.say("") for name in ("run", "dashboard", "watch"))
        assert "autofix" in session.say("<user>list</user>")
        assert "--interval" in session.say("/loop --help")
        for prose in ("/lsit", "list all bugs", "memory leaks abound", "runs slowly"):
            assert exit_code(session.ask(prose)) == 2
            assert "As a command" in session.text
            assert "As an objective" in session.text
        assert [process.pid for process in processes_of(sole_user.home)] == [editor.process.pid]


def test_requests_in_a_pipe_are_answered_before_leaving(sole_user):
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}
    done = sole_user("acp", "-v", stdin=json.dumps(hello))
    assert done.json["result"]["agentCapabilities"]["loadSession"]
    assert "initialize" in done.stderr


def test_exec_streams_asks_fails_and_cancels(user, editor):
    session, other = editor.new(), editor.new()
    note = {"type": "resource", "resource": {"uri": "file:///n.md", "text": "the note"}}
    steps = script("before", {"permission": "Edit a"}, {"terminal": "true"}, {"show": "cwd"})
    turn = session.begin(f"/exec {quoted(steps)}", note)
    session.wait_for("before")
    second = editor.error("session/prompt", sessionId=session.id, prompt=[])
    assert second["code"] == -32600
    assert "permission" in wait_until(
        lambda: other.say("/approvals").count("Edit a") and other.text
    )
    asked = editor.choose("allow_always")
    assert asked["toolCall"]["toolCallId"] == session.updates("tool_call")[1]["toolCallId"]
    assert editor.choose("allow_once")["toolCall"]["title"] == "Run true"
    assert editor.response(turn)["result"]["stopReason"] == "end_turn"
    assert "allow_always" in session.text
    assert str(user.cwd) in session.text
    assert session.run_status == "completed"
    assert "the note" in user.agent_events("turn_start")[0]["prompt"]

    failed = session.ask(f"/exec {quoted(script({'stderr': 'no memory'}, {'exit': 3}))}")
    assert "no memory" in json.dumps(failed["error"])
    assert session.run_status == "failed"
    assert exit_code(session.ask("/exec --timeout soon hello")) == 2
    assert "soon" in session.text

    turn = session.begin(f"/exec {quoted(script({'permission': 'Edit b'}))}")
    asked = editor.request("session/request_permission")
    session.cancel()
    assert (result := editor.response(turn)["result"]) == {"stopReason": "cancelled"}, result
    assert session.run_status == "failed"
    withdrawn = [f["params"] for f in editor.received() if f.get("method") == "$/cancel_request"]
    assert withdrawn == [{"requestId": asked["id"]}]


def test_a_checkpoint_is_answered_by_the_next_message(user, editor):
    user.write("my flow.py", FLOW)
    session = editor.new()
    waiting = session.ask("""/submit "my flow.py" --input-json '{"what": "v2"}'""")["result"]
    assert waiting["_meta"]["acpq"]["status"] == "waiting"
    assert "Ship v2?" in session.text
    assert exit_code(session.ask("perhaps")) == 2
    assert '"end": "shipped"' in session.say("ship")
    assert '"end": "shipped"' in session.say("/watch")
    assert exit_code(session.ask("/watch nothing")) == 4

    session.ask("""/submit "my flow.py" --input-json '{"what": "v3"}'""")
    run = session.updates("tool_call")[0]["toolCallId"].removeprefix("run-")
    session.say(f"/approvals answer {run} ship")
    assert exit_code(session.ask("ship")) == 4
    assert "no longer waits" in session.text


def test_a_checkpoint_is_a_form_where_the_editor_has_those(user):
    user.write("flow.py", FLOW)
    with editing(user, capabilities={"elicitation": {"form": {}}}) as editor:
        session = editor.new()
        turn = session.begin("""/submit flow.py --input-json '{"what": "v2"}'""")
        form = editor.request("elicitation/create")
        assert form["params"]["requestedSchema"]["properties"]["answer"]["enum"] == ["ship", "hold"]
        editor.send(id=form["id"], result={"action": "accept", "content": {"answer": "perhaps"}})
        form = editor.request("elicitation/create")
        editor.send(id=form["id"], result={"action": "accept", "content": {"answer": "hold"}})
        assert "held back" in editor.response(turn)["error"]["message"]
        assert session.run_status == "failed"


def test_loops_stream_their_runs_and_stop_on_cancel(user, editor):
    session = editor.new()
    assert session.say("/loop --interval 10ms --max 2 tick-tock").count("tick-tock\n") == 2
    missed = session.ask("/loop --interval 10ms --max 1 --until NEVER hello")
    assert missed["error"]["data"]["exitCode"] == 3
    turn = session.begin(f"/loop --interval 1h {quoted(script('working', {'hang': True}))}")
    wait_until(lambda: "\nworking" in session.text)
    session.cancel()
    assert editor.response(turn)["result"]["stopReason"] == "cancelled"
    assert user.agent_events("turn_end")[-1]["result"]["stopReason"] == "cancelled"


def test_the_dashboard_gives_its_link_and_ends_with_the_editor(user):
    with editing(user) as editor:
        session = editor.new()
        assert "not running" in session.say("dashboard status")
        assert exit_code(session.ask("dashboard looks wrong")) == 2
        (link,) = re.findall(r"(?m)^http://127\.0\.0\.1:\S+$", session.say("dashboard -p 0"))
        assert link in session.say("/dashboard start")
        assert "#token" not in editor.load(session.id).text
    assert user("dashboard", "status", "--json").json["running"] is False
