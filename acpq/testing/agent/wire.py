"""The scripted agent's JSON-RPC connection, and the log in which it records what happened."""

import itertools
import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from queue import SimpleQueue
from typing import Any

Json = dict[str, Any]

PARSE_ERROR = -32700
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
AUTH_REQUIRED = -32000
NOT_FOUND = -32002

# Given options, `json.dumps` would build an encoder for each frame.
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


class ErrorResponse(Exception):
    """Becomes the error response to the request being handled."""

    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(message)
        self.body: Json = {"code": code, "message": message}
        if data is not None:
            self.body["data"] = data


class AgentLog:
    """JSON lines that many processes may share: each record is one appending write."""

    def __init__(self, path: str | None) -> None:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        self._file = os.open(path, flags, 0o600) if path else None

    def record(self, event: str, **fields: object) -> None:
        if self._file is not None:
            record = {"event": event, "pid": os.getpid(), "time": time.time(), **fields}
            os.write(self._file, json.dumps(record).encode() + b"\n")


class StdioConnection:
    """Frames over stdin and stdout. Any thread may send; one thread reads."""

    def __init__(self, log: AgentLog) -> None:
        self.log = log
        self._writing = threading.RLock()
        self._ids = itertools.count(1)
        self._waiting: dict[int, SimpleQueue[Json]] = {}

    def incoming(self) -> Iterator[Json]:
        """Yield requests and notifications until stdin closes. Responses go to their callers."""
        for line in sys.stdin.buffer:
            try:
                frame = json.loads(line)
            except ValueError:
                frame = None
            if not isinstance(frame, dict):
                self.log.record("garbage", line=line.decode(errors="replace"))
                self.send({"id": None, "error": ErrorResponse(PARSE_ERROR, "Parse error").body})
                continue
            self.log.record("frame", direction="in", frame=frame)
            if "method" in frame:
                yield frame
            elif caller := self._waiting.pop(frame.get("id", 0), None):
                caller.put(frame)

    def write_line(self, line: str) -> None:
        with self._writing:
            try:
                sys.stdout.buffer.write(line.encode(errors="backslashreplace") + b"\n")
                sys.stdout.buffer.flush()
            except BrokenPipeError:
                pass  # The client is gone; the end of stdin decides what happens next.

    def send(self, body: Json) -> None:
        frame = {"jsonrpc": "2.0", **body}
        with self._writing:
            # Logged first, so that whoever has seen a frame also finds it in the log.
            self.log.record("frame", direction="out", frame=frame)
            self.write_line(_encode(frame))

    def update(self, session_id: str, update: Json) -> None:
        params = {"sessionId": session_id, "update": update}
        self.send({"method": "session/update", "params": params})

    def call(self, method: str, params: Json) -> Json:
        """Return the client's whole response. A client that never answers blocks us for good."""
        request_id = next(self._ids)
        response = self._waiting[request_id] = SimpleQueue[Json]()
        self.send({"id": request_id, "method": method, "params": params})
        return response.get()


def cost_update(
    amount: float, currency: str = "USD", used: int = 1000, size: int = 200_000
) -> Json:
    cost = {"amount": amount, "currency": currency}
    return {"sessionUpdate": "usage_update", "used": used, "size": size, "cost": cost}


def text_chunk(text: str, kind: str = "agent_message_chunk") -> Json:
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}}
