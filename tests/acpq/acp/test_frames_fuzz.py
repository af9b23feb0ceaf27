"""ACP frames: from bytes to JSON, and from there to what a person reads."""

import io
import json
from contextlib import suppress

import anyio
import msgspec
from hypothesis import given
from hypothesis import strategies as st

from acpq.acp.content import encode_prompt, prompt_text
from acpq.acp.peer import ClosedError, Peer, RpcError, parse_frame
from acpq.errors import UsageError
from acpq.util.jsontext import to_json
from acpq.util.limits import MIB
from acpq_cli.acp_server.grammar import attachments, typed_text
from acpq_cli.dashboard.transcript import Transcript
from acpq_cli.render.conversation import ConversationPrinter
from acpq_cli.render.streams import OutputStream
from tests.rig.fuzz_inputs import damaged_json, json_values

TEXT = {"type": "text", "text": "hi"}
BLOCKS = [
    TEXT,
    {"type": "resource_link", "uri": "file:///a", "name": "a", "text": "a"},
    {"type": "resource", "resource": {"uri": "file:///a", "text": "hi"}},
]
FRAMES = [
    {"jsonrpc": "2.0", "id": 7, "method": "ask", "params": {"a": 1}},
    {"jsonrpc": "2.0", "method": "tell", "params": {"a": 1}},
    {"jsonrpc": "2.0", "id": 0, "result": {"a": 1}},
    {"jsonrpc": "2.0", "id": 0, "error": {"code": 1, "message": "no", "data": {}}},
]
UPDATES = [
    {"sessionUpdate": "agent_message_chunk", "content": TEXT},
    {"sessionUpdate": "plan", "entries": [{"status": "pending", "content": "hi"}]},
    {
        "sessionUpdate": "tool_call",
        "toolCallId": "1",
        "title": "Edit a",
        "kind": "edit",
        "status": "completed",
        "locations": [{"path": "a", "line": 1}],
        "rawInput": {"command": "ls"},
        "rawOutput": {"output": "a"},
        "content": [
            {"type": "diff", "path": "a", "oldText": "a", "newText": "b"},
            {"content": TEXT},
        ],
        "_meta": {"terminal_output": {"data": "a"}},
    },
]


class Listener:
    def __init__(self):
        self.told, self.answers = [], []

    async def on_request(self, frame):
        return {}

    async def on_notification(self, method, params):
        self.told.append(method)

    async def on_noise(self, line):
        pass

    async def send(self, line):
        self.answers.append(json.loads(line))


def line_of(frame):
    return json.dumps(frame).encode()


@given(st.dictionaries(st.text(), json_values), st.booleans(), st.data())
def test_a_frame_is_read_whole_or_not_at_all(frame, is_ascii, data):
    line = json.dumps(frame, ensure_ascii=is_ascii).encode()
    assert parse_frame(line) == parse_frame(line + b"\r") == frame
    assert parse_frame(line[: data.draw(st.integers(0, len(line) - 1))]) == {}


@given(st.binary())
def test_any_bytes_inside_a_frame_leave_something_that_can_be_stored(noise):
    to_json(parse_frame(b'{"text": "\\ud83d' + noise + b'"}'), "it", MIB)


@given(st.lists(damaged_json(*FRAMES).map(line_of) | st.binary(), max_size=3), st.integers(1, 500))
def test_whatever_came_before_a_frame_it_is_read_and_every_request_is_answered(lines, size):
    stream = b"\n".join([*lines, line_of({"method": "last"}), b""])
    listener = Listener()

    async def read():
        peer = Peer(listener.send, listener)
        call = peer.prepare("ours", {})
        sending, receiving = anyio.create_memory_object_stream(len(stream))
        with sending:
            for start in range(0, len(stream), size):
                sending.send_nowait(stream[start : start + size])
        async with receiving, anyio.create_task_group() as tasks:
            await peer.read(receiving, tasks)
        peer.close()
        with suppress(RpcError, ClosedError):
            assert isinstance(await call.result(), dict)

    anyio.run(read)
    frames = map(parse_frame, stream.split(b"\n"))
    asked = [each["id"] for each in frames if "id" in each and isinstance(each.get("method"), str)]
    assert [answer["id"] for answer in listener.answers] == asked
    assert listener.told[-1] == "last"


@given(st.lists(damaged_json(*UPDATES), max_size=2))
def test_an_update_of_any_shape_can_be_shown(updates):
    screen, transcript = io.StringIO(), Transcript()
    conversation = ConversationPrinter(OutputStream(screen))
    for update in (*updates, UPDATES[0]):
        conversation.show(parse_frame(line_of(update)))
        transcript.see_update(parse_frame(line_of(update)))
    assert screen.getvalue().endswith("hi")
    assert "\0" not in screen.getvalue()
    assert json.loads(msgspec.json.encode(transcript.page(0, None)))[-1]["text"].endswith("hi")


@given(damaged_json(BLOCKS))
def test_content_blocks_that_are_taken_can_be_read(blocks):
    with suppress(UsageError):
        stored = json.loads(encode_prompt(blocks))
        assert typed_text(stored) in prompt_text(stored).replace("[text]", "")
        attachments(stored)
