"""A bare ACP client for talking to an agent's process directly, without acpq."""

import contextlib
import itertools
import json
import subprocess

import psutil


class Driver:
    """Reads only while it is asked to wait for something; pytest's timeout bounds each wait."""

    def __init__(self, argv, *, cwd, env=None, choose="allow_once"):
        self.cwd = str(cwd)
        self.choose = choose  # the kind of permission option to pick
        self.results = {}  # what to answer to the agent's other requests, by method
        self.frames = []  # (sender, frame) pairs, as `check_frames` takes them
        self.noise = []
        self._ids = itertools.count(1)
        self._responses = {}
        self.process = subprocess.Popen(
            argv, cwd=cwd, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        descendants = []
        if self.process.poll() is None:
            descendants = psutil.Process(self.process.pid).children(recursive=True)
        self.process.kill()
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.__exit__(*exception)

    def send(self, **body):
        frame = {"jsonrpc": "2.0", **body}
        self.frames.append(("client", frame))
        self.process.stdin.write(json.dumps(frame).encode() + b"\n")
        self.process.stdin.flush()

    def start(self, method, **params):
        request_id = next(self._ids)
        self.send(id=request_id, method=method, params=params)
        return request_id

    def finish(self, request_id):
        while request_id not in self._responses:
            self.read()
        return self._responses.pop(request_id)

    def call(self, method, **params):
        return self.finish(self.start(method, **params))

    def initialize(self):
        return self.call("initialize", protocolVersion=1, clientCapabilities={})["result"]

    def new_session(self):
        return self.call("session/new", cwd=self.cwd, mcpServers=[])["result"]["sessionId"]

    def start_prompt(self, session, text):
        prompt = [{"type": "text", "text": text}]
        return self.start("session/prompt", sessionId=session, prompt=prompt)

    def prompt(self, session, text):
        """Run a turn, and return the reply's text and the response."""
        since = len(self.frames)
        response = self.finish(self.start_prompt(session, text))
        return self.said(since), response

    def updates(self, since=0):
        frames = [frame for _, frame in self.frames[since:]]
        return [
            each["params"]["update"] for each in frames if each.get("method") == "session/update"
        ]

    def said(self, since=0):
        chunks = [u for u in self.updates(since) if u["sessionUpdate"] == "agent_message_chunk"]
        return "".join(chunk["content"]["text"] for chunk in chunks)

    def read(self):
        line = self.process.stdout.readline()
        if not line:
            raise EOFError("the agent closed its stdout")
        if not line.startswith(b"{"):
            self.noise.append(line.decode().rstrip("\n"))
            return
        frame = json.loads(line)
        self.frames.append(("agent", frame))
        if "method" not in frame:
            self._responses[frame["id"]] = frame
        elif "id" in frame:
            self.send(id=frame["id"], **self._answer(frame["method"], frame["params"]))

    def _answer(self, method, params):
        if method == "session/request_permission":
            option = next(each for each in params["options"] if each["kind"] == self.choose)
            return {"result": {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}}
        if method in self.results:
            return {"result": self.results[method]}
        return {"error": {"code": -32601, "message": "Method not found"}}
