"""A child process, as the worker sees it through its guardian."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import anyio
from anyio.abc import ByteReceiveStream

from acpq_worker.processes.pipes import PipeReader, PipeWriter
from acpq_worker.processes.wire import LENGTH, REPORT, GuardianOrder, GuardianReport

# How long past the grace to wait for a guardian, which itself gives up on what cannot be killed.
_EXTRA_WAIT = 5.0


class ChildPipes(NamedTuple):
    """The worker's descriptors for one child. The first two are copies of one socket."""

    reports: int
    orders: int
    stdin: int
    stdout: int
    stderr: int


class Child:
    """One process and all its descendants. Whoever spawned it must call `stop`."""

    def __init__(self, ends: ChildPipes, grace: float, on_stop: Callable[["Child"], None]) -> None:
        self.pid = 0
        self.returncode: int | None = None
        self.expired = False
        self._grace = grace
        self._on_stop = on_stop
        self._stdin = PipeWriter(ends.stdin)
        self._outputs = PipeReader(ends.stdout), PipeReader(ends.stderr)
        self.stdout: ByteReceiveStream = self._outputs[0]
        self.stderr: ByteReceiveStream = self._outputs[1]
        self._orders = PipeWriter(ends.orders)
        self._reports = ends.reports
        self._unread = b""
        self._received: dict[GuardianReport, int] = {}
        self._answered = asyncio.Event()
        self._exited = asyncio.Event()
        self._gone = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._reports, self._on_readable)

    async def launch(self, request: bytes) -> dict[GuardianReport, int]:
        """For the spawner: tell the guardian what to run, and return what it answered."""
        self._orders.write(LENGTH.pack(len(request)) + request)
        await self._answered.wait()
        return self._received

    async def send(self, data: bytes) -> None:
        """Write to stdin: all of `data` or, if cancelled before its turn, none of it."""
        await self._stdin.send(data)

    def close_stdin(self) -> None:
        self._stdin.close()

    async def wait(self) -> int:
        """The main process's exit code, negative for a signal."""
        await self._exited.wait()
        assert self.returncode is not None
        return self.returncode

    def begin_stop(self, gently: bool = True) -> None:
        """Ask the guardian to end the tree, without waiting."""
        self._stdin.close()
        self._orders.write(bytes([GuardianOrder.STOP if gently else GuardianOrder.KILL]))

    async def stop(self, gently: bool = True) -> None:
        """End the whole tree, and close the descriptors. Readers get what is left, then EOF."""
        self.begin_stop(gently)
        try:
            with anyio.move_on_after(self._grace + _EXTRA_WAIT, shield=True):
                await self._gone.wait()
        finally:
            self._finish()
            for output in self._outputs:
                output.close()
            self._on_stop(self)

    def _on_readable(self) -> None:
        try:
            data = os.read(self._reports, 4096)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._unread += data
        while len(self._unread) >= REPORT.size:
            kind, value = REPORT.unpack_from(self._unread)
            self._unread = self._unread[REPORT.size :]
            self._on_report(GuardianReport(kind), value)
        if not data or GuardianReport.GONE in self._received:
            self._finish()

    def _on_report(self, report: GuardianReport, value: int) -> None:
        self._received[report] = value
        if report is GuardianReport.STARTED:
            self.pid = value
            self._answered.set()
        elif report is GuardianReport.EXPIRED:
            self.expired = True
        elif report is GuardianReport.EXITED:
            self.returncode = value
            self._exited.set()

    def _finish(self) -> None:
        if self._gone.is_set():
            return
        if self.pid and GuardianReport.GONE not in self._received:
            # The guardian was killed. If the zygote was too, this is all that can be done.
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        if self.returncode is None:
            self.returncode = -int(signal.SIGKILL)
        self._loop.remove_reader(self._reports)
        os.close(self._reports)
        self._orders.abort()
        self._stdin.abort()
        for event in (self._answered, self._exited, self._gone):
            event.set()
