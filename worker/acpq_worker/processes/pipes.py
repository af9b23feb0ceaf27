"""The worker's ends of a child's descriptors, on the event loop."""

import asyncio
import os
from contextlib import suppress

import anyio
import anyio.lowlevel
from anyio.abc import ByteReceiveStream

_LARGEST_PIPE = 1 << 20


class PipeReader(ByteReceiveStream):
    """Reads only when asked, so a slow consumer holds the writer back. Owns its descriptor."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor: int | None = descriptor
        self._loop = asyncio.get_running_loop()
        self._guard = anyio.ResourceGuard("reading from")
        self._ready = asyncio.Event()
        self._rest = b""
        self._is_watched = False
        self._is_awaited = False
        self._was_emptied = False

    async def receive(self, max_bytes: int = 65536) -> bytes:
        with self._guard:
            if self._was_emptied and self._descriptor is not None:
                await self._readable(self._descriptor)  # A read now would most likely find nothing.
            else:
                await anyio.lowlevel.checkpoint()
            while self._descriptor is not None:
                try:
                    if data := os.read(self._descriptor, max_bytes):
                        self._was_emptied = len(data) < max_bytes
                        return data
                    self.close()
                except BlockingIOError:
                    await self._readable(self._descriptor)
            if not self._rest:
                raise anyio.EndOfStream
            data, self._rest = self._rest[:max_bytes], self._rest[max_bytes:]
            return data

    async def _readable(self, descriptor: int) -> None:
        self._ready.clear()
        if not self._is_watched:
            self._loop.add_reader(descriptor, self._on_readable, descriptor)
        self._is_watched = self._is_awaited = True
        try:
            await self._ready.wait()
        finally:
            self._is_awaited = False

    def _on_readable(self, descriptor: int) -> None:
        """A new watch takes several system calls, so the watch lasts until data comes unasked."""
        if self._is_awaited:
            self._ready.set()
        else:
            self._is_watched = False
            self._loop.remove_reader(descriptor)

    def close(self) -> None:
        """Close the descriptor. What the pipe still held, often a child's error, stays readable."""
        if self._descriptor is None:
            return
        with suppress(BlockingIOError):
            self._rest = os.read(self._descriptor, _LARGEST_PIPE)
        self._loop.remove_reader(self._descriptor)
        os.close(self._descriptor)
        self._descriptor = None
        self._ready.set()

    async def aclose(self) -> None:
        self.close()
        self._rest = b""
        await anyio.lowlevel.checkpoint()


class PipeWriter:
    """Writes whole frames: the loop finishes one that was begun. Owns its descriptor."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor: int | None = descriptor
        self._loop = asyncio.get_running_loop()
        self._send_lock = anyio.Lock(fast_acquire=True)
        self._backlog = bytearray()
        self._idle = asyncio.Event()
        self._idle.set()
        self._closing = False
        self._lost = False

    async def send(self, data: bytes) -> None:
        async with self._send_lock:
            await self._idle.wait()
            if self._closing:
                raise anyio.BrokenResourceError
            self.write(data)
            await self._idle.wait()
            if self._lost:
                raise anyio.BrokenResourceError

    def write(self, data: bytes) -> None:
        """Queue `data` without waiting. It is dropped if the other end is gone."""
        if not self._closing:
            self._backlog += data
            self._flush()

    def _flush(self) -> None:
        assert self._descriptor is not None
        try:
            del self._backlog[: os.write(self._descriptor, self._backlog)]
        except BlockingIOError:
            pass
        except OSError:
            self.abort()
            return
        if self._backlog:
            if self._idle.is_set():
                self._idle.clear()
                self._loop.add_writer(self._descriptor, self._flush)
        elif self._closing:
            self.abort()
        elif not self._idle.is_set():
            self._loop.remove_writer(self._descriptor)
            self._idle.set()

    def close(self) -> None:
        """Close once the frame in progress is written."""
        self._closing = True
        if not self._backlog:
            self.abort()

    def abort(self) -> None:
        if self._descriptor is None:
            return
        self._loop.remove_writer(self._descriptor)
        os.close(self._descriptor)
        self._descriptor = None
        self._closing = True
        self._lost = bool(self._backlog)
        self._backlog.clear()
        self._idle.set()
