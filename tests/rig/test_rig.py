"""The rig's own checks: a rig that accepts anything would make other tests pass for nothing."""

import http.client
import json
import socket
import subprocess

import psutil
import pytest

from tests.rig import tools
from tests.rig.mock_model import MockModel
from tests.rig.model_script import mock_script
from tests.rig.namespace import rerun_isolated
from tests.rig.schema import check_frames


def client(**body):
    return "client", {"jsonrpc": "2.0", **body}


def agent(**body):
    return "agent", {"jsonrpc": "2.0", **body}


def new_session(**changes):
    return client(id=1, method="session/new", params={"cwd": "/a", "mcpServers": [], **changes})


CREATED = agent(id=1, result={"sessionId": "s"})
WRONG_FRAMES = {
    "not of type 'integer'": [client(id=1, method="initialize", params={"protocolVersion": "1"})],
    "relative path": [new_session(cwd="a")],
    "unknown fields": [new_session(model="large")],
    "still open": [new_session(), new_session()],
    "'sessionId' is a required": [new_session(), agent(id=1, result={"stopReason": "end_turn"})],
    "'message' is a required": [new_session(), agent(id=1, error={"code": -32603})],
    "no open request": [new_session(), CREATED, CREATED],
    "not a request that": [client(id=1, method="session/cancel", params={"sessionId": "s"})],
    "not a JSON-RPC": [("client", "hello")],
    "no frames": [],
}


@pytest.fixture
def schema():
    try:
        tools.acp_schema()
    except tools.ToolMissing as missing:
        pytest.skip(str(missing))


@pytest.mark.parametrize("complaint", WRONG_FRAMES)
def test_wrong_frames_are_rejected(schema, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_frames(WRONG_FRAMES[complaint])


def test_only_the_chosen_side_is_judged(schema):
    assert check_frames([new_session(), CREATED]) == 2
    assert check_frames([new_session(cwd="a"), CREATED], "agent") == 1


def test_a_missing_npm_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("ACPQ_TEST_TOOLS", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(tools.ToolMissing, match="npm"):
        tools.acp_schema()


def test_the_model_plays_scripts_and_plain_sentences(tmp_path):
    messages = []

    def send(role, content):
        messages.append({"role": role, "content": content})
        request = {"messages": messages, "tools": [{"function": {"name": "bash"}}]}
        connection = http.client.HTTPConnection(*model.server_address)
        connection.request("POST", "/v1/chat/completions", json.dumps(request))
        messages.append(json.load(connection.getresponse())["choices"][0]["message"])
        return messages[-1]

    (tmp_path / "plum.md").write_text("# Plum\n\nA fruit. It has a stone.\n")
    with MockModel() as model:
        [call] = send("user", "Summarize `plum.md` in `out/brief.md`.")["tool_calls"]
        command = json.loads(call["function"]["arguments"])["command"]
        subprocess.run(command, shell=True, cwd=tmp_path, check=True)
        assert (tmp_path / "out/brief.md").read_text() == "# Plum\n\nA fruit.\n"
        assert send("tool", "")["content"].startswith("I summarized")
        assert send("user", "Thanks.")["content"] == "ok"
        assert send("user", mock_script({"recall": "plum"}))["content"] == "remembered"
        assert send("user", mock_script({"recall": "pear"}))["content"] == "forgotten"


def test_a_namespace_has_a_working_loopback_and_no_other_interface(request):
    if rerun_isolated(request):
        return
    # Some kernels put tunnel devices into every namespace, down and without an address.
    assert [name for name, state in psutil.net_if_stats().items() if state.isup] == ["lo"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
