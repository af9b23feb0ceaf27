"""Building a run's summary and full report from its journal and its claims."""

import time
from contextlib import suppress
from typing import Any

from msgspec.structs import asdict, replace

from acpq.acp.content import prompt_text
from acpq.bus.layout import CLAIMS
from acpq.bus.records.claims import read_claim
from acpq.bus.records.heartbeats import is_gone
from acpq.bus.records.logins import read_limit
from acpq.bus.store import Store
from acpq.errors import NewerFormatError, StoreFullError
from acpq.history.approvals import pending_approvals
from acpq.history.conditions import RunSummaryFacts, condition_of
from acpq.history.journal import RunHistory, read_history
from acpq.history.reader import ClusterReader
from acpq.history.stranded import why_stranded
from acpq.history.views import HoldView, Run, RunSummary, StepAttempt, moment, optional_moment
from acpq.history.waiting import is_obstacle, reasons, worker_is_gone
from acpq.wire.holds import HeldSteps
from acpq.wire.jobs import ActiveClaim, Claim, SetupResult
from acpq.wire.outcomes import FINAL, Failure, RunStatus
from acpq.wire.runs import (
    AtCheckpoint,
    AttemptFinished,
    BranchPosition,
    Done,
    Forked,
    InForkQueue,
    InLane,
    OnHold,
    RunHead,
    Working,
)

# Beyond this many unfinished steps, whether each has been claimed is not looked up.
_CLAIMS_READ = 600
# A run that has moved this lately is not checked for jobs that no worker can take.
_SETTLING_SECONDS = 2.0


async def summarize(reader: ClusterReader, run: str, head: RunHead, updated: float) -> RunSummary:
    status, waiting = await _status(reader, run, head)
    is_working = status in ("queued", "running") or bool(head.holds)
    if is_working and not waiting and time.time() - updated > _SETTLING_SECONDS:
        with suppress(StoreFullError, NewerFormatError):  # The cluster's condition tells of these.
            waiting = await why_stranded(reader, run)
    summary = RunSummary(
        run_id=run,
        status=status,
        holds=[await _hold_view(reader.store, held) for held in head.holds],
        kind=head.kind,
        name=head.name,
        agent=head.agent,
        cwd=head.cwd,
        created_at=moment(head.created),
        ended_at=moment(updated) if head.status in FINAL else None,
        step_count=head.steps,
        usage=head.usage,
        error=describe_failure(head.failure) if head.failure else None,
        failure=head.failure,
        session_id=head.session,
        retry_of=head.retry_of,
        continuation_of=head.continuation_of,
        loop_id=head.loop,
        owner=head.owner,
        has_changes=head.has_changes,
        failed_branches=head.failed_branches,
    )
    return _with_reasons(summary, head, waiting)


def _with_reasons(summary: RunSummary, head: RunHead, waiting: list[str]) -> RunSummary:
    condition = condition_of(RunSummaryFacts(summary, list(filter(is_obstacle, waiting))))
    return replace(summary, waiting=[*_hold_lines(head), *waiting], condition=condition)


def _hold_lines(head: RunHead) -> list[str]:
    return list(dict.fromkeys(held.hold.describe(None) for held in head.holds))


async def _hold_view(store: Store, held: HeldSteps) -> HoldView:
    hold = held.hold
    login = await read_limit(store, hold.key) if hold.key and hold.reason != "budget" else None
    return HoldView(
        reason=hold.reason,
        message=hold.message,
        until=optional_moment(hold.until),
        approval=hold.approval,
        steps=held.count,
        since=moment(login.value.first_refused or login.value.since) if login else None,
    )


def step_label(node: str | None, branch: str | None, label: str | None) -> str:
    items = [part.rpartition(".")[2] for part in (label or branch or "").split("/") if part]
    return f"{node}{''.join(f'[{item}]' for item in items)}"


