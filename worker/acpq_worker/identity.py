"""A worker's id. No two workers have the same, though a restart keeps its address."""

import fcntl
import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from acpq.cluster.local import LockFile, try_lock
from acpq.config.home import Home
from acpq.util.ids import new_id


@contextmanager
def worker_id(home: Home) -> Iterator[str]:
    """The host's id, the lowest number that no live worker on the host has, and a random part."""
    for number in itertools.count(1):
        with LockFile(home.directory("workers") / f"{number}.lock").opened() as lock:
            if try_lock(lock, fcntl.LOCK_EX):
                yield f"{home.host_id}-{number}-{new_id()[:8]}"
                return
