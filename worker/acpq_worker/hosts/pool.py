"""Keeps flow hosts warm, and starts more when steps would otherwise wait."""

import codecs
import os
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio
import anyio.to_thread
import msgspec
from anyio.abc import TaskGroup
from anyio.streams.buffered import BufferedByteReceiveStream

from acpq.bus.store import Store
from acpq.home import Home, cannot_write
from acpq.limits import FRAME_BYTES
from acpq.wire.graph import Code
from acpq.wire.outcomes import Failure
from acpq_worker.attempt import Attempt, LostError, StepError, describe_exit
from acpq_worker.hosts.protocol import (
    END_OF_LOG,
    WHERE_SIGNAL,
    Apply,
    Fetch,
    Raises,
    Request,
    Response,
    Returns,
)
from acpq_worker.processes import Child, Spawner
from acpq_worker.surroundings import Surroundings

# Starting a host takes longer than this, and most functions take less.
_PATIENCE_SECONDS = 0.02
_WHERE_SECONDS = 1.0
_IDLE_SECONDS = 120.0
_MOST_IDLE = 16
# Users' code may leak, so a host does not serve for ever.
_MOST_REQUESTS = 20_000

_DECODER: msgspec.json.Decoder[Response] = msgspec.json.Decoder(Response)


class Key(NamedTuple):
    digest: str
    entry: str
    variable: str
    cwd: str
    environment: str | None


class Host:
    def __init__(self, key: Key, child: Child) -> None:
        self.key = key
        self.child = child
        self.requests = 0
        self.idle_since = 0.0
        self._lines = BufferedByteReceiveStream(child.stdout)
        self._attempt: Attempt | None = None
        self._unclaimed_log = ""
        self._log_ended = anyio.Event()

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
            message = "Python could not start the flow's host; check that acpq is installed for it"
            raise StepError(Failure("host", message, self._unclaimed_log or None)) from None

    async def call(
        self,
        request: Request,
        attempt: Attempt,
        answer: Callable[[Fetch | Apply], Awaitable[bytes]],
    ) -> Returns | Raises:
        self._attempt, self._log_ended = attempt, anyio.Event()
        self.requests += 1
        try:
            await self.child.send(msgspec.json.encode(request) + b"\n")
            while isinstance(response := await self._receive(), Fetch | Apply):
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

    async def whereabouts(self) -> str | None:
        """The user's frames in a function that is still running. The host is of no use after."""
        with (
            anyio.move_on_after(_WHERE_SECONDS, shield=True),
            suppress(OSError, anyio.IncompleteRead, anyio.ClosedResourceError, msgspec.DecodeError),
        ):
            if self.child.returncode is None:
                os.kill(self.child.pid, WHERE_SIGNAL)
                if isinstance(response := await self._receive(), Raises):
                    return response.failure.detail
        return None

    async def _receive(self) -> Response:
        return _DECODER.decode(await self._lines.receive_until(b"\n", FRAME_BYTES))


class HostPool:
    def __init__(self, home: Home, spawner: Spawner, store: Store, tasks: TaskGroup) -> None:
        self._home = home
        self._spawner = spawner
        self._store = store
        self._objects = store.objects
        self._tasks = tasks
        self._idle: list[Host] = []
        self._busy: list[Key] = []
        self._waiting: dict[Key, deque[Callable[[], None]]] = {}
        # More hosts starting at once than there are processors only makes each one later.
        self._booting = 0
        self._most_booting = os.cpu_count() or 1

    async def call(
        self, code: Code, around: Surroundings, request: Request, attempt: Attempt
    ) -> bytes:
        key = Key(code.bundle.digest, code.entry, code.variable, around.cwd, around.name)
        host = await self._take_warm(key)
        self._busy.append(key)
        try:
            host = host or await self._start(key, code, around)
            response = await host.call(request, attempt, partial(self._answer, around, attempt))
        except BaseException:
            if host and attempt.scope.cancel_called and attempt.interruption is None:
                attempt.stuck_at = self._as_written(await host.whereabouts(), code)
            if host:
                await host.child.stop(gently=False)
            raise
        else:
            host.idle_since = anyio.current_time()
            self._idle.append(host)
        finally:
            self._busy.remove(key)
            if waiting := self._waiting.get(key):
                waiting[0]()
        if isinstance(response, Returns):
            return bytes(response.value)
        failure = response.failure
        detail = self._as_written(failure.detail, code)
        raise StepError(Failure(failure.code, failure.message, detail))

    async def _answer(self, around: Surroundings, attempt: Attempt, asked: Fetch | Apply) -> bytes:
        if isinstance(asked, Fetch):
            return await self._objects.get(asked.blob)
        from acpq_worker.trees.landing import land

        return msgspec.json.encode(await land(self._store, attempt.job.run, asked.items, around))

    def _as_written(self, frames: str | None, code: Code) -> str | None:
        return frames and frames.replace(str(self._directory(code)), code.origin)

    def retire_idle(self) -> None:
        horizon = anyio.current_time() - _IDLE_SECONDS
        for position, host in enumerate(self._idle[::-1]):
            if position >= _MOST_IDLE or host.idle_since < horizon:
                self._retire(host)

    def _retire(self, host: Host) -> None:
        self._idle.remove(host)
        self._tasks.start_soon(host.child.stop)

    async def _take_warm(self, key: Key) -> Host | None:
        """An idle host, or None when it is time to start one."""
        has_waited = False
        while True:
            for host in reversed(self._idle):
                if host.child.returncode is not None or host.requests >= _MOST_REQUESTS:
                    self._retire(host)
                elif host.key == key:
                    self._idle.remove(host)
                    return host
            if key not in self._busy or (has_waited and self._booting < self._most_booting):
                return None
            freed, waiting = anyio.Event(), self._waiting.setdefault(key, deque())
            waiting.append(freed.set)
            try:
                with anyio.move_on_after(_PATIENCE_SECONDS) as patience:
                    await freed.wait()
            finally:
                waiting.remove(freed.set)
                if not waiting:
                    del self._waiting[key]
            has_waited = patience.cancelled_caught

    async def _start(self, key: Key, code: Code, around: Surroundings) -> Host:
        self._booting += 1
        try:
            if not (directory := self._directory(code)).exists():
                await self._unpack(code, directory)
            os.utime(directory)  # Its age tells when it was last used.
            argv = [around.python, "-P", "-m", "acpq_worker.hosts.main"]
            child = await self._spawner.spawn(
                [*argv, str(directory), code.entry, code.variable],
                cwd=around.cwd,
                env=around.variables_in(around.cwd),
            )
            host = Host(key, child)
            self._tasks.start_soon(host.read_log)
            try:
                await host.wait_until_ready()
            except BaseException:
                await child.stop(gently=False)
                raise
            return host
        finally:
            self._booting -= 1

    async def _unpack(self, code: Code, directory: Path) -> None:
        from acpq.flows.bundle import unpack

        try:
            await anyio.to_thread.run_sync(unpack, await self._objects.get(code.bundle), directory)
        except OSError as error:
            raise cannot_write(directory, error) from error

    def _directory(self, code: Code) -> Path:
        return self._home.directory("bundles") / Path(code.bundle.digest).name
