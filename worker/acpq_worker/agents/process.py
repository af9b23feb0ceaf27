"""An agent's process, from its start to its end, and the routing of what it says."""

import json
import re
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from acpq.acp import PROTOCOL_VERSION
from acpq.acp.frames import Json, as_object, as_objects, dig
from acpq.acp.peer import (
    METHOD_NOT_FOUND,
    NOT_FOUND,
    ClosedError,
    FrameTooLargeError,
    Peer,
    RpcError,
    parse_frame,
)
from acpq.config.agents import AgentCommand, AgentSpec, drain_seconds, identify
from acpq.config.environment import SECRET_NAME
from acpq.config.secret_values import secret_values
from acpq.util.durations import format_duration
from acpq.util.text import one_line
from acpq.version import __version__
from acpq.wire.options import AuthPolicy, NamedValue
from acpq.wire.outcomes import Failure
from acpq.wire.questions import PermissionAnswer
from acpq_worker.agents.asking.pi import unwrap_tool_call
from acpq_worker.agents.failures import failure_of
from acpq_worker.agents.listeners import SessionListener
from acpq_worker.agents.permissions import refusal, tool_request_of
from acpq_worker.jobs.attempt import LostError, StepError, describe_exit
from acpq_worker.processes import Child, Spawner, SpawnError
from acpq_worker.sandbox.confinement import ConfinedSpawner, Confinement, sharing_tmp

_STDERR_CHARACTERS = 4000
_EARLY_UPDATES = 100
_SHORTEST_SECRET = 8
# How long output that was written before an exit may take to be read.
_FINAL_OUTPUT_SECONDS = 1.0


class ProcessKey(NamedTuple):
    """Turns can share a process only if all of this is the same."""

    agent: str  # Two names can have one command, and costs and ceilings go by the name.
    argv: tuple[str, ...]
    cwd: str
    environment: str
    fs: bool
    terminal: bool
    auth_policy: AuthPolicy
    confinement: Confinement | None = None
    asks: bool = False  # acpq has made the agent ask before it acts


