"""One flow host, as the worker sees it: requests in, responses and log lines out."""

import codecs
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import anyio
import anyio.to_thread
import msgspec
from anyio.streams.buffered import BufferedByteReceiveStream

from acpq.util.limits import FRAME_BYTES
from acpq.wire.outcomes import Failure
from acpq_worker.hosts.protocol import (
    END_OF_LOG,
    WHERE_SIGNAL,
    FetchBlob,
    FunctionRaised,
    FunctionReturned,
    HostRequest,
    HostResponse,
    NodeHostRequest,
    WorktreeRequest,
)
from acpq_worker.jobs.attempt import Attempt, LostError, StepError, describe_exit
from acpq_worker.processes import Child
from acpq_worker.sandbox.confinement import Confinement, program_pid

_WHERE_SECONDS = 1.0
# Users' code may leak, so a host does not serve for ever.
_MOST_REQUESTS = 20_000
# Only a host's start marks its bundle as in use, and one that is unmarked for a week is removed.
_LONGEST_LIFE_SECONDS = 86400.0

_DECODER: msgspec.json.Decoder[HostResponse] = msgspec.json.Decoder(HostResponse)


class FlowHostKey(NamedTuple):
    """Steps can share a host only if all of this is the same."""

    digest: str
    entry: str
    variable: str
    cwd: str
    environment: str | None
    confinement: Confinement | None = None
    owner: str | None = None  # of the runs that its code starts


class FlowHost:
    start_failure = "Python could not start the flow's host; check that acpq is installed for it"

    def __init__(self, key: FlowHostKey, child: Child) -> None:
        self.key = key
        self.child = child
        self.idle_since = 0.0
        self._requests = 0
        self._started = time.time()
        self._lines = BufferedByteReceiveStream(child.stdout)
        self._attempt: Attempt | None = None
        self._unclaimed_log = ""
        self._log_ended = anyio.Event()

    @property
    def is_spent(self) -> bool:
        """Whether the host has exited, or is too old or too much used for another request."""
        return (
            self.child.returncode is not None
            or self._requests >= _MOST_REQUESTS
            or time.time() > self._started + _LONGEST_LIFE_SECONDS
        )

    async def read_log(self) -> None:
        decoder, held = codecs.getincrementaldecoder("utf-8")("replace"), b""
        with suppress(anyio.ClosedResourceError):
            async for chunk in self.child.stderr:
                text, ended, held = (held + chunk).partition(END_OF_LOG)
                if not ended and (cut := text.find(0, -len(END_OF_LOG))) >= 0:
                    text, held = text[:cut], text[cut:]  # It may be the start of the mark.
                if text and self._attempt:
                    await self._attempt.log(decoder.decode(text))
                elif text:
                    self._unclaimed_log = (self._unclaimed_log + decoder.decode(text))[-4000:]
                if ended:
                    self._log_ended.set()
        self._log_ended.set()

    async def wait_until_ready(self) -> None:
        try:
            await self._lines.receive_until(b"\n", FRAME_BYTES)
        except anyio.IncompleteRead:
            with anyio.move_on_after(1):
                await self._log_ended.wait()
            if self.child.expired:
                raise LostError("the worker's lease ran out") from None
            failure = Failure("host", self.start_failure, self._unclaimed_log or None)
            raise StepError(failure) from None

    async def call(
        self,
        request: HostRequest | NodeHostRequest,
        attempt: Attempt,
        answer: Callable[[FetchBlob | WorktreeRequest], Awaitable[bytes]],
    ) -> FunctionReturned | FunctionRaised:
        self._attempt, self._log_ended = attempt, anyio.Event()
        self._requests += 1
        try:
            await self.child.send(msgspec.json.encode(request) + b"\n")
            while isinstance(response := await self._receive(), FetchBlob | WorktreeRequest):
                await self.child.send(await answer(response) + b"\n")
            await self._log_ended.wait()
        except (anyio.BrokenResourceError, anyio.IncompleteRead):
            ending = describe_exit(await self.child.wait())
            if self.child.expired:
                raise LostError("the worker's lease ran out") from None
            with anyio.move_on_after(1):
                await self._log_ended.wait()
            message = f"the flow's process {ending} during the step; look for a crash or an exit"
            raise StepError(
                Failure("callback", message, attempt.log_text[-4000:] or None)
            ) from None
        finally:
            self._attempt = None
        return response

    async def current_stack(self) -> str | None:
        """The stack of a function that is still running. The host cannot be used afterwards."""
        with (
            anyio.move_on_after(_WHERE_SECONDS, shield=True),
            suppress(OSError, anyio.IncompleteRead, anyio.ClosedResourceError, msgspec.DecodeError),
        ):
            if self.child.returncode is None:
                os.kill(program_pid(self.child.pid, self.key.confinement), WHERE_SIGNAL)
                if isinstance(response := await self._receive(), FunctionRaised):
                    return response.failure.detail
        return None

    async def _receive(self) -> HostResponse:
        return _DECODER.decode(await self._lines.receive_until(b"\n", FRAME_BYTES))