def describe_failure(failure: Failure) -> str:
    where = failure.node and step_label(failure.node, failure.branch, failure.label)
    return f"{where}: {failure.message}" if where else failure.message


async def _status(reader: ClusterReader, run: str, head: RunHead) -> tuple[RunStatus, list[str]]:
    """The status, and what the run waits for if its worker is gone.

    The journal records a job only when it ends, and no permission request or dead worker.
    """
    if head.status not in ("queued", "running"):
        return head.status, []
    latest = await reader.store.read(CLAIMS, f"{run}.*", Claim)
    if latest is None:
        return head.status, []
    waiting: list[str] = []
    # Read the whole journal only if the latest claim's worker is gone.
    if latest.value.worker and await is_gone(reader.store, latest.value.worker):
        waiting, is_working = await _waiting(reader, await read_history(reader.store, run))
        if waiting and not is_working:
            return "queued", waiting
    asked = await pending_approvals(reader.store, run, kind="permission")
    return "waiting" if asked else "running", waiting


async def report(reader: ClusterReader, run: str, *, with_steps: bool = True) -> Run:
    store = reader.store
    history = await read_history(store, run)
    summary = await summarize(reader, run, history.head, history.updated)
    if not summary.is_final:
        others, _ = await _waiting(reader, history)
        summary = _with_reasons(summary, history.head, others)
    steps = await _steps(store, history) if with_steps else []
    worktrees = []
    if any(finished.result.worktree for finished in history.finished):
        from acpq.bus.records.worktrees import read_worktrees
        from acpq.history.worktrees import worktree_view

        worktrees = [await worktree_view(store, each) for each in await read_worktrees(store, run)]
    return Run(
        **asdict(summary),
        input=await store.objects.get_value(history.spec.input),
        outputs={n: await store.objects.get_value(v) for n, v in history.outputs().items()},
        steps=steps,
        worktrees=worktrees,
        approvals=[] if summary.is_final else await pending_approvals(reader.store, run),
    )


async def _waiting(reader: ClusterReader, history: RunHistory) -> tuple[list[str], bool]:
    """Why steps are not running, and whether a live worker has any step."""
    queued: dict[str, str | None] = {}
    lanes = set()
    gone: dict[str, bool] = {}  # by worker
    backlogged = set()  # queues with an unclaimed job; their later jobs are unclaimed too
    for branch, at in list(history.positions.items())[-_CLAIMS_READ:]:
        if isinstance(at, InLane):
            limit = history.node(branch, at.step.node).limit
            lanes.add(
                f"for the limit {limit.key!r}" if limit else "for the session's earlier turns"
            )
        elif isinstance(at, InForkQueue):
            lanes.add("for a place in a fork's limit")
        elif isinstance(at, Working) and at.queue not in backlogged:
            claim = await read_claim(reader.store, at.job)
            holder = claim.value.worker if claim and isinstance(claim.value, ActiveClaim) else None
            if holder and holder not in gone:
                gone[holder] = await is_gone(reader.store, holder)
            if claim is None:
                backlogged.add(at.queue)
            if claim is None or (holder and gone[holder]):
                queued.setdefault(at.queue, at.step.agent)
    deaths = [worker_is_gone(worker) for worker, has_died in gone.items() if has_died]
    others = await reasons(reader, queued.items()) if queued else []
    return [*deaths, *sorted(lanes), *others], not all(gone.values())


