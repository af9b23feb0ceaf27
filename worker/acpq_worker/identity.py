"""A worker's id. It is the same after a restart, so that jobs meant for the worker find it."""

import fcntl
import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from acpq.home import Home
from acpq.local import LockFile, try_lock


@contextmanager
def worker_id(home: Home) -> Iterator[str]:
    """The host's id and the lowest number that no live worker on it has."""
    for number in itertools.count(1):
        with LockFile(home.directory("workers") / f"{number}.lock").opened() as lock:
            if try_lock(lock, fcntl.LOCK_EX):
                yield f"{home.host_id}-{number}"
                return
