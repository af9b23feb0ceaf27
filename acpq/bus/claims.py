"""Claims: the one subject on which all who touch an attempt compete."""

from acpq.bus.layout import CLAIMS
from acpq.bus.store import Found, Store
from acpq.wire.jobs import Claim, Held, Result, run_of
from acpq.wire.outcomes import Failure


async def read_claim(store: Store, job: str) -> Found[Claim] | None:
    return await store.read(CLAIMS, job, Claim)


async def write_claim(store: Store, job: str, claim: Claim, expected: int) -> int | None:
    return await store.write(CLAIMS, job, claim, run_of(job), expected)


async def seconds_to_takeover(store: Store, held: Held, renewed: float) -> float:
    return renewed + held.takeover - await store.now()


def lost_result(job: str, branch: str, held: Held) -> Result:
    failure = Failure("lost", f"the worker {held.worker} stopped renewing its lease")
    return Result(job, branch, "lost", failure=failure, worker=held.worker, started=held.since)
