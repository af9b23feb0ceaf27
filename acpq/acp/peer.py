"""One end of a JSON-RPC connection over lines. Parameters stay plain JSON, so nothing is lost."""

import itertools
import json
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol

import anyio
import msgspec
from anyio.abc import ByteReceiveStream, TaskGroup
from anyio.streams.buffered import BufferedByteReceiveStream

from acpq.acp.frames import Json, as_object
from acpq.errors import UsageError
from acpq.util.jsontext import check_shape, may_be_too_deep
from acpq.util.limits import FRAME_BYTES, MIB
from acpq.util.text import well_formed

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
CANCELLED = -32800
AUTH_REQUIRED = -32000
NOT_FOUND = -32002

log = logging.getLogger("acpq.acp")


class RpcError(Exception):
    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data

    def as_json(self) -> Json:
        data = {} if self.data is None else {"data": self.data}
        return {"code": self.code, "message": self.message, **data}


class ClosedError(Exception):
    """The other end is gone."""


class FrameTooLargeError(Exception):
    def __init__(self) -> None:
        super().__init__(f"a frame past the limit of {FRAME_BYTES // MIB} MiB")


class PeerHandler(Protocol):
    async def on_request(self, frame: Json) -> Json:
        """Return the request's result. Each request runs in its own task."""

    async def on_notification(self, method: str, params: Json) -> None:
        """Called in order. No further frame is read until it returns."""

    async def on_noise(self, line: bytes) -> None:
        """A line that is not a JSON-RPC frame."""


class PendingRequest:
    """A request that we send. After a cancelled wait, its result can be awaited again."""

    def __init__(self, request: Json) -> None:
        self.request = request
        self.response: Json | None = None
        self.settled = anyio.Event()

    async def result(self) -> Json:
        await self.settled.wait()
        return self.outcome()

    def outcome(self) -> Json:
        if self.response is None:
            raise ClosedError
        if (error := self.response.get("error")) is not None:
            fields = as_object(error)
            code = fields.get("code")
            message = str(fields.get("message", error))
            raise RpcError(code if isinstance(code, int) else 0, message, fields.get("data"))
        return as_object(self.response.get("result"))


class Peer:
    def __init__(self, send: Callable[[bytes], Awaitable[None]], handler: PeerHandler) -> None:
        self._send = send
        self._handler = handler
        self._ids = itertools.count()
        self._calls: dict[int, PendingRequest] = {}
        self._is_closed = False

    def prepare(self, method: str, params: Json) -> PendingRequest:
        """Register a request without sending it. Pass the result to `send`."""
        number = next(self._ids)
        call = PendingRequest({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        if self._is_closed:
            call.settled.set()
        else:
            self._calls[number] = call
        return call

    async def send(self, call: PendingRequest) -> None:
        if not call.settled.is_set():
            await self._write(call.request)

    async def call(self, method: str, params: Json) -> PendingRequest:
        await self.send(call := self.prepare(method, params))
        return call

    async def request(self, method: str, params: Json) -> Json:
        return await (await self.call(method, params)).result()

    async def notify(self, method: str, params: Json) -> None:
        await self._write({"jsonrpc": "2.0", "method": method, "params": params})

    async def read(self, incoming: ByteReceiveStream, tasks: TaskGroup) -> None:
        """Handle frames until the stream ends. Requests are answered in `tasks`."""
        lines = BufferedByteReceiveStream(incoming)
        with suppress(anyio.IncompleteRead, anyio.ClosedResourceError, anyio.BrokenResourceError):
            while True:
                try:
                    line = await lines.receive_until(b"\n", FRAME_BYTES)
                except anyio.DelimiterNotFound:
                    raise FrameTooLargeError from None
                await self._handle(line, tasks)

    def close(self) -> None:
        self._is_closed = True
        for call in self._calls.values():
            call.settled.set()
        self._calls.clear()

    async def _handle(self, line: bytes, tasks: TaskGroup) -> None:
        frame = parse_frame(line)
        method, number = frame.get("method"), frame.get("id")
        if isinstance(method, str) and "id" in frame:
            tasks.start_soon(self._answer, frame)
        elif isinstance(method, str):
            await self._handler.on_notification(method, as_object(frame.get("params")))
        elif isinstance(number, int) and (call := self._calls.pop(number, None)):
            call.response = frame
            call.settled.set()
        elif line.strip():
            await self._handler.on_noise(line)

    async def _answer(self, frame: Json) -> None:
        try:
            outcome = {"result": await self._handler.on_request(frame)}
        except RpcError as error:
            outcome = {"error": error.as_json()}
        except Exception as error:
            # Silence would hang the other side.
            log.exception("could not answer %r", frame["method"])
            outcome = {"error": RpcError(INTERNAL_ERROR, f"Internal error: {error}").as_json()}
        await self._write({"jsonrpc": "2.0", "id": frame["id"], **outcome})

    async def _write(self, frame: Json) -> None:
        # A closed peer is detected by the reader or by the process's exit, not by writes.
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await self._send(msgspec.json.encode(frame) + b"\n")


def parse_frame(line: bytes) -> Json:
    """The JSON object on a line, or {} if the line is not one."""
    try:
        try:
            frame = msgspec.json.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            # JavaScript agents can split a surrogate pair, which msgspec rejects.
            lenient = json.dumps(json.loads(line.decode(errors="replace")), ensure_ascii=False)
            frame = msgspec.json.decode(well_formed(lenient))
        if may_be_too_deep(line):
            check_shape(frame, "a frame")
    except (ValueError, RecursionError, msgspec.DecodeError, UsageError):
        return {}
    return as_object(frame)
