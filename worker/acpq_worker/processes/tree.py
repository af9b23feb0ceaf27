"""Adopting, finding and signalling descendants."""

import ctypes
import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
# Looked up once in the zygote, so that guardians share the pages.
_prctl = getattr(ctypes.CDLL(None), "prctl", None) if sys.platform == "linux" else None


def adopt_orphans() -> bool:
    """Become the parent of every descendant that loses its own. False where that is impossible."""
    if _prctl is None:
        return False
    arguments = map(ctypes.c_ulong, (1, 0, 0, 0))
    return bool(_prctl(_PR_SET_CHILD_SUBREAPER, *arguments) == 0)


def signal_pipe(*signals: signal.Signals) -> tuple[int, int]:
    """A pipe that receives the number of each of these signals as one byte."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in signals:
        signal.signal(number, lambda *_: None)
    return reader, writer


def send_signal(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    """Signal those that are still there. psutil spares a pid that has been reused."""
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def with_descendants(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for process in processes:
        if process not in found:
            with suppress(psutil.Error):
                found.update([process, *process.children(recursive=True)])
    return found


def in_session(session: int) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid and os.getsid(pid) == session:
                found.append(psutil.Process(pid))
    return found


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
