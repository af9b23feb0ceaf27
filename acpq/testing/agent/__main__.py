"""A scripted ACP agent: `python -m acpq.testing.agent`. See `docs/reference/scripted-agent.md`.

The agent tests acpq's ACP client, so it shares no code with that client and uses the standard
library only. Requests are answered in order on the reading thread; each turn gets a thread.
"""

import argparse
import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from acpq.testing.agent.demo import play_demo
from acpq.testing.agent.options import parse_options
from acpq.testing.agent.script import Steps, find_script
from acpq.testing.agent.state import ExecutionCounts, ScriptedSession, SessionStore
from acpq.testing.agent.steps import kill_commands, play
from acpq.testing.agent.turn import EndTurn, ScriptedTurn
from acpq.testing.agent.wire import (
    AUTH_REQUIRED,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    AgentLog,
    ErrorResponse,
    Json,
    StdioConnection,
    cost_update,
    text_chunk,
)

STALE_CHUNK_SECONDS = 0.05
BANNER = "Scripted agent starting...\n\n42"


class ScriptedAgent:
    def __init__(self, options: argparse.Namespace, wire: StdioConnection) -> None:
        self.options = options
        self.wire = wire
        state = Path(options.state) if options.state else None
        self.sessions = SessionStore(state and state / "sessions", exclusive=options.lock_sessions)
        beside_log = Path(f"{options.log}.counts") if options.log else None
        self.counts = ExecutionCounts(state / "counts" if state else beside_log)
        self.choices: dict[str, list[str]] = {"model": options.models} if options.models else {}
        self.choices.update(options.option)
        self.client: Json = {}
        self.authenticated = not options.require_auth
        self.turns: dict[object, ScriptedTurn] = {}  # by the id of the prompt request
        optional = {
            "load": self.load,
            "resume": self.resume,
            "close": self.close,
            "list": self.list_sessions,
        }
        self.handlers: dict[str, Callable[[Json], Json]] = {
            "initialize": self.initialize,
            "authenticate": self.authenticate,
            "session/new": self.new,
            "session/set_mode": self.set_mode,
            "session/set_config_option": self.set_config_option,
            **{
                f"session/{name}": optional[name] for name in optional.keys() & options.capabilities
            },
        }

    def receive(self, frame: Json) -> None:
        method = frame["method"]
        if method in self.options.crash:
            print(f"Scripted crash in {method}", file=sys.stderr, flush=True)
            self.wire.log.record("exit", code=1)
            os._exit(1)
        if method in self.options.hang:
            return
        if "id" not in frame:
            if method == "session/cancel":
                self.cancel(frame.get("params", {}).get("sessionId"))
            return
        try:
            answer = self.accept(frame)
        except Exception as error:
            self.wire.send({"id": frame["id"], "error": _error_body(error)})
            return
        delay = dict(self.options.delay).get(method, 0)
        if delay or method == "session/prompt":
            _in_background(delay, answer)
        else:
            answer()

    def accept(self, request: Json) -> Callable[[], None]:
        """Check a request and return the function that answers it. A turn can now be cancelled."""
        method, params = request["method"], request.get("params", {})
        if (code := dict(self.options.fail).get(method)) is not None:
            raise ErrorResponse(code, f"Scripted failure of {method}")
        if method.startswith("session/") and not self.authenticated:
            raise ErrorResponse(AUTH_REQUIRED, "Authentication required")
        if method == "session/prompt":
            session = self.sessions.get(params["sessionId"])
            turn = ScriptedTurn(
                self.wire, self.counts, self.sessions, session, params["prompt"], self.client
            )
            self.turns[request["id"]] = turn
            return partial(self.run_turn, request["id"], turn)
        if method not in self.handlers:
            raise ErrorResponse(METHOD_NOT_FOUND, f"Method not found: {method}")
        return partial(self.answer, request["id"], method, params)

    def answer(self, request_id: object, method: str, params: Json) -> None:
        outcome = _outcome(partial(self.handlers[method], params))
        if method == "session/load" and self.options.stale_chunk and "result" in outcome:
            session = self.sessions.get(params["sessionId"])
            session.settled.clear()
            self.wire.send({"id": request_id, **outcome})
            _in_background(STALE_CHUNK_SECONDS, partial(self.send_stale_chunk, session))
        else:
            self.wire.send({"id": request_id, **outcome})

    def initialize(self, params: Json) -> Json:
        self.client = params
        offered = self.options.capabilities
        return {
            "protocolVersion": self.options.protocol_version,
            "agentInfo": {"name": self.options.name, "version": "1"},
            "agentCapabilities": {
                "loadSession": "load" in offered,
                "promptCapabilities": dict.fromkeys(self.options.prompt_capabilities, True),
                "sessionCapabilities": {name: {} for name in offered if name != "load"},
            },
            "authMethods": [{"id": name, "name": name} for name in self.options.auth],
        }

    def authenticate(self, params: Json) -> Json:
        _require_one_of(self.options.auth, params["methodId"], "authentication method")
        self.authenticated = True
        return {}

    def new(self, params: Json) -> Json:
        session = self.sessions.create(params["cwd"])
        if self.options.early_updates:
            commands = [{"name": "help", "description": "Sent before the session was announced"}]
            update = {"sessionUpdate": "available_commands_update", "availableCommands": commands}
            self.wire.update(session.id, update)
        return {"sessionId": session.id, **self.set_up(session, params)}

    def resume(self, params: Json) -> Json:
        return self.set_up(self.sessions.restore(params["sessionId"], params["cwd"]), params)

    def load(self, params: Json) -> Json:
        session = self.sessions.restore(params["sessionId"], params["cwd"])
        for turn in session.turns:
            self.wire.update(session.id, text_chunk(turn["prompt"], "user_message_chunk"))
            self.wire.update(session.id, text_chunk(turn["reply"]))
        return self.set_up(session, params)

    def send_stale_chunk(self, session: ScriptedSession) -> None:
        self.wire.update(session.id, text_chunk(self.options.stale_chunk))
        session.settled.set()

    def close(self, params: Json) -> Json:
        self.cancel(params["sessionId"])
        session = self.sessions.get(params["sessionId"])
        self.sessions.close(session, unlock=not self.options.keep_locks)
        return {}

    def list_sessions(self, params: Json) -> Json:
        found = [each for each in self.sessions.all() if params.get("cwd") in (None, each.cwd)]
        return {"sessions": [{"sessionId": each.id, "cwd": each.cwd} for each in found]}

    def set_up(self, session: ScriptedSession, params: Json) -> Json:
        session.setup = params
        has_cost = session.cost > 0
        if self.options.forget_cost:
            session.cost = 0.0
        if has_cost and not self.options.hide_cost:
            self.wire.update(session.id, cost_update(session.cost))
        session.options = {name: each[0] for name, each in self.choices.items()} | session.options
        settings: Json = {"configOptions": self.config_options(session)} if self.choices else {}
        if modes := self.options.modes:
            session.mode = session.mode or modes[0]
            available = [{"id": mode, "name": mode} for mode in modes]
            settings["modes"] = {"currentModeId": session.mode, "availableModes": available}
        return settings

    def config_options(self, session: ScriptedSession) -> list[Json]:
        return [
            {
                "id": name,
                "name": name,
                "type": "select",
                "currentValue": session.options[name],
                "options": [{"value": value, "name": value} for value in values],
                **({"category": name} if name in ("model", "mode", "thought_level") else {}),
            }
            for name, values in self.choices.items()
        ]

    def set_mode(self, params: Json) -> Json:
        _require_one_of(self.options.modes, params["modeId"], "mode")
        self.sessions.get(params["sessionId"]).mode = params["modeId"]
        return {}

    def set_config_option(self, params: Json) -> Json:
        session = self.sessions.get(params["sessionId"])
        name, value = params["configId"], params["value"]
        _require_one_of(list(self.choices), name, "config option")
        _require_one_of(self.choices[name], value, name)
        session.options[name] = value
        if name == "mode":
            session.mode = value
        return {"configOptions": self.config_options(session)}

    def cancel(self, session_id: str) -> None:
        for turn in list(self.turns.values()):
            if turn.session.id == session_id:
                turn.cancelled.set()

    def run_turn(self, request_id: object, turn: ScriptedTurn) -> None:
        turn.session.settled.wait()
        about = {"cwd": turn.session.cwd, "prompt": turn.prompt}
        turn.record("turn_start", **about)
        outcome = _outcome(partial(self.play_turn, turn))
        if self.options.free or self.options.demo:
            turn.update(cost_update(turn.session.cost))
        reply = "".join(turn.said)
        self.sessions.record_turn(turn.session, turn.prompt, reply)
        turn.record("turn_end", **about, reply=reply, **outcome)
        del self.turns[request_id]
        self.wire.send({"id": request_id, **outcome})
        turn.on_cancel = "ignore"  # Late steps belong to no turn, so nothing cancels them.
        for delay, steps in turn.late:
            _in_background(delay, partial(_play_late, turn, steps))

    def play_turn(self, turn: ScriptedTurn) -> Json:
        try:
            if script := find_script(turn.prompt, self.options.rules, self.counts):
                turn.script, turn.preamble = script.steps, turn.prompt[: script.start]
                play(turn, script.steps)
            elif self.options.demo:
                play_demo(turn)
            else:
                turn.say(turn.prompt)
            turn.pause(0)
        except EndTurn as end:
            return {"stopReason": str(end), **turn.result}
        return {"stopReason": "end_turn", **turn.result}


