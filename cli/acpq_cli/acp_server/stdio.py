"""The pipes to and from the editor, kept private so that other code cannot disturb them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio
import anyio.lowlevel
from anyio.abc import ByteReceiveStream

from acpq.util.limits import FRAME_BYTES, MIB

_READ_BYTES = 1 << 16
_BACKLOG_BYTES = 4 * MIB


@contextmanager
def own_pipes() -> Iterator[tuple[int, int]]:
    """Private copies of stdin and stdout. A stray `print` then goes to stderr."""
    incoming, outgoing = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    blocking = {each: os.get_blocking(each) for each in (incoming, outgoing)}
    try:
        for descriptor in blocking:
            os.set_blocking(descriptor, False)
        yield incoming, outgoing
    finally:
        for descriptor, was in blocking.items():
            os.set_blocking(descriptor, was)


class FrameReader(ByteReceiveStream):
    """Reads whole lines. An oversized line is dropped, so that the next can still be read."""

    def __init__(self, descriptor: int, on_oversized: Callable[[], None]) -> None:
        self._descriptor = descriptor
        self._on_oversized = on_oversized
        self._unfinished = bytearray()
        self._is_dropping = False

    async def receive(self, max_bytes: int = _READ_BYTES) -> bytes:
        while True:
            if not (chunk := await self._read()):
                if not self._unfinished:
                    raise anyio.EndOfStream
                chunk = b"\n"
            head, newline, rest = chunk.partition(b"\n")
            if not self._is_dropping and len(self._unfinished) + len(head) > FRAME_BYTES:
                self._is_dropping = True
                self._unfinished.clear()
                self._on_oversized()
            if not self._is_dropping:
                self._unfinished += head
            if newline:
                end = rest.rfind(b"\n") + 1
                lines = b"".join((self._unfinished, newline, rest[:end]))
                self._unfinished, self._is_dropping = bytearray(rest[end:]), False
                return lines

    async def aclose(self) -> None:
        self._unfinished.clear()

    async def _read(self) -> bytes:
        while True:
            await anyio.lowlevel.checkpoint()
            try:
                return os.read(self._descriptor, _READ_BYTES)
            except BlockingIOError:
                await anyio.wait_readable(self._descriptor)
            except OSError:
                return b""


class FrameWriter:
    """Writes frames in order. `put` buffers them and never waits."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._unwritten = bytearray()
        self._is_behind = anyio.Event()
        self._has_written = anyio.Event()

    def put(self, frame: bytes) -> None:
        is_idle = not self._unwritten
        self._unwritten += frame
        if is_idle:
            self._write()
        if self._unwritten:
            self._is_behind.set()

    async def send(self, frame: bytes) -> None:
        self.put(frame)

    async def keep_up(self, backlog: int = _BACKLOG_BYTES) -> None:
        """Wait for a slow editor."""
        while len(self._unwritten) > backlog:
            await self._has_written.wait()

    async def write_forever(self) -> None:
        while True:
            await self._is_behind.wait()
            while self._unwritten:
                await anyio.wait_writable(self._descriptor)
                self._write()
                self._has_written.set()
                self._has_written = anyio.Event()
            self._is_behind = anyio.Event()

    def _write(self) -> None:
        try:
            del self._unwritten[: os.write(self._descriptor, self._unwritten)]
        except BlockingIOError:
            pass
        except OSError:  # The reader detects that the editor is gone.
            self._unwritten.clear()
