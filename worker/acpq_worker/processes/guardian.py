"""The process that starts one child, and stays until nothing is left of the child's tree."""

import marshal
import os
import select
import signal
import socket
import subprocess
import time
from contextlib import suppress
from math import inf

import psutil

from acpq_worker.processes import tree
from acpq_worker.processes.wire import LENGTH, REPORT, GuardianOrder, GuardianReport

_END_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_RECHECK = 0.02


def report(worker: socket.socket, kind: GuardianReport, value: int = 0) -> None:
    with suppress(OSError):  # A dead worker is noticed by reading.
        worker.sendall(REPORT.pack(kind, value))


def guard(worker: socket.socket, stdio: list[int], deadline_pipe: int, grace: float) -> bool:
    """Run the child that the worker asks for. True if its whole tree has ended.

    The zygote holds the other end of `leash`, and writes to it when the deadline passes.
    """
    os.setsid()
    adopts = tree.adopt_orphans()
    signals, _ = tree.signal_pipe(signal.SIGCHLD, *_END_SIGNALS)
    report(worker, GuardianReport.FORKED)
    child = _start(worker, stdio)
    for descriptor in stdio:
        os.close(descriptor)
    if child and not _Watch(child.pid, worker, grace, adopts).run(deadline_pipe, signals):
        return False
    report(worker, GuardianReport.GONE)
    return True


def _read(worker: socket.socket, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (chunk := worker.recv(size - len(data))):
            raise EOFError
        data += chunk
    return data


def _start(worker: socket.socket, stdio: list[int]) -> subprocess.Popen[bytes] | None:
    try:
        (size,) = LENGTH.unpack(_read(worker, LENGTH.size))
        argv, cwd, env = marshal.loads(_read(worker, size))
    except (EOFError, OSError):
        return None
    failure = GuardianReport.NO_DIRECTORY
    try:
        os.chdir(cwd)
        failure = GuardianReport.NO_EXECUTABLE
        stdin, stdout, stderr = stdio
        child = subprocess.Popen(
            argv, env=env, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
        )
    except OSError as error:
        report(worker, failure, error.errno or 0)
        return None
    report(worker, GuardianReport.STARTED, child.pid)
    os.chdir("/")
    return child


class _Watch:
    """Sleeps until there is a reason to end the tree, then escalates until it is gone."""

    def __init__(self, pid: int, worker: socket.socket, grace: float, adopts: bool) -> None:
        self._pid = pid
        self._worker = worker
        self._grace = grace
        self._adopts = adopts
        self._exited = False
        self._ending = False
        self._term_at = inf
        self._kill_at = inf
        self._seen: set[psutil.Process] = set()

    def run(self, deadline_pipe: int, signals: int) -> bool:
        poll = select.poll()
        for descriptor in (self._worker.fileno(), deadline_pipe, signals):
            poll.register(descriptor, select.POLLIN)
        while self._reap():
            now = time.monotonic()
            if now > self._kill_at + max(self._grace, 1):
                return False  # Stuck in the kernel, or another user's.
            self._escalate(now)
            for descriptor, _ in poll.poll(self._poll_timeout(now)):
                try:
                    data = os.read(descriptor, 256)
                except OSError:
                    data = b""
                if not data:  # The worker or the zygote is dead.
                    poll.unregister(descriptor)
                    self._stop()
                elif descriptor == deadline_pipe:
                    self._expire()
                elif descriptor == signals:
                    if any(number in data for number in _END_SIGNALS):
                        self._stop()
                elif GuardianOrder.KILL in data:
                    self._end(term_in=inf, kill_in=0)
                else:
                    self._stop()
        return True

    def _stop(self) -> None:
        # The first pause lets the child act on the end of its stdin. The second half of the
        # grace is kept for SIGKILL to take effect on a loaded machine.
        self._end(term_in=min(0.25, self._grace / 10), kill_in=self._grace / 2)

    def _expire(self) -> None:
        self._reap()  # A child that has already exited did not expire.
        if not self._ending:
            report(self._worker, GuardianReport.EXPIRED)
            self._end(term_in=0, kill_in=self._grace / 2)

    def _end(self, term_in: float, kill_in: float) -> None:
        now = time.monotonic()
        if not self._ending or self._term_at < inf:  # One SIGTERM: a second often means "abort".
            self._term_at = min(self._term_at, now + term_in)
        self._kill_at = min(self._kill_at, now + kill_in)
        self._ending = True
        if not self._adopts:
            self._descendants()  # Record them while they can be found through their parents.

    def _escalate(self, now: float) -> None:
        if now >= self._kill_at:
            members = self._descendants()
            if not self._exited:  # Until it is reaped, the group's id cannot be reused.
                with suppress(OSError):
                    os.killpg(self._pid, signal.SIGKILL)
            tree.send_signal(members, signal.SIGKILL)
        elif now >= self._term_at:
            self._term_at = inf
            members = self._descendants()
            tree.send_signal(members, signal.SIGTERM)
            tree.send_signal(members, signal.SIGCONT)

    def _poll_timeout(self, now: float) -> float | None:
        """Milliseconds until the next signal or check is due."""
        if not self._ending:
            return None
        if now >= self._kill_at or not self._adopts:
            return _RECHECK * 1000
        return max(0, min(self._term_at, self._kill_at) - time.monotonic()) * 1000

    def _reap(self) -> bool:
        """Reap the processes that have exited. True if any descendant is left."""
        try:
            while (waited := os.waitpid(-1, os.WNOHANG))[0]:
                if waited[0] == self._pid and not self._exited:
                    self._exited = True
                    report(
                        self._worker, GuardianReport.EXITED, os.waitstatus_to_exitcode(waited[1])
                    )
                    if not self._ending or self._term_at < inf:
                        self._end(term_in=0, kill_in=min(1, self._grace / 2))
        except ChildProcessError:
            # A subreaper without children has no descendants, so the usual exit needs no search.
            return not self._adopts and bool(self._descendants())
        return True

    def _descendants(self) -> list[psutil.Process]:
        if self._adopts:
            return psutil.Process().children(recursive=True)
        # Orphans go to init here. Those that also left the session unseen cannot be found.
        self._seen = tree.with_descendants([*self._seen, *tree.in_session(self._pid)])
        return [process for process in self._seen if tree.is_alive(process)]
