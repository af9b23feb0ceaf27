"""The cluster as it is now, read from the broker. Only runs on hold or with jobs are read."""

import time
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

from acpq.bus.layout import JOBS, STREAMS
from acpq.bus.records import heartbeats, holds, notifications, questions, totals
from acpq.bus.records.claims import read_claim
from acpq.bus.records.heads import read_head
from acpq.bus.records.queues import first_job
from acpq.bus.store import Store
from acpq.errors import JetStreamError, StoreFullError
from acpq.history.approvals import pending_approvals
from acpq.wire.holds import HeldSteps
from acpq.wire.jobs import ActiveClaim
from acpq.wire.queues import QueueName
from acpq.wire.workers import WorkerHeartbeat
from acpq_coordinator.runs.pacing import BATCH

_NO_CONSUMER = 10014


class QueueDepth(NamedTuple):
    waiting: int = 0
    unserved: int = 0  # waiting jobs that no worker is there to take
    oldest: float = 0.0  # seconds

    def plus(self, other: "QueueDepth") -> "QueueDepth":
        oldest = max(self.oldest, other.oldest)
        return QueueDepth(self.waiting + other.waiting, self.unserved + other.unserved, oldest)


class ClusterStats(NamedTuple):
    runs: dict[str, int]
    queues: dict[str, QueueDepth]  # by place, such as `pool-gpu`, if it has jobs or a worker
    workers: Counter[str]
    approvals: Counter[str]
    stored_bytes: dict[str, int]
    limit_bytes: float | None
    targets: Counter[str]  # of notifications, `ok` or `failing`
    holds: list[HeldSteps]


async def take_cluster_stats(store: Store) -> ClusterStats:
    now = await _now(store)
    workers = [r.value for r in await heartbeats.read_workers(store) if heartbeats.is_alive(r, now)]
    listing = await store.js.call("STREAM.LIST", {"subject": "acpq.>"})
    streams = {stream["config"]["name"]: stream for stream in listing.get("streams") or []}
    stored = {s.word: streams[s.name]["state"]["bytes"] for s in STREAMS if s.name in streams}
    replicas = max((stream["config"]["num_replicas"] for stream in streams.values()), default=1)
    limit = (await store.js.call("INFO"))["limits"]["max_storage"]
    held = [each for of_run in (await holds.read_holds(store)).values() for each in of_run]
    targets = await notifications.live_targets(store)
    return ClusterStats(
        targets=Counter("failing" if target.error else "ok" for target in targets),
        holds=held,
        runs=(await totals.read_totals(store)).runs,
        queues=await _backlogs(store, workers, now),
        workers=Counter(worker.state for worker in workers),
        approvals=await _approvals(store, {worker.id for worker in workers}),
        stored_bytes=stored,
        # An account is charged for every replica.
        limit_bytes=limit / replicas if limit > 0 else None,
    )


async def _now(store: Store) -> float:
    with suppress(StoreFullError):
        return await store.now()
    return time.time()


async def _backlogs(
    store: Store, workers: list[WorkerHeartbeat], now: float
) -> dict[str, QueueDepth]:
    with_worker = {place for worker in workers for place in _places_of(worker)}
    served = {place for w in workers if w.state == "serving" for place in _places_of(w)}
    backlogs = dict.fromkeys(with_worker, QueueDepth())
    jobs = await store.js.keys(JOBS)  # This also finds queues with no consumer.
    deferred = await _deferred_jobs(store, jobs)
    for queue, waiting in Counter(key.partition(".")[0] for key in jobs).items():
        name = QueueName.parse(queue)
        place, after, consumer = name.owner, 0, None
        if name.worker and place in with_worker:
            claimed, after = await _claimed_jobs(store, queue)
            waiting -= claimed
        elif not name.worker and (consumer := await _consumer(store, queue)):
            waiting, after = consumer["num_pending"], consumer["delivered"]["stream_seq"]
            if place not in with_worker:  # Jobs that its workers had taken wait too.
                waiting += consumer["num_ack_pending"]
                after = consumer["ack_floor"]["stream_seq"]
        if waiting > 0 and (oldest := await first_job(store, queue, after)):
            waiting += deferred[queue]
            # An agent's queue gets its consumer from the first worker that has the agent.
            unserved = 0 if place in served and (consumer or not name.agent_digest) else waiting
            backlog = QueueDepth(waiting, unserved, max(now - oldest.time, 0))
            backlogs[place] = backlogs.get(place, QueueDepth()).plus(backlog)
    return backlogs


def _places_of(worker: WorkerHeartbeat) -> list[str]:
    queues = [QueueName.of_worker(worker.id), *map(QueueName.of_place, worker.places)]
    return [queue.owner for queue in queues]


async def _deferred_jobs(store: Store, jobs: list[str]) -> Counter[str]:
    """By queue, the jobs that runs keep back until their next turn."""
    deferred: Counter[str] = Counter()
    parts = (key.split(".") for key in jobs)
    # A run defers nothing before it has sent a whole batch.
    for run in {run for _, run, serial in parts if int(serial) >= BATCH}:
        if found := await read_head(store, run):
            deferred.update(found[0].deferred)
    return deferred


async def _claimed_jobs(store: Store, queue: str) -> tuple[int, int]:
    """How many jobs at the front of a worker's own queue it has taken, and the last's sequence."""
    count = after = 0
    while (job := await first_job(store, queue, after)) and await read_claim(
        store, job.key.partition(".")[2]
    ):
        count, after = count + 1, job.sequence
    return count, after


async def _consumer(store: Store, queue: str) -> dict[str, Any] | None:
    try:
        return await store.js.call(f"CONSUMER.INFO.{JOBS.name}.{queue}")
    except JetStreamError as error:
        if error.code != _NO_CONSUMER:
            raise
        return None


async def _approvals(store: Store, workers: set[str]) -> Counter[str]:
    pending = Counter({"login": len(await pending_approvals(store, "*", "login"))})
    for question in await questions.read_questions(store):
        # A worker that died has left its questions behind.
        claim = await read_claim(store, question.job) if question.job else None
        is_held = claim and isinstance(claim.value, ActiveClaim) and claim.value.worker in workers
        if question.job is None or is_held:
            pending[question.kind] += 1
    return pending