class AgentProcess:
    spawner: ConfinedSpawner  # for its terminals too, from the moment that it runs

    def __init__(self, key: ProcessKey, launch: AgentCommand, variables: Mapping[str, str]) -> None:
        self.key = key
        self.name = launch.name
        self.spec = launch.spec
        self.variables = variables
        self.peer = Peer(self._send, self)
        self.sessions: dict[str, SessionListener] = {}  # by the agent's id for them
        self.has_opened: set[str] = set()
        self.hello: Json = {}  # its answer to `initialize`, once it is ready
        self.phase = "initialize"
        self.ready = anyio.Event()
        self.gone = anyio.Event()
        self.ending = anyio.CancelScope()
        self.users = 0  # jobs that hold it now
        self.opened = 0  # sessions, in its whole life
        self.last_used = 0.0
        self.idle_until = 0.0
        self.is_private = False  # the job that holds it does not share it
        self.is_retired = False  # it takes no new turns, and ends with its last one
        self.stderr = ""
        self._argv = key.argv
        self._child: Child | None = None
        self._cause: Failure | None = None
        self._has_exited = False
        self._early: deque[Json] = deque(maxlen=_EARLY_UPDATES)
        self._idle_stderr = ""  # what the agent wrote to stderr between turns
        self._secrets: set[str] = set()
        self.keys: set[str] = set()  # the secrets that no ordinary text could hold by chance
        self.keep_secret(NamedValue(name, value) for name, value in variables.items())

    @property
    def pid(self) -> int:
        return self._child.pid if self._child else 0

    @property
    def drain(self) -> float:
        return drain_seconds(self.spec, dig(self.hello, "agentInfo", "version"))

    def offers(self, *capability: str) -> bool:
        # ACP announces some capabilities with an empty object.
        return dig(self.hello, "agentCapabilities", *capability) not in (None, False)

    def follow(self, spec: AgentSpec) -> None:
        """Use this agent spec, unless the agent's own name identifies another."""
        self.spec = identify(spec, dig(self.hello, "agentInfo", "name"))

    def adopt(self, session: SessionListener) -> list[Json]:
        """Start passing messages to a session. Returns the updates that arrived before its id."""
        self.sessions[session.agent_id] = session
        self.has_opened.add(session.agent_id)
        self.opened += 1
        early = [update for update in self._early if update.get("sessionId") == session.agent_id]
        for update in early:
            self._early.remove(update)
        return early

    async def run(self, spawner: Spawner, timeout: float) -> None:
        """Run the process until it exits, or until `ending` is cancelled."""
        try:
            async with sharing_tmp(spawner, self.key.confinement) as self.spawner:
                await self._live(timeout)
                older = self.spec.older_flag
                if older and older[0] in self._argv and self._has_exited and not self.hello:
                    self._argv = tuple(older[1] if w == older[0] else w for w in self._argv)
                    self.peer, self.ending = Peer(self._send, self), anyio.CancelScope()
                    await self._live(timeout)
        except SpawnError as error:
            advice = "install it, or name another agent with -a or --agent"
            cause = str(error).partition(";")[0]
            self._cause = Failure(
                "spawn", f"the agent {self.name} did not start: {cause}; {advice}"
            )
        finally:
            self.is_retired = True
            self.peer.close()
            self.ready.set()
            self.gone.set()

    def error(self, when: str) -> Exception:
        """The error to raise in a turn that finds the process gone."""
        if self._child and self._child.expired:
            return LostError("the worker's lease ran out")
        if self._cause:
            return StepError(self._cause)
        if not self._has_exited or self._child is None:
            return LostError(f"the agent {self.name} was ended, as it had stopped answering")
        ending = describe_exit(self._child.returncode or 0)
        said = self.stderr_tail.rpartition("\n")[2]
        advice = f": {one_line(said)}" if said else "; it wrote nothing to stderr"
        if not self.hello and self.spec.startup_advice:
            advice += f" ({self.spec.startup_advice})"
        message = f"the agent {self.name} {ending} {when}{advice}"
        code = "agent_exit" if self.hello else "agent_startup"
        return StepError(Failure(code, message, self.stderr_tail or None))

    @property
    def stderr_tail(self) -> str:
        return self.redact(self.stderr).strip()

    def take_idle_stderr(self) -> str:
        text, self._idle_stderr = self._idle_stderr, ""
        return self.redact(text)

    def keep_secret(self, pairs: Iterable[NamedValue]) -> None:
        for pair in pairs:
            self.keys.update(secrets := [*secret_values([(pair.name, pair.value)])])
            value = pair.value.removeprefix("Bearer ")
            if SECRET_NAME.search(pair.name) and len(value) >= _SHORTEST_SECRET:
                secrets.append(value)
            for secret in secrets:
                self._secrets |= {secret, json.dumps(secret)[1:-1]}

    def redact(self, text: str) -> str:
        """Hide credentials. Agents echo keys in their errors, and errors are stored."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "[redacted]")
        return text

    def redact_json(self, value: Json) -> Json:
        text = json.dumps(value)
        return value if (clean := self.redact(text)) == text else parse_frame(clean.encode())

    def too_slow(self, method: str, timeout: float) -> Failure:
        advice = self.spec.startup_advice or "run it by hand to see why, or raise --startup-timeout"
        message = f"the agent {self.name} did not answer {method} within {format_duration(timeout)}"
        return Failure("startup_timeout", f"{message}; {advice}", self.stderr_tail or None)

    async def _live(self, timeout: float) -> None:
        child = self._child = await self.spawner.spawn(
            self._argv, cwd=self.key.cwd, env=self.variables
        )
        self._has_exited = False
        async with anyio.create_task_group() as requests:
            async with anyio.create_task_group() as readers:
                readers.start_soon(self._read_frames, child, requests)
                readers.start_soon(self._read_stderr, child)
                requests.start_soon(self._initialize, timeout)
                try:
                    with self.ending:
                        await child.wait()
                        self._has_exited = True
                finally:
                    self.is_retired = bool(self.hello) or self.is_retired
                    await child.stop()
                readers.cancel_scope.deadline = anyio.current_time() + _FINAL_OUTPUT_SECONDS
            requests.cancel_scope.cancel()

    async def _initialize(self, timeout: float) -> None:
        try:
            with anyio.fail_after(timeout or None):
                hello = await self.peer.request("initialize", self._introduction())
                if (version := hello.get("protocolVersion")) != PROTOCOL_VERSION:
                    message = f"the agent {self.name} speaks ACP {version}, and acpq speaks 1"
                    raise StepError(Failure("agent_startup", f"{message}; use another release"))
                await self._authenticate(as_objects(hello.get("authMethods")))
        except TimeoutError:
            self._cause = self.too_slow(self.phase, timeout)
        except RpcError as error:
            self._cause = failure_of(self.name, self.phase, error, self.redact)
        except StepError as error:
            self._cause = error.failure
        except ClosedError:
            return
        else:
            self.hello = hello
            self.follow(self.spec)
            self.ready.set()
            return
        self.is_retired = True
        self.ending.cancel()

    def _introduction(self) -> Json:
        capabilities: Json = {
            "fs": {"readTextFile": self.key.fs, "writeTextFile": self.key.fs},
            "terminal": self.key.terminal,
        }
        if self.spec.client_meta:
            capabilities["_meta"] = self.spec.client_meta
        return {
            "protocolVersion": PROTOCOL_VERSION,
            "clientCapabilities": capabilities,
            "clientInfo": self.spec.client_info or {"name": "acpq", "version": __version__},
        }

    async def _authenticate(self, methods: list[Json]) -> None:
        ids = [str(method.get("id")) for method in methods if method.get("type") != "terminal"]
        given = [method for method in ids if self.variables.get(f"ACPQ_AUTH_{auth_name(method)}")]
        given += [
            method
            for method, variable in self.spec.credentials.items()
            if method in ids and (variable is None or self.variables.get(variable))
        ]
        if given:
            self.phase = "authenticate"
            await self.peer.request("authenticate", {"methodId": given[0]})
        elif ids and self.key.auth_policy == "fail":
            message = (
                f"the agent {self.name} offers the logins {', '.join(ids)}, and none has a "
                f"credential; set ACPQ_AUTH_{auth_name(ids[0])}, or use --auth-policy skip"
            )
            raise StepError(Failure("auth_required", message))

    async def _read_frames(self, child: Child, requests: TaskGroup) -> None:
        try:
            await self.peer.read(child.stdout, requests)
        except FrameTooLargeError as error:
            message = f"the agent {self.name} sent {error}; have it keep large data in files"
            self._cause = Failure("frame_too_large", message)
        else:
            with anyio.move_on_after(_FINAL_OUTPUT_SECONDS):
                await child.wait()
                return
            if not self.ending.cancel_called:
                message = f"the agent {self.name} closed its stdout; run it by hand to see why"
                self._cause = Failure("agent_exit", message, self.stderr_tail or None)
        self.is_retired = True
        self.ending.cancel()

    async def _read_stderr(self, child: Child) -> None:
        with suppress(anyio.ClosedResourceError):
            async for chunk in child.stderr:
                self._diagnose(chunk.decode(errors="replace"))

    def _diagnose(self, text: str) -> None:
        self.stderr = (self.stderr + text)[-_STDERR_CHARACTERS:]
        turns = [session.turn for session in self.sessions.values() if session.turn]
        for turn in turns:
            turn.on_diagnostics(self.redact(text))
        if not turns:
            self._idle_stderr = (self._idle_stderr + text)[-_STDERR_CHARACTERS:]

    async def _send(self, frame: bytes) -> None:
        assert self._child is not None
        await self._child.send(frame)

    async def on_noise(self, line: bytes) -> None:
        self._diagnose(f"[stdout] {line[:1000].decode(errors='replace')}\n")

    async def on_notification(self, method: str, params: Json) -> None:
        if method == "session/update":
            if session := self.sessions.get(str(params.get("sessionId"))):
                await session.on_update(params)
            else:
                self._early.append(params)

    async def on_request(self, frame: Json) -> Json:
        method, params = frame["method"], as_object(frame.get("params"))
        offered = {"session": True, "fs": self.key.fs, "terminal": self.key.terminal}
        if method in self.spec.answers:
            return self.spec.answers[method]
        if method not in _METHODS or not offered[method.partition("/")[0]]:
            raise RpcError(METHOD_NOT_FOUND, "Method not found", {"method": method})
        if self.spec.asking and self.spec.asking.launch == "pi":
            unwrap_tool_call(params)
        session = self.sessions.get(str(params.get("sessionId")))
        if session and session.turn:
            return await session.turn.on_request(frame)
        if method == "session/request_permission":
            tool_request = tool_request_of(as_object(params.get("toolCall")))
            verdict = PermissionAnswer(False, "acpq, as it belongs to no turn under way")
            for each in [session] if session else self.sessions.values():
                each.on_stray_refusal(tool_request, verdict)
            return refusal(params, self.spec)
        if session and method.startswith("terminal/") and method != "terminal/create":
            return await session.terminals.handle(method, params)
        raise RpcError(NOT_FOUND, "That session has no turn under way")


_METHODS = frozenset(
    {"session/request_permission", "fs/read_text_file", "fs/write_text_file"}
    | {f"terminal/{verb}" for verb in ("create", "output", "wait_for_exit", "kill", "release")}
)


def auth_name(method: str) -> str:
    return re.sub("[^A-Z0-9]+", "_", method.upper()).strip("_")
