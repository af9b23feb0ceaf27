"""Makes sure that a job gets a result when it is cancelled or its worker is gone."""

from msgspec.structs import replace

from acpq.bus.layout import JOBS
from acpq.bus.records import heartbeats, signals
from acpq.bus.records.claims import lost_result, read_claim, seconds_to_takeover, write_claim
from acpq.bus.store import Store
from acpq.util import crashpoints
from acpq.wire.jobs import Claim, JobResult
from acpq.wire.messages import WatchJob
from acpq.wire.workers import WorkerSignal

_STOPPING_SECONDS = 1.0


async def tend(store: Store, chore: WatchJob) -> JobResult | float:
    """The job's result, or the seconds after which to look again."""
    while True:
        found = await read_claim(store, chore.job)
        claim: Claim
        if found is None:
            if chore.stop:
                claim = JobResult(chore.job, chore.branch, "cancelled")
            elif chore.call:
                await signals.announce_agent_queue(store, chore.call)
                return chore.every
            elif await _may_yet_take(store, chore):
                return chore.every
            else:
                claim = JobResult(chore.job, chore.branch, "moved")
        elif isinstance(held := found.value, JobResult):
            if held.ended is None:
                # No worker finished this job, so none may be there to acknowledge it.
                await store.remove(JOBS, f"{chore.queue}.{chore.job}")
            return held
        elif (seconds := await seconds_to_takeover(store, held, found.time)) <= 0:
            claim = lost_result(chore.job, chore.branch, held)
        elif not chore.stop:
            return seconds
        elif held.stop:
            await signals.signal_worker(store, held.worker, WorkerSignal(job=chore.job))
            return min(seconds, _STOPPING_SECONDS)
        else:
            claim = replace(held, stop=True)
        if await write_claim(store, chore.job, claim, found.sequence if found else 0):
            crashpoints.passed("coordinator.settled")


async def _may_yet_take(store: Store, chore: WatchJob) -> bool:
    report = await heartbeats.read_worker(store, chore.worker) if chore.worker else None
    return report is not None and (report.state == "serving" or chore.outwaits_drain)
