"""One turn of the scripted agent: its state, and the operations that steps use."""

import os
import threading
import time
from pathlib import Path

from acpq.testing.agent.script import Steps
from acpq.testing.agent.state import ExecutionCounts, ScriptedSession, SessionStore
from acpq.testing.agent.wire import Json, StdioConnection, text_chunk

OPTION_KINDS = ["allow_once", "allow_always", "reject_once", "reject_always"]


class EndTurn(Exception):
    """Skips the rest of the script. The argument is the stop reason."""


class ScriptedTurn:
    def __init__(
        self,
        wire: StdioConnection,
        counts: ExecutionCounts,
        sessions: SessionStore,
        session: ScriptedSession,
        blocks: list[Json],
        client: Json,
    ) -> None:
        self.wire = wire
        self.sessions = sessions
        self.session = session
        self.blocks = blocks
        self.client = client
        self.prompt = "\n".join(block["text"] for block in blocks if block["type"] == "text")
        self.script: Steps = []
        self.preamble = ""
        self.said: list[str] = []
        self.result: Json = {}
        self.late: list[tuple[float, Steps]] = []
        self.cancelled = threading.Event()
        self.on_cancel = "cancelled"
        self._counts = counts
        self._executions: dict[str, int] = {}

    def path(self, name: str) -> Path:
        return Path(self.session.cwd, name)

    def execution(self, key: str) -> int:
        """The turn's execution number under this key, from 1. A turn is counted only once."""
        if key not in self._executions:
            self._executions[key] = self._counts.next(f"script {key}")
        return self._executions[key]

    def record(self, event: str, **fields: object) -> None:
        self.wire.log.record(event, session=self.session.id, **fields)

    def update(self, update: Json) -> None:
        self.wire.update(self.session.id, update)

    def say(self, text: str) -> None:
        self.said.append(text)
        self.update(text_chunk(text))

    def pause(self, seconds: float) -> None:
        """Wait, and notice a cancel.

        Only waits notice one. A script therefore always gets as far as its first wait, however
        early the cancel comes, and tests of that race are repeatable.
        """
        if self.on_cancel == "ignore":
            time.sleep(seconds)
        elif self.cancelled.wait(seconds):
            raise EndTurn(self.on_cancel)

    def call(self, method: str, params: Json) -> Json:
        response = self.wire.call(method, {"sessionId": self.session.id, **params})
        answer: Json = {key: response[key] for key in ("result", "error") if key in response}
        self.record("answer", method=method, **answer)
        return answer

    def start_tool(self, title: str, kind: str, path: str | None, raw_input: object = None) -> Json:
        call: Json = {"toolCallId": f"call-{os.urandom(4).hex()}", "title": title, "kind": kind}
        if path is not None:
            call["locations"] = [{"path": str(self.path(path))}]
        if raw_input is not None:
            call["rawInput"] = raw_input
        self.update({"sessionUpdate": "tool_call", "status": "pending", **call})
        return call

    def finish_tool(self, call: Json, status: str, output: str = "") -> None:
        update = {"sessionUpdate": "tool_call_update", "toolCallId": call["toolCallId"]}
        if output:
            update["content"] = [{"type": "content", "content": {"type": "text", "text": output}}]
        self.update({**update, "status": status})

    def ask(self, call: Json, options: list[Json | str] | None = None, **params: str) -> str:
        """Ask permission. Returns the kind of the option chosen, `cancelled` or `error`."""
        # Ids differ from kinds, as in real agents, to catch a client that confuses the two.
        offered = [
            {"optionId": f"option-{number}", "name": option.replace("_", " "), "kind": option}
            if isinstance(option, str)
            else option
            for number, option in enumerate(OPTION_KINDS if options is None else options, 1)
        ]
        request = {"toolCall": call, "options": offered, **params}
        answer = self.call("session/request_permission", request)
        outcome = (answer.get("result") or {}).get("outcome", {})
        if outcome.get("outcome") == "cancelled":
            self.pause(0)
            return "cancelled"
        kinds = {option["optionId"]: str(option["kind"]) for option in offered}
        return kinds.get(outcome.get("optionId"), "error")
