"""Claims. All who act on a job's attempt compete by compare-and-set on its claim's subject."""

import anyio

from acpq.bus.layout import CLAIMS
from acpq.bus.records.leases import read_lease
from acpq.bus.store import Store, StoredValue
from acpq.wire.jobs import ActiveClaim, Claim, JobResult, run_of
from acpq.wire.leases import WorkerLease
from acpq.wire.outcomes import Failure


async def read_claim(store: Store, job: str) -> StoredValue[Claim] | None:
    return await store.read(CLAIMS, job, Claim)


async def write_claim(store: Store, job: str, claim: Claim, expected: int) -> int | None:
    return await store.write(CLAIMS, job, claim, run_of(job), expected)


async def renewing_lease(store: Store, held: ActiveClaim) -> StoredValue[WorkerLease] | None:
    """The worker's lease, if that renews the claim. The claim then lasts until it is revoked."""
    found = await read_lease(store, held.worker) if held.is_listed else None
    if found is None or found.value.is_revoked:
        return None
    return found if any(job.holder == held.holder for job in found.value.jobs) else None


async def is_held(store: Store, held: ActiveClaim, written: float) -> bool:
    """Whether the claim has yet to expire. This is for showing, not for taking a job over."""
    lease = await renewing_lease(store, held)
    return max(written, lease.time if lease else 0) + held.takeover > await store.now()


async def seconds_to_takeover(store: Store, held: ActiveClaim, written: float) -> float:
    """For a claim with no `renewing_lease`. At 0 or less, the caller may replace the claim."""
    seconds = written + held.takeover - await store.now()
    if not held.is_listed:  # Otherwise whoever revoked the lease has allowed for that.
        await allow_for_clock_jump(seconds, held.takeover)
    return seconds


async def allow_for_clock_jump(seconds_left: float, takeover: float) -> None:
    """If the expiry is long past, the clock may have jumped, as when a laptop wakes.

    Give a holder that also slept the time for one renewal, which then wins the compare-and-set.
    """
    if seconds_left < -(one_renewal := takeover / 4):
        await anyio.sleep(one_renewal)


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
