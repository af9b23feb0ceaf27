"""The pipe and the lock file through which the node and its supervisor communicate."""

import os
import select
from contextlib import suppress
from functools import cache
from typing import Literal

from acpq.cluster.local import POLL_SECONDS, Endpoint, LocalClusterFiles, write_state
from acpq.config.home import Home
from acpq.errors import AcpqError

# The numbers of two inherited descriptors: a pipe from the supervisor, and the node's lock file.
VARIABLE = "ACPQ_LIFELINE"

Activity = Literal["busy", "scheduled", "idle"]


def endpoint() -> Endpoint:
    """Where the broker is. Blocks until it listens."""
    files = LocalClusterFiles(Home.current())
    pipe = supervisor_gone()
    # A node that is being stopped still needs the broker, which outlives it.
    while files.supervisor.state() not in ("listening", "stopping"):
        if select.select([pipe], [], [], POLL_SECONDS)[0]:
            raise AcpqError("the local cluster's supervisor is gone; run `acpq up`")
    if record := files.read_record():
        return record.endpoint
    raise AcpqError(f"{files.record} is missing or damaged; run `acpq down` and retry")


def supervisor_gone() -> int:
    """A descriptor that becomes readable, and stays so, when the supervisor is gone."""
    return _inherited()[0]


def report(state: Activity) -> None:
    """Tell the supervisor what it may do with the cluster. This is one small, non-blocking write.

    "busy": jobs are running or queued. A node counts as busy until it reports. "scheduled": only
    loops or timers are pending, so the cluster may be restarted for an upgrade. "idle": the cluster
    may also be stopped.
    """
    with suppress(OSError):
        write_state(_inherited()[1], state)


def report_recovery() -> None:
    with suppress(OSError):
        LocalClusterFiles(Home.current()).node_failure.unlink()


@cache
def _inherited() -> tuple[int, int]:
    if VARIABLE not in os.environ:
        raise AcpqError("the node runs only under the local cluster's supervisor; run `acpq up`")
    pipe, lock = map(int, os.environ.pop(VARIABLE).split(","))
    # An agent that held the lock would make a dead node look alive.
    os.set_inheritable(pipe, False)
    os.set_inheritable(lock, False)
    return pipe, lock
