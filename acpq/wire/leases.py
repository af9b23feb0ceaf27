"""A worker's lease, which keeps all its claims alive with one write."""

from acpq.wire import Wire


class LeasedJob(Wire, frozen=True):
    """Enough for a coordinator to take the job over once the job has left its queue."""

    job: str
    branch: str
    queue: str
    holder: str  # as in the job's claim


class WorkerLease(Wire, frozen=True):
    """The jobs that a worker has in hand. Writing the lease again renews their claims."""

    worker: str
    takeover: float  # the worker's lease and kill grace
    jobs: tuple[LeasedJob, ...]
    is_revoked: bool = False  # a coordinator has found the lease expired
