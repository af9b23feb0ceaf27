"""`acpq acp --proxy`: one agent, on the cluster."""

import json
import os
import signal

from tests.cli.acp_server.editor import editing
from tests.rig.user import script
from tests.rig.waiting import is_alive, wait_until


def test_a_session_passes_through(user):
    agent = user.agent("--early-updates", "--prompt-capabilities", "image")
    server = {"name": "notes", "command": "/bin/true", "args": [], "env": []}
    with editing(user, "--proxy", agent) as editor:
        session = editor.new(mcpServers=[server])
        assert session.opened["modes"]["currentModeId"] == "default"
        assert session.opened["configOptions"][0]["currentValue"] == "small"
        wait_until(lambda: session.updates("available_commands_update"))
        assert editor.received()[1].get("result") == session.opened  # Ahead of any update.
        editor.result("session/set_mode", sessionId=session.id, modeId="plan")
        model = {"sessionId": session.id, "configId": "model"}
        changed = editor.result("session/set_config_option", **model, value="large")
        assert changed["configOptions"][0]["currentValue"] == "large"
        error = editor.error("session/set_config_option", **model, value="huge")
        assert (error["code"], "huge" in error["message"]) == (-32602, True)
        assert session.say(script({"show": "mode"}, {"show": "model"})) == "planlarge"
        assert '"notes"' in session.say(script({"show": "setup"}))

        image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
        note = {"type": "resource", "resource": {"uri": "file:///n.md", "text": "the note"}}
        blocks = json.loads(session.say(script({"show": "blocks"}), image, note))
        assert [block["type"] for block in blocks] == ["text", "image", "text"]

        session.say(script({"think": "hm"}, {"plan": ["look"]}, "now", {"late": "later"}))
        assert session.updates("agent_thought_chunk")[0]["content"]["text"] == "hm"
        assert session.updates("plan")[0]["entries"][0]["content"] == "look"
        session.wait_for("nowlater")

        for kind in ("allow_always", "reject_always"):
            turn = session.begin(script({"permission": "Edit a"}))
            asked = editor.choose(kind)
            assert editor.response(turn)["result"]["stopReason"] == "end_turn"
            assert asked["toolCall"]["toolCallId"] == session.updates("tool_call")[0]["toolCallId"]
            assert session.text == kind

        assert session.ask(script("no", {"stop": "refusal"}))["result"]["stopReason"] == "refusal"
        empty = session.ask(script({"stop": "end_turn"}))["result"]
        assert (empty["stopReason"], empty["_meta"]["acpq"]["exitCode"]) == ("end_turn", 1)
        assert session.text == ""
        for reason in ("cancelled", "max_tokens"):
            assert session.ask(script({"stop": reason}))["result"]["stopReason"] == reason
        said = {"message": "out of luck", "data": {"try": 2}}
        assert session.ask(script({"error": -32099, **said}))["error"] == {"code": -32099, **said}
        audio = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}
        assert session.ask("listen", audio)["error"]["code"] == -32602
        turn = session.begin(script({"on_cancel": "end_turn"}, "working", {"hang": True}))
        session.wait_for("working")
        session.cancel()
        assert editor.response(turn)["result"]["stopReason"] == "cancelled"
        turn = session.begin(script({"hang": True}))
        session.cancel()
        assert editor.response(turn)["result"]["stopReason"] == "cancelled"


def test_loading_replays_the_past_and_finds_the_turn_under_way(user):
    given = ("--proxy", user.agent())
    with editing(user, *given) as editor:
        session = editor.new()
        editor.result("session/set_mode", sessionId=session.id, modeId="plan")
        session.say("remember zebra")
        session.begin(steps := script("before", {"permission": "Edit a"}, {"recall": "zebra"}))
        editor.request("session/request_permission")
    with editing(user, *given) as editor:
        (listed,) = editor.result("session/list", cwd=str(user.cwd))["sessions"]
        session = editor.load(listed["sessionId"])
        asked = [update["content"]["text"] for update in session.updates("user_message_chunk")]
        assert (asked, session.text) == (["remember zebra", steps], "remember zebrabefore")
        editor.choose("allow_once")
        session.wait_for("allow_onceremembered")
        assert session.say(script({"show": "turn"})) == "3"
        assert editor.load(session.id).opened["modes"]["currentModeId"] == "plan"
        assert editor.error("session/load", sessionId="a" * 12, cwd="/")["code"] == -32002


def test_the_server_outlives_its_agent_and_the_broker(sole_user):
    user = sole_user
    with editing(user, "--proxy", user.agent()) as editor:
        session = editor.new()
        turn = session.begin(script("working", {"hang": True}))
        session.wait_for("working")
        os.kill(user.agent_events("turn_start")[0]["pid"], signal.SIGKILL)
        assert editor.response(turn)["error"]["data"]["status"] == "failed"

        turn = session.begin(script("one", {"wait_for": "go"}, "two"))
        session.wait_for("one")
        os.kill(broker := user("up", "--format", "json").json["pids"]["broker"], signal.SIGKILL)
        wait_until(lambda: not is_alive(broker))
        user.write("go", "")
        assert editor.response(turn)["result"]["stopReason"] == "end_turn"
        assert session.text.endswith("onetwo")
        assert editor.new().say("hello") == "hello"


def test_the_code_of_an_error_while_opening_passes_through(user):
    with editing(user, "--proxy", user.agent("--fail", "session/new=-32000")) as editor:
        assert editor.error("session/new", cwd=str(user.cwd), mcpServers=[])["code"] == -32000


def test_an_agent_that_does_not_start_is_an_error_of_that_session(user):
    with editing(user, "--proxy", "/no/such/agent") as editor:
        error = editor.error("session/new", cwd=str(user.cwd), mcpServers=[])
        assert "/no/such/agent" in error["message"]
        assert editor.result("session/list", cwd=str(user.cwd)) == {"sessions": []}