async def _steps(store: Store, history: RunHistory) -> list[StepAttempt]:
    steps: list[StepAttempt] = []
    # A checkpoint or a subflow is one attempt, though two jobs begin and finish it.
    begun: dict[tuple[str, int], StepAttempt] = {}
    for finished in history.finished:
        attempt, key = await _attempt(store, history, finished), finished.step
        if setup := finished.result.setup:
            if not finished.kept:
                steps.append(await _setup_step(store, attempt, setup))
            attempt = replace(attempt, started_at=optional_moment(setup.ended))
        if finished.halfway:
            begun[key.branch, key.ordinal] = attempt
        elif _has_begun(finished) and not _is_refused_answer(finished):
            first = begun.pop((key.branch, key.ordinal), None) if finished.final else None
            steps.append(_joined(first, attempt) if first else attempt)
    unfinished = [
        (branch, at)
        for branch, at in history.positions.items()
        if not isinstance(at, Done | Forked)
    ]
    for number, (branch, at) in enumerate(unfinished):
        attempt = await _under_way(store, history, branch, at, number < _CLAIMS_READ)
        first = begun.get((branch, at.step.ordinal))
        steps.append(_joined(first, attempt) if first else attempt)
    return steps


async def _setup_step(store: Store, attempt: StepAttempt, setup: SetupResult) -> StepAttempt:
    """A worktree's set-up, shown as a step ahead of the attempt that ran it."""
    return StepAttempt(
        node="setup",
        kind="shell",
        branch=attempt.branch,
        label=attempt.label,
        step=attempt.step,
        attempt=attempt.attempt,
        outcome=setup.outcome,
        worker=attempt.worker,
        started_at=optional_moment(setup.started),
        ended_at=optional_moment(setup.ended),
        output=setup.command,
        log=await store.objects.get_value(setup.log),
        error=setup.error,
    )


def _has_begun(finished: AttemptFinished) -> bool:
    result = finished.result
    return result.outcome != "moved" and (result.outcome != "held" or result.prompt is not None)


def _is_refused_answer(finished: AttemptFinished) -> bool:
    return finished.result.failure is not None and finished.result.failure.code == "answer"


def _joined(first: StepAttempt, last: StepAttempt) -> StepAttempt:
    asked = first.output if first.kind == "checkpoint" and isinstance(first.output, str) else None
    log = (first.log or "") + (last.log or "")
    return replace(last, started_at=first.started_at, prompt=asked, log=log or None)


async def _attempt(store: Store, history: RunHistory, finished: AttemptFinished) -> StepAttempt:
    step, result, load = finished.step, finished.result, store.objects.get_value
    prompt: Any = await load(result.prompt)
    return StepAttempt(
        node=step.node,
        kind=history.node(step.branch, step.node).kind,
        branch=step.branch,
        label=history.branches[step.branch].label,
        step=step.ordinal,
        attempt=step.attempt,
        outcome=result.outcome,
        kept=finished.kept,
        worker=result.worker,
        started_at=optional_moment(result.started),
        ended_at=optional_moment(result.ended),
        prompt=prompt and prompt_text(prompt),
        reply=await load(result.reply),
        output=await load(result.output),
        log=await load(result.log),
        error=result.failure.message if result.failure else None,
        detail=result.failure.detail if result.failure else None,
        stop_reason=result.stop_reason,
        usage=result.usage,
        granted=result.granted,
        refused=result.refused,
        sandbox=result.sandbox,
    )


async def _under_way(
    store: Store, history: RunHistory, branch: str, at: BranchPosition, reads_claim: bool
) -> StepAttempt:
    assert not isinstance(at, Done)
    node = history.node(branch, at.step.node)
    attempt = StepAttempt(
        node=node.name,
        kind=node.kind,
        branch=branch,
        label=history.branches[branch].label,
        step=at.step.ordinal,
        attempt=at.step.attempt,
        outcome="waiting"
        if isinstance(at, AtCheckpoint | OnHold)
        else "running"
        if node.subflow
        else "queued",
    )
    claim = await read_claim(store, at.job) if isinstance(at, Working) and reads_claim else None
    if claim is None:
        return attempt
    since = claim.value.since if isinstance(claim.value, ActiveClaim) else claim.value.started
    started = optional_moment(since)
    if isinstance(held := claim.value, ActiveClaim) and await is_gone(store, held.worker):
        return replace(attempt, worker=held.worker, error=worker_is_gone(held.worker))
    return replace(attempt, outcome="running", worker=claim.value.worker, started_at=started)
