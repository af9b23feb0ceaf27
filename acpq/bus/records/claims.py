"""Claims. All who act on a job's attempt compete by compare-and-set on its claim's subject."""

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
    """Seconds until the claim expires. At 0 or less, the caller may replace the claim."""
    seconds, one_renewal = renewed + held.takeover - await store.now(), held.takeover / 4
    if seconds < -one_renewal:
        # The clock may have jumped, as when a laptop wakes. Give a holder that also slept time for
        # one renewal, which then wins the compare-and-set.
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
        inline_steps=held.inline_steps,
    )
