"""The agent side of ACP. Slow imports and the cluster connection wait for the first session."""

import os
import signal
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Protocol

import anyio
import anyio.lowlevel
import msgspec
from anyio.abc import TaskGroup

from acpq.acp import PROTOCOL_VERSION
from acpq.acp.content import check_blocks
from acpq.acp.frames import Json, as_object
from acpq.acp.peer import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    NOT_FOUND,
    PARSE_ERROR,
    Peer,
    RpcError,
    parse_frame,
)
from acpq.util.limits import FRAME_BYTES, MIB
from acpq.util.text import inert
from acpq.version import __version__
from acpq_cli.acp_server.chat import Editor
from acpq_cli.acp_server.session_tasks import EditorSession, as_rpc_error
from acpq_cli.acp_server.stdio import FrameReader, FrameWriter, own_pipes

# For requests that came just before the end of stdin, as they do from a shell's pipe.
_LAST_ANSWERS_SECONDS = 2.0


class SessionProvider(Protocol):
    """Creates and finds sessions: either acpq's own console, or a proxy for one agent."""

    async def new(self, cwd: Path, params: Json) -> tuple[EditorSession, Json]: ...
    async def load(
        self, session_id: str, cwd: Path, params: Json
    ) -> tuple[EditorSession, Json]: ...
    async def list(self, cwd: Path | None) -> list[Json]: ...


Opener = Callable[[Editor], SessionProvider]


async def serve(opener: Opener, capabilities: Json, *, is_verbose: bool) -> None:
    """Serve ACP on stdin and stdout until the editor disconnects."""
    with own_pipes() as (incoming, outgoing):
        writer = FrameWriter(outgoing)
        async with anyio.create_task_group() as tasks:
            server = AcpServer(opener, capabilities, writer, tasks, is_verbose)
            tasks.start_soon(writer.write_forever)
            tasks.start_soon(_leave_on_signal, tasks.cancel_scope)
            async with anyio.create_task_group() as requests:
                await server.editor.peer.read(FrameReader(incoming, server.on_oversized), requests)
                requests.cancel_scope.deadline = anyio.current_time() + _LAST_ANSWERS_SECONDS
            with anyio.move_on_after(_LAST_ANSWERS_SECONDS):
                await writer.keep_up(0)
            tasks.cancel_scope.cancel()


async def _leave_on_signal(scope: anyio.CancelScope) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGHUP) as signals:
        await anext(signals)
        scope.cancel()


class AcpServer:
    def __init__(
        self,
        opener: Opener,
        capabilities: Json,
        writer: FrameWriter,
        tasks: TaskGroup,
        is_verbose: bool,
    ) -> None:
        self.editor = Editor(Peer(writer.send, self), writer, tasks, is_verbose, {})
        self._opener = opener
        self._capabilities = capabilities
        self._sessions: dict[str, EditorSession] = {}

    @cached_property
    def _provider(self) -> SessionProvider:
        return self._opener(self.editor)

    async def on_request(self, frame: Json) -> Json:
        self._log(frame["method"])
        try:
            return await self._answer(frame["method"], as_object(frame.get("params")))
        except Exception as raised:
            error = as_rpc_error(raised)
            self._log(f"{frame['method']} failed: {error.message}")
            raise error from None

    async def on_notification(self, method: str, params: Json) -> None:
        self._log(method)
        await anyio.lowlevel.checkpoint()  # A prompt that came just before must begin first.
        session = self._sessions.get(str(params.get("sessionId")))
        if method == "session/cancel" and session:
            session.cancel()

    async def on_noise(self, line: bytes) -> None:
        if parse_frame(line).keys() & {"result", "error"}:
            return  # Answering a response could go on for ever.
        try:
            msgspec.json.decode(line, type=msgspec.Raw)
        except (msgspec.DecodeError, RecursionError):
            self._refuse(PARSE_ERROR, "the line is not JSON; send one JSON-RPC message a line")
        else:
            self._refuse(INVALID_REQUEST, "the line is no JSON-RPC message; send one with a method")

    def on_oversized(self) -> None:
        limit = f"{FRAME_BYTES // MIB} MiB"
        self._refuse(INVALID_REQUEST, f"a frame is past the limit of {limit}; link large files")

    async def _answer(self, method: str, params: Json) -> Json:
        match method:
            case "initialize":
                return self._initialize(params)
            case "authenticate":
                return {}
            case "session/new":
                cwd = _directory(params)
                return self._adopt(*await self._provider.new(cwd, params))
            case "session/load":
                session_id, cwd = text_field(params, "sessionId"), _directory(params)
                if earlier := self._sessions.pop(session_id, None):
                    earlier.leave()
                return self._adopt(*await self._provider.load(session_id, cwd, params))
            case "session/list":
                within = None if params.get("cwd") is None else _absolute(params)
                return {"sessions": await self._provider.list(within)}
            case "session/prompt":
                return await self._session(params).prompt(check_blocks(params.get("prompt")))
            case "session/set_mode" | "session/set_config_option":
                return await self._session(params).configure(method, params)
        raise RpcError(METHOD_NOT_FOUND, f"acpq has no method {method[:80]!r}")

    def _initialize(self, params: Json) -> Json:
        if not isinstance(params.get("protocolVersion"), int):
            raise RpcError(
                INVALID_PARAMS, f"protocolVersion is no integer; send {PROTOCOL_VERSION}"
            )
        self.editor.capabilities = as_object(params.get("clientCapabilities"))
        sessions = {"loadSession": True, "sessionCapabilities": {"list": {}}}
        return {
            "protocolVersion": PROTOCOL_VERSION,
            "agentInfo": {"name": "acpq", "version": __version__},
            "agentCapabilities": sessions | self._capabilities,
            "authMethods": [],
        }

    def _adopt(self, session: EditorSession, response: Json) -> Json:
        async def welcome() -> None:
            session.welcome()

        self._sessions[session.chat.id] = session
        # The response is written before another task can run.
        self.editor.tasks.start_soon(welcome)
        return response

    def _session(self, params: Json) -> EditorSession:
        if session := self._sessions.get(session_id := text_field(params, "sessionId")):
            return session
        raise RpcError(NOT_FOUND, f"the session {session_id[:80]!r} is not open; load or start one")

    def _refuse(self, code: int, message: str) -> None:
        self._log(message)
        self.editor.put({"id": None, "error": RpcError(code, message).as_json()})

    def _log(self, message: str) -> None:
        if self.editor.is_verbose:
            print(f"acpq acp: {inert(message)}", file=sys.stderr, flush=True)


def text_field(params: Json, name: str) -> str:
    if not isinstance(value := params.get(name), str) or not value.strip():
        raise RpcError(INVALID_PARAMS, f"{name} is missing, blank or no string; give one")
    return value


def _absolute(params: Json) -> Path:
    if not os.path.isabs(cwd := text_field(params, "cwd")) or "\0" in cwd:
        raise RpcError(INVALID_PARAMS, f"the cwd {cwd[:200]!r} is no absolute path; give one")
    return Path(os.path.realpath(cwd))


def _directory(params: Json) -> Path:
    if not os.path.isdir(cwd := _absolute(params)):
        raise RpcError(INVALID_PARAMS, f"the cwd {cwd} is no directory; give one that exists")
    return cwd
