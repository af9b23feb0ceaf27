"""The worker's connection to one zygote. Nothing here waits for the zygote to boot."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from collections import deque

import anyio

from acpq_worker.processes.wire import COMMAND, ZygoteCommand

# Few enough that the zygote's receipts fit in the socket, even while the worker is stopped.
_IN_FLIGHT = 16


class ZygoteConnection:
    def __init__(self, grace: float) -> None:
        self._socket, far = socket.socketpair()
        with far:
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "acpq_worker.processes.zygote", str(grace)],
                    stdin=far.fileno(),
                    stdout=subprocess.DEVNULL,
                    start_new_session=True,
                )
            except OSError:
                self._socket.close()
                raise
        self._socket.setblocking(False)
        self._unsent_deadline: float | None = None
        self._unsent: deque[list[int]] = deque()
        # Kept open until their receipt: macOS discards a socket that only a message refers to.
        self._sent: deque[list[int]] = deque()
        self._used = False
        self._dead = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._socket, self._on_readable)

    @property
    def alive(self) -> bool:
        return not self._dead.is_set()

    def hold_until(self, deadline: float) -> None:
        self._unsent_deadline = deadline
        self._flush()

    def fork(self, descriptors: list[int]) -> None:
        """Pass the descriptors to a new guardian. This class always closes the worker's copies."""
        self._used = True
        self._unsent.append(descriptors)
        self._flush()

    async def close(self, timeout: float) -> None:
        try:
            if self.alive and self._used:  # Let it reap its guardians.
                self._socket.shutdown(socket.SHUT_WR)
                with anyio.move_on_after(timeout, shield=True):
                    await self._dead.wait()
        except OSError:
            pass
        finally:
            self._disconnect()

    def _flush(self) -> None:
        if not self.alive:
            return
        try:
            if self._unsent_deadline is not None:
                self._socket.send(COMMAND.pack(ZygoteCommand.HOLD, self._unsent_deadline))
                self._unsent_deadline = None
            while self._unsent and len(self._sent) < _IN_FLIGHT:
                command = COMMAND.pack(ZygoteCommand.FORK, time.monotonic())
                socket.send_fds(self._socket, [command], self._unsent[0])
                self._sent.append(self._unsent.popleft())
        except BlockingIOError:
            self._loop.add_writer(self._socket, self._resume)
        except ConnectionError:
            self._disconnect()
        except OSError:  # The kernel is out of buffers. Retry, and keep the other children.
            self._loop.call_later(0.05, self._flush)

    def _resume(self) -> None:
        self._loop.remove_writer(self._socket)
        self._flush()

    def _on_readable(self) -> None:
        try:
            receipts = self._socket.recv(_IN_FLIGHT)
        except BlockingIOError:
            return
        except OSError:
            receipts = b""
        if not receipts:
            self._disconnect()
        for _ in receipts:
            for descriptor in self._sent.popleft():
                os.close(descriptor)
        self._flush()

    def _disconnect(self) -> None:
        if not self.alive:
            return
        self._dead.set()
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        self._socket.close()
        for descriptors in (*self._sent, *self._unsent):
            for descriptor in descriptors:
                os.close(descriptor)
        self._process.kill()
        self._process.wait()
