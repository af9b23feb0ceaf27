"""Claims: the one subject on which all who touch an attempt compete."""

import anyio

from acpq.bus.layout import CLAIMS
from acpq.bus.store import Store, StoredValue
from acpq.wire.jobs import ActiveClaim, Claim, JobResult, run_of
from acpq.wire.outcomes import Failure


async def read_claim(store: Store, job: str) -> StoredValue[Claim] | None:
    return await store.read(CLAIMS, job, Claim)


async def write_claim(store: Store, job: str, claim: Claim, expected: int) -> int | None:
    return await store.write(CLAIMS, job, claim, run_of(job), expected)


async def seconds_to_takeover(store: Store, held: ActiveClaim, renewed: float) -> float:
    """Once this is 0 or less, replace the claim by compare-and-set."""
    seconds, one_renewal = renewed + held.takeover - await store.now(), held.takeover / 4
    if seconds < -one_renewal:
        # So long overdue, the clock may have jumped, as when a laptop wakes. A holder that
        # slept through it too is alive, and its next renewal wins the compare-and-set.
        await anyio.sleep(one_renewal)
    return seconds


def lost_result(job: str, branch: str, held: ActiveClaim) -> JobResult:
    failure = Failure("lost", f"the worker {held.worker} stopped renewing its lease")
    return JobResult(
        job,
        branch,
        "lost",
        failure=failure,
        worker=held.worker,
        started=held.since,
        passed=held.passed,
    )
