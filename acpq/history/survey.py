"""Reading the facts from which the condition of a loop, a worker or the cluster follows."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import anyio

from acpq.bus.layout import COORDINATORS, INBOX
from acpq.bus.records import ceilings, heartbeats, holds, loops, notifications
from acpq.bus.records.claims import read_claim
from acpq.bus.records.heads import read_head
from acpq.bus.store import Store
from acpq.errors import JetStreamError, NotFoundError, StoreFullError
from acpq.history.approvals import pending_approvals
from acpq.history.conditions import (
    ClusterFacts,
    LoopFacts,
    WorkerFacts,
    condition_of,
    shortest_long_run,
)
from acpq.history.cost_history import CostHistory
from acpq.history.journal import read_history
from acpq.history.reader import ClusterReader
from acpq.history.reports import summarize
from acpq.history.stranded import unserved_jobs
from acpq.history.views import (
    Approval,
    Condition,
    RunSummary,
    WorkerStep,
    WorkerView,
    moment,
    optional_moment,
)
from acpq.rules.ceilings import CeilingUse, period_around, use_of
from acpq.wire.jobs import JobResult, run_of
from acpq.wire.loops import Loop

_COORDINATOR_SECONDS = 3.0
_POLL_SECONDS = 0.1
_NO_CONSUMER = 10014
_OUTPUT_CHARACTERS = 2000
# These bound the reads after many workers have left at once, or many runs have been stranded.
_WORKERS_TRACED = 10
_STEPS_TRACED = 16
_RUNS_TRIED = 20


async def has_coordinator(store: Store, seconds: float = _COORDINATOR_SECONDS) -> bool:
    """Whether one waits for messages, or handles some within this time. Nothing is written."""
    deadline, progress = anyio.current_time() + seconds, set()
    while True:
        try:
            info = await store.js.call(f"CONSUMER.INFO.{INBOX.name}.{COORDINATORS}")
            progress.add((info["delivered"]["consumer_seq"], info["num_ack_pending"]))
            # The broker drops the pulls of a closed connection, and a frozen process's expire.
            if info["num_waiting"] or len(progress) > 1:
                return True
        except JetStreamError as error:
            if error.code != _NO_CONSUMER:
                raise
        if anyio.current_time() >= deadline:
            return False
        await anyio.sleep(_POLL_SECONDS)


async def loop_facts(reader: ClusterReader, loop: Loop) -> LoopFacts:
    store, now = reader.store, time.time()
    started = (tick.run for tick in loop.ticks if tick.phase == "running")
    runs = [run for each in started if (run := await read_summary(reader, each))]
    is_old = any(now - run.created_at.timestamp() > shortest_long_run(loop) for run in runs)
    outputs = [
        (flag, output)
        for flag, failure in loop.command_failures.items()
        if failure.run and (output := await _output_of(store, failure.run))
    ]
    return LoopFacts(loop, now, runs, await _durations(store, loop) if is_old else (), outputs)


async def read_summary(reader: ClusterReader, run: str) -> RunSummary | None:
    found = await read_head(reader.store, run)
    return await summarize(reader, run, *found) if found and not found[0].cleaned else None


async def _durations(store: Store, loop: Loop) -> list[float]:
    ticks = (tick for tick in (*loop.recent, loop.last_run) if tick and tick.outcome == "completed")
    found = [await read_head(store, run) for run in {tick.run_id for tick in ticks} if run]
    return [ended - head.created for head, ended in filter(None, found) if not head.cleaned]


async def _output_of(store: Store, check: str) -> str | None:
    with suppress(NotFoundError):  # The check has been cleaned.
        for finished in (await read_history(store, check)).finished[-1:]:
            log = await store.objects.get_value(finished.result.log)
            return log and str(log)[-_OUTPUT_CHARACTERS:].strip()
    return None


async def worker_views(store: Store) -> list[WorkerView]:
    reports, (now, _) = await heartbeats.read_workers(store), await _broker_time(store)
    workers = {
        each.heartbeat.id: WorkerFacts(each.heartbeat, each.last_seen, is_alive=False)
        for each in await heartbeats.read_departed(store)
    }
    workers |= {
        r.value.id: WorkerFacts(r.value, r.time, heartbeats.is_alive(r, now)) for r in reports
    }
    left = (each for each in workers.values() if each.heartbeat.jobs and not each.is_alive)
    for facts in sorted(left, key=lambda each: -each.last_seen)[:_WORKERS_TRACED]:
        steps = [await _fate_of(store, job) for job in facts.heartbeat.jobs[:_STEPS_TRACED]]
        workers[facts.heartbeat.id] = facts._replace(steps=list(filter(None, steps)))
    return [_worker_view(workers[key]) for key in sorted(workers)]


async def _fate_of(store: Store, job: str) -> WorkerStep | None:
    claim, found = await read_claim(store, job), await read_head(store, run_of(job))
    if claim is None or found is None:
        return None
    outcome = claim.value.outcome if isinstance(claim.value, JobResult) else "lost"
    head = found[0]
    return WorkerStep(run_id=run_of(job), name=head.name, outcome=outcome, run_status=head.status)


def _worker_view(facts: WorkerFacts) -> WorkerView:
    worker = facts.heartbeat
    return WorkerView(
        id=worker.id,
        name=worker.name,
        state=worker.state if facts.is_alive else "gone",
        slots=worker.slots,
        busy=worker.busy if facts.is_alive else 0,
        places=[f"{place.kind}:{place.name}" for place in worker.places],
        agents=list(worker.agents),
        version=worker.version,
        pid=worker.pid,
        started_at=moment(worker.started),
        last_seen=moment(facts.last_seen),
        sandbox=worker.sandbox,
        sandbox_problem=worker.sandbox_problem,
        last_steps=list(facts.steps),
        condition=condition_of(facts),
    )


async def _broker_time(store: Store) -> tuple[float, str | None]:
    """The time, and the error if the store is too full to tell it."""
    try:
        return await store.now(), None
    except StoreFullError as error:
        return time.time(), str(error)


async def ceiling_uses(store: Store, costs: CostHistory, now: float) -> list[CeilingUse]:
    uses = []
    for ceiling in (await ceilings.read_ceilings(store)).value:
        intervals = await costs.read(store, period_around(ceiling, now)[0])
        uses.append(use_of(ceiling, now, (sums for each in intervals for sums in each.sums)))
    return uses


async def cluster_condition(
    reader: ClusterReader,
    costs: CostHistory,
    *,
    workers: Sequence[WorkerView] | None = None,
    loop_conditions: Sequence[tuple[Condition, datetime | None]] | None = None,
    approvals: Sequence[Approval] | None = None,
    is_coordinator: bool = False,
) -> Condition:
    """A caller passes what it has just read itself, to save reading that twice."""
    store = reader.store
    is_coordinated = is_coordinator or await has_coordinator(store)
    now, store_error = await _broker_time(store)
    if loop_conditions is None:
        loop_conditions = [
            (condition_of(await loop_facts(reader, loop)), optional_moment(loop.ended))
            for loop in (await loops.read_loops(store)).values()
            if loop.status != "removed" and not (loop.ended and loop.plan.lease)
        ]
    facts = ClusterFacts(
        now=now,
        has_coordinator=is_coordinated,
        is_local=reader.local_secret is not None,
        workers=[w.condition for w in (await worker_views(store) if workers is None else workers)],
        loops=loop_conditions,
        ceilings=await ceiling_uses(store, costs, now),
        store_error=store_error,
    )
    if not store_error:  # These need the broker's time.
        targets = await notifications.live_targets(store)
        waiting = await pending_approvals(store, "*") if approvals is None else approvals
        questions = sum(each.kind != "login" for each in waiting)
        facts = facts._replace(
            runs=await _waiting_runs(reader), targets=targets, questions=questions
        )
    return condition_of(facts)


async def _waiting_runs(reader: ClusterReader) -> list[tuple[Condition, int]]:
    """For each reason why runs are on hold or stranded, one of those runs and their number."""
    groups: dict[str, list[str]] = {}
    for run, held in (await holds.read_holds(reader.store)).items():
        groups.setdefault(held[0].hold.message, []).append(run)
    for run, reasons in (await unserved_jobs(reader)).items():
        groups.setdefault(next(iter(reasons)), []).append(run)
    conditions, counts = {}, Counter[str]()
    for runs in groups.values():
        for skipped, run in enumerate(runs[:_RUNS_TRIED]):
            if (summary := await read_summary(reader, run)) and summary.waiting:
                conditions[run] = summary.condition
                counts[run] = max(counts[run], len(runs) - skipped)
                break
    return [(condition, counts[run]) for run, condition in conditions.items()]
