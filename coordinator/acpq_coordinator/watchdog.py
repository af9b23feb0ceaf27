"""Makes sure that a job gets a result when it is cancelled or its worker is gone, and that a
hold ends."""

import math
import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from acpq.bus.layout import JOBS
from acpq.bus.records import heartbeats, holds, signals
from acpq.bus.records.claims import (
    lost_result,
    read_claim,
    renewing_lease,
    seconds_to_takeover,
    write_claim,
)
from acpq.bus.records.costs import close_if_lost
from acpq.bus.store import Store
from acpq.util import crashpoints
from acpq.wire.holds import Hold
from acpq.wire.jobs import ActiveClaim, Claim, JobResult
from acpq.wire.messages import ReleaseHold, WatchJob
from acpq.wire.queues import AgentQueue
from acpq.wire.workers import WorkerSignal

_STOPPING_SECONDS = 1.0
_LONGEST_HOLD_WATCH_SECONDS = 5.0


async def watch_hold(store: Store, hold: Hold, looks: int) -> ReleaseHold | float:
    """The hold's release, or the seconds after which to look again, which grow with `looks`."""
    seconds = min(0.5 + looks / 20, _LONGEST_HOLD_WATCH_SECONDS)
    if hold.until is not None:
        seconds = min(seconds, hold.until - time.time())
    return ReleaseHold(hold) if seconds <= 0 or await holds.has_changed(store, hold) else seconds


async def watch_job(
    store: Store, watch: WatchJob, announce: Callable[[AgentQueue], Awaitable[None]]
) -> JobResult | float | None:
    """The job's result, or the seconds after which to look again.

    None ends the watch: the worker's lease lists the job, and a new watch begins if that expires.
    """
    while True:
        found = await read_claim(store, watch.job)
        claim: Claim
        if found is None:
            if watch.stop:
                claim = JobResult(watch.job, watch.branch, "cancelled")
            elif watch.agent_queue:
                await announce(watch.agent_queue)
                return watch.every
            elif watch.worker is None or await _may_yet_take(store, watch):
                await signals.notify_queue(store, watch.queue)  # The first notice may be lost.
                return watch.every
            else:
                claim = JobResult(watch.job, watch.branch, "moved")
        elif isinstance(held := found.value, JobResult):
            await remove_job(store, watch)
            return await close_if_lost(store, held)
        elif (seconds := await _seconds_left(store, held, found.time)) <= 0:
            claim = lost_result(watch.job, watch.branch, held)
        elif not watch.stop:
            return None if seconds == math.inf else seconds
        elif held.stop:
            await signals.signal_worker(store, held.worker, WorkerSignal(job=watch.job))
            return min(seconds, _STOPPING_SECONDS)
        else:
            claim = replace(held, stop=True)
        if await write_claim(store, watch.job, claim, found.sequence if found else 0):
            crashpoints.passed("coordinator.settled")


async def remove_job(store: Store, watch: WatchJob) -> None:
    """For a job that has ended. No worker may be there to acknowledge it, or to pull it again."""
    await store.remove(JOBS, f"{watch.queue}.{watch.job}")


async def _seconds_left(store: Store, held: ActiveClaim, written: float) -> float:
    if await renewing_lease(store, held):
        return math.inf
    return await seconds_to_takeover(store, held, written)


async def _may_yet_take(store: Store, watch: WatchJob) -> bool:
    report = await heartbeats.read_worker(store, watch.worker) if watch.worker else None
    return report is not None and (report.state == "serving" or watch.outwaits_drain)
