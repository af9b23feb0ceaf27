"""An editor: starts `acpq acp`, keeps every frame, and has them judged by the schema."""

import itertools
import json
import subprocess
import threading
from contextlib import contextmanager

from tests.rig.schema import check_frames
from tests.rig.user import ACPQ
from tests.rig.waiting import wait_until


class Editor:
    def __init__(self, user, *flags, capabilities=None):
        self.user = user
        self.frames = []
        self._ids = itertools.count()
        self._answered = set()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        # Not the sessions' directory, which alone must count.
        self.process = subprocess.Popen([*ACPQ, "acp", *flags], cwd="/", env=user.env, **pipes)
        self._reader = threading.Thread(target=self._read)
        self._reader.start()
        hello = {"protocolVersion": 1, "clientCapabilities": capabilities or {}}
        self.hello = self.result("initialize", **hello)

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, **frame):
        self.frames.append(("client", frame := {"jsonrpc": "2.0", **frame}))
        self.write(json.dumps(frame).encode() + b"\n")

    def call(self, method, **params):
        self.send(id=(number := f"e{next(self._ids)}"), method=method, params=params)
        return number

    def response(self, number):
        def found():
            return next((f for f in self.received() if f.get("id") == number), None)

        return wait_until(found, f"the response to {number}")

    def result(self, method, **params):
        response = self.response(self.call(method, **params))
        assert "result" in response, response
        return response["result"]

    def error(self, method, **params):
        return self.response(self.call(method, **params))["error"]

    def received(self, start=0):
        return [frame for sender, frame in self.frames[start:] if sender == "agent"]

    def request(self, method):
        """The server's next request that has no answer yet."""

        def found():
            asked = (f for f in self.received() if f.get("method") == method)
            return next((f for f in asked if f["id"] not in self._answered), None)

        self._answered.add((frame := wait_until(found, method))["id"])
        return frame

    def choose(self, kind):
        asked = self.request("session/request_permission")
        (option,) = [o["optionId"] for o in asked["params"]["options"] if o["kind"] == kind]
        self.send(id=asked["id"], result={"outcome": {"outcome": "selected", "optionId": option}})
        return asked["params"]

    def new(self, **more):
        opened = self.result("session/new", **{"cwd": str(self.user.cwd), "mcpServers": [], **more})
        return Session(self, opened["sessionId"], opened)

    def load(self, session_id):
        start, where = len(self.frames), {"cwd": str(self.user.cwd), "mcpServers": []}
        opened = self.result("session/load", sessionId=session_id, **where)
        return Session(self, session_id, opened, start)

    def close(self):
        self.process.stdin.close()
        try:
            assert self.process.wait(60) == 0
        finally:
            self.process.kill()
            self._reader.join()
            self.process.stdout.close()
        check_frames(self.frames, "agent")

    def _read(self):
        for line in self.process.stdout:
            try:
                self.frames.append(("agent", json.loads(line)))
            except ValueError:
                self.frames.append(("agent", {"noise": line}))


class Session:
    """Its updates and text are those since the last prompt."""

    def __init__(self, editor, session_id, opened, start=0):
        self.editor, self.id, self.opened, self._start = editor, session_id, opened, start

    def begin(self, text, *blocks):
        self._start, prompt = len(self.editor.frames), [{"type": "text", "text": text}, *blocks]
        return self.editor.call("session/prompt", sessionId=self.id, prompt=prompt)

    def ask(self, text, *blocks):
        return self.editor.response(self.begin(text, *blocks))

    def say(self, text, *blocks):
        """The reply to a prompt that must go well."""
        result = self.ask(text, *blocks).get("result", {})
        assert result.get("stopReason") == "end_turn", self.editor.frames[-1]
        assert not result.get("_meta", {}).get("acpq", {}).get("exitCode"), self.text
        return self.text

    def cancel(self):
        self.editor.send(method="session/cancel", params={"sessionId": self.id})

    def updates(self, kind):
        sent = [f["params"] for f in self.editor.received(self._start) if "params" in f]
        ours = [each.get("update", {}) for each in sent if each.get("sessionId") == self.id]
        return [update for update in ours if update.get("sessionUpdate") == kind]

    @property
    def text(self):
        return "".join(chunk["content"]["text"] for chunk in self.updates("agent_message_chunk"))

    def wait_for(self, text):
        wait_until(lambda: text in self.text, repr(text))

    @property
    def run_status(self):
        """Of the tool call that stands for the run."""
        call = self.updates("tool_call")[0]["toolCallId"]
        changes = [u for u in self.updates("tool_call_update") if u["toolCallId"] == call]
        return [change["status"] for change in changes if "status" in change][-1]


@contextmanager
def editing(user, *flags, **settings):
    editor = Editor(user, *flags, **settings)
    try:
        yield editor
    finally:
        editor.close()


def exit_code(response):
    assert response["result"]["stopReason"] == "end_turn"
    return response["result"]["_meta"]["acpq"]["exitCode"]


def quoted(text):
    return f"'{text}'"
