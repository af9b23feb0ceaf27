"""The small process that forks guardians, and tells them when the worker's deadline has passed.

Its stdin is a socket to the worker. It never sees a child's arguments or environment.
"""

import gc
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from math import inf
from typing import NamedTuple, NoReturn

import psutil

from acpq_worker.processes import tree
from acpq_worker.processes.guardian import guard, report
from acpq_worker.processes.wire import COMMAND, GuardianReport, ZygoteCommand

_LONGEST_SLEEP = 86_400.0  # select() refuses a timeout that is too large.
_KILL_ORPHANS_SECONDS = 1.0


class _Guardian(NamedTuple):
    # With this copy, the worker sees a killed guardian's EOF only once its orphans are killed.
    worker: socket.socket
    deadline_pipe: int
    asked_at: float


class _Zygote:
    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._worker = socket.socket(fileno=0)
        self._signals = tree.signal_pipe(signal.SIGCHLD)
        self._guardians: dict[int, _Guardian] = {}
        self._deadline = inf

    def run(self) -> None:
        signals = self._signals[0]
        sources = [signals, self._worker.fileno()]
        while self._worker.fileno() in sources or self._guardians:
            pause = min(max(0, self._deadline - time.monotonic()), _LONGEST_SLEEP)
            ready, _, _ = select.select(sources, [], [], None if self._deadline == inf else pause)
            if signals in ready:
                os.read(signals, 4096)
                self._reap()
            if self._worker.fileno() in ready:
                if not self._handle_command():
                    sources.remove(self._worker.fileno())
            elif time.monotonic() >= self._deadline:  # Checked last: a command may move it.
                self._expire()

    def _handle_command(self) -> bool:
        try:
            data, descriptors, _, _ = socket.recv_fds(self._worker, COMMAND.size, 4)
        except ConnectionError:
            return False
        if not data:
            return False
        command, instant = COMMAND.unpack(data)
        if command == ZygoteCommand.HOLD:
            self._deadline = instant
            return True
        if len(descriptors) == 4:  # Fewer arrive when this process has no room for them.
            self._fork(socket.socket(fileno=descriptors.pop(0)), descriptors, instant)
        for descriptor in descriptors:
            os.close(descriptor)
        with suppress(OSError):
            self._worker.send(b"\0")
        return True

    def _fork(self, worker: socket.socket, stdio: list[int], asked_at: float) -> None:
        deadline_pipe: tuple[int, ...] = ()
        try:
            deadline_pipe = os.pipe()
            pid = os.fork()
        except OSError as error:
            report(worker, GuardianReport.NO_PROCESS, error.errno or 0)
            worker.close()
            for descriptor in deadline_pipe:
                os.close(descriptor)
            return
        self._guardians[pid] = _Guardian(worker, deadline_pipe[1], asked_at)
        if pid == 0:
            self._become_guardian(worker, stdio, deadline_pipe[0])
        os.close(deadline_pipe[0])

    def _become_guardian(
        self, worker: socket.socket, stdio: list[int], deadline_pipe: int
    ) -> NoReturn:
        clean = False
        try:
            signal.set_wakeup_fd(-1)
            os.dup2(1, 0)  # /dev/null in place of the zygote's socket.
            for descriptor in self._signals:
                os.close(descriptor)
            for other in self._guardians.values():
                os.close(other.deadline_pipe)
                if other.worker is not worker:
                    other.worker.close()
            clean = guard(worker, stdio, deadline_pipe, self._grace)
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)
        finally:
            os._exit(0 if clean else 1)

    def _expire(self) -> None:
        for guardian in self._guardians.values():
            if guardian.asked_at <= self._deadline:
                with suppress(OSError):
                    os.write(guardian.deadline_pipe, b"\0")
        self._deadline = inf

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (waited := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = waited
                if pid not in self._guardians:
                    continue
                if os.WIFSTOPPED(status):  # A stopped guardian could not keep the deadline.
                    os.kill(pid, signal.SIGCONT)
                    continue
                guardian = self._guardians.pop(pid)
                if status:
                    self._kill_orphans()
                guardian.worker.close()
                os.close(guardian.deadline_pipe)

    def _kill_orphans(self) -> None:
        """Kill what a dead guardian left to this process."""
        give_up = time.monotonic() + _KILL_ORPHANS_SECONDS
        while time.monotonic() < give_up:
            orphans = [p for p in psutil.Process().children() if p.pid not in self._guardians]
            if not orphans:
                return
            tree.send_signal(tree.with_descendants(orphans), signal.SIGKILL)
            time.sleep(0.002)
            for orphan in orphans:
                os.waitpid(orphan.pid, os.WNOHANG)


def main() -> NoReturn:
    # Ignored and blocked signals survive exec, so the worker's would reach every child.
    # Python itself ignores the two exceptions, and subprocess restores them.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) in (signal.SIG_IGN, signal.default_int_handler):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.chdir("/")
    tree.adopt_orphans()
    gc.freeze()  # A collection in a guardian would otherwise copy every shared page.
    _Zygote(float(sys.argv[1])).run()
    os._exit(0)


if __name__ == "__main__":
    main()
