"""Waiting for facts."""

import inspect
import time
from contextlib import suppress

import anyio
import psutil

PATIENCE_SECONDS = 60


def wait_until(fact, what="the fact", seconds=PATIENCE_SECONDS):
    """Return the first truthy value of `fact()`."""
    deadline = time.monotonic() + seconds
    while not (value := fact()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


async def eventually(fact, what="the fact", seconds=PATIENCE_SECONDS):
    """`wait_until` for a test with an open client, which must go on answering the broker."""
    deadline = time.monotonic() + seconds
    while not (value := await found if inspect.isawaitable(found := fact()) else found):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        await anyio.sleep(0.05)
    return value


def is_frozen(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def processes_of(home):
    """Every live process that descends from a command run with this ACPQ_HOME."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("ACPQ_HOME") == str(home) and is_alive(process.pid):
                found.append(process)
    return found


def assert_no_process_left(home):
    try:
        wait_until(lambda: not processes_of(home), seconds=20)
    except AssertionError:
        left = []
        for process in processes_of(home):
            with suppress(psutil.Error):
                left.append(process.cmdline())
                process.kill()
        raise AssertionError(f"processes were left behind: {left}") from None