def _play_late(turn: ScriptedTurn, steps: Steps) -> None:
    with contextlib.suppress(EndTurn):
        play(turn, steps)


def _require_one_of(known: list[str], value: object, what: str) -> None:
    if value not in known:
        raise ErrorResponse(INVALID_PARAMS, f"Unknown {what} {value!r}; known: {', '.join(known)}")


def _outcome(handle: Callable[[], Json]) -> Json:
    try:
        return {"result": handle()}
    except Exception as error:  # A faulty script must fail its test, not hang it.
        return {"error": _error_body(error)}


def _error_body(error: Exception) -> Json:
    if isinstance(error, ErrorResponse):
        return error.body
    return ErrorResponse(INTERNAL_ERROR, f"{type(error).__name__}: {error}").body


def _in_background(delay: float, work: Callable[[], None]) -> None:
    timer = threading.Timer(delay, work)
    timer.daemon = True
    timer.start()


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if options.stubborn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    wire = StdioConnection(AgentLog(options.log))
    agent = ScriptedAgent(options, wire)
    wire.log.record("start", parent=os.getppid(), cwd=os.getcwd(), argv=sys.argv[1:])
    if options.banner:
        wire.write_line(BANNER)
    for frame in wire.incoming():
        agent.receive(frame)
    while options.stubborn:
        time.sleep(3600)
    kill_commands()
    wire.log.record("exit", code=0)
    os._exit(0)  # A turn may hold stdout's lock, which would abort a normal shutdown.


if __name__ == "__main__":
    main()
