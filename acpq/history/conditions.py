"""Whether a run, a loop, a worker or the cluster is well, and why not. No I/O and no clock.

The commands, the dashboard and the metrics show what `condition_of` says, and judge nothing.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from acpq.history.views import (
    Condition,
    ConditionLevel,
    Finding,
    FindingSubject,
    HoldView,
    RunSummary,
    WorkerStep,
    moment,
    optional_moment,
)
from acpq.util.durations import format_duration
from acpq.util.statuses import failed_branches_text, status_text
from acpq.util.text import counted
from acpq.wire.loops import FinishedTick, Loop
from acpq.wire.notifications import TargetStatus
from acpq.wire.workers import WorkerHeartbeat

if TYPE_CHECKING:
    from acpq.rules.ceilings import CeilingUse

# By code, a finding's level and title. A problem lasts until a person acts. A warning may pass by
# itself, or is something that a person chose.
FINDING_KINDS: dict[str, tuple[ConditionLevel, str]] = {
    "no_coordinator": ("problem", "no coordinator"),
    "no_worker": ("problem", "no worker"),
    "store_full": ("problem", "store full"),
    "cannot_run": ("problem", "cannot run"),
    "needs_login": ("problem", "needs a login"),
    "needs_credits": ("problem", "needs credits"),
    "stopped_itself": ("problem", "stopped itself"),
    "overdue": ("problem", "overdue"),
    "running_long": ("problem", "running long"),
    "failed": ("problem", "failed"),
    "failing": ("problem", "failing"),
    "command_failing": ("problem", "command failing"),
    "undelivered": ("problem", "notification failing"),
    "needs_answer": ("warning", "needs an answer"),
    "out_of_quota": ("warning", "out of quota"),
    "budget_spent": ("warning", "budget spent"),
    "ceiling_near": ("warning", "near a ceiling"),
    "items_held": ("warning", "items held back"),
    "paused": ("warning", "paused"),
    "branches_failed": ("warning", "branches failed"),
    "worker_lost": ("warning", "killed or cut off"),
    "worker_stopped": ("warning", "stopped"),
}
STOPS_ALL_WORK = ("no_coordinator", "no_worker", "store_full")
# Only the latest time of these is known, and not since when they have been happening.
_RECURRING = ("failed", "failing", "command_failing", "undelivered", "branches_failed")
_HOLD_CODES = {
    "limit": "out_of_quota",
    "login": "needs_login",
    "credits": "needs_credits",
    "budget": "budget_spent",
}

_RECENT_SECONDS = 86400.0
_OVERDUE_SECONDS = 120.0  # A timer may be redelivered a minute late.
_LONG_FACTOR = 4
_LONG_FLOOR_SECONDS = (10.0, 300.0)  # The loop's interval, within these bounds.
_LONG_FIRST_RUN_SECONDS = 3600.0
_WORKERS_NAMED = 5


class RunSummaryFacts(NamedTuple):
    run: RunSummary
    obstacles: Sequence[str] = ()  # why steps cannot run, other than waiting for their turn


class LoopFacts(NamedTuple):
    loop: Loop
    now: float
    runs: Sequence[RunSummary] = ()  # those under way
    durations: Sequence[float] = ()  # of its latest completed runs
    outputs: Sequence[tuple[str, str]] = ()  # of its failing commands, with each one's flag


class WorkerFacts(NamedTuple):
    heartbeat: WorkerHeartbeat
    last_seen: float
    is_alive: bool
    steps: Sequence[WorkerStep] = ()


class ClusterFacts(NamedTuple):
    now: float
    has_coordinator: bool
    is_local: bool
    workers: Sequence[Condition]
    loops: Sequence[tuple[Condition, datetime | None]] = ()  # with the time at which each ended
    runs: Sequence[tuple[Condition, int]] = ()  # with the number of runs that wait alike
    ceilings: Sequence["CeilingUse"] = ()
    targets: Sequence[TargetStatus] = ()
    store_error: str | None = None
    questions: int = 0  # permission requests and checkpoints that wait


def condition_of(facts: RunSummaryFacts | LoopFacts | WorkerFacts | ClusterFacts) -> Condition:
    match facts:
        case RunSummaryFacts(run):
            found = _about("run", run.run_id, _run_findings(facts))
            label = status_text(run.status, run.failed_branches)
        case LoopFacts(loop):
            found = _about("loop", loop.plan.name, _loop_findings(facts))
            is_named = found and loop.status == "active"
            label = found[0].title if is_named else _loop_activity(facts)
        case WorkerFacts(heartbeat):
            found = _about("worker", heartbeat.name, _worker_findings(facts))
            label = found[0].title if found else _worker_activity(heartbeat)
        case ClusterFacts():
            found = _worst_first(_cluster_findings(facts))
            label = found[0].title if found else "ok"
    return Condition(level=found[0].level if found else "ok", label=label, findings=found)


def is_recent(time: datetime, now: float) -> bool:
    """Whether a loop or a worker that ended at this time still counts against the cluster."""
    return now - time.timestamp() < _RECENT_SECONDS


def no_coordinator(*, is_local: bool) -> Finding:
    message = "nothing will start, and no run or loop will go on"
    return _finding("no_coordinator", f"{message}; {_remedy('coordinator', is_local)}")


def shortest_long_run(loop: Loop) -> float:
    """No run of this loop that is younger counts as running long."""
    if loop.plan.each:
        return _LONG_FIRST_RUN_SECONDS  # One item says little about how long the next will take.
    least, most = _LONG_FLOOR_SECONDS
    interval = loop.plan.schedule.interval
    return most if interval is None else min(max(interval, least), most)


def _finding(
    code: str,
    message: str,
    time: datetime | None = None,
    until: datetime | None = None,
    run: str | None = None,
) -> Finding:
    level, title = FINDING_KINDS[code]
    finding = Finding(code=code, level=level, title=title, message=message, until=until, run_id=run)
    return replace(finding, last_at=time) if code in _RECURRING else replace(finding, since=time)


def _about(subject: FindingSubject, name: str, findings: Iterable[Finding]) -> list[Finding]:
    return _worst_first(replace(each, subject=subject, name=name) for each in findings)


def _worst_first(findings: Iterable[Finding]) -> list[Finding]:
    order = list(FINDING_KINDS)
    return sorted(findings, key=lambda finding: order.index(finding.code))


def _run_findings(facts: RunSummaryFacts) -> Iterator[Finding]:
    run = facts.run
    if run.status in ("failed", "timed_out"):
        yield _finding("failed", run.error or run.status, run.ended_at, run=run.run_id)
    elif run.failed_branches:
        message = failed_branches_text(run.failed_branches)
        yield _finding("branches_failed", message, run=run.run_id)
    if run.is_final:
        return
    yield from (_hold_finding(hold, run.run_id) for hold in run.holds)
    if facts.obstacles:
        yield _finding("cannot_run", "; ".join(facts.obstacles), run=run.run_id)
    if run.status == "waiting" and not run.holds:
        yield _finding("needs_answer", "see `acpq approvals list`", run=run.run_id)


def _hold_finding(hold: HoldView, run: str) -> Finding:
    remedy = f"; then `acpq approvals allow {hold.approval}`" if hold.approval else ""
    return _finding(_HOLD_CODES[hold.reason], hold.message + remedy, hold.since, hold.until, run)


def _loop_activity(facts: LoopFacts) -> str:
    loop = facts.loop
    if loop.status != "active" or not loop.ticks:
        return loop.status
    statuses = [run.status for run in facts.runs]
    statuses += ["queued" for tick in loop.ticks if tick.phase in ("queued", "ready")]
    return "queued" if statuses == ["queued"] * len(loop.ticks) else "running"


def _loop_findings(facts: LoopFacts) -> Iterator[Finding]:
    loop, outputs = facts.loop, dict(facts.outputs)
    for flag, failure in loop.command_failures.items():
        finding = _finding(
            "command_failing", failure.message, moment(failure.time), run=failure.run
        )
        yield replace(finding, output=outputs.get(flag))
    yield from _last_ticks_findings(loop)
    if loop.ended:
        if loop.ending and loop.ending.reason == "budget":
            yield _finding("budget_spent", loop.ending.message, moment(loop.ended))
        return
    if loop.paused and not _has_stopped_itself(loop):
        yield _finding("paused", loop.paused)
    if loop.held_back and not loop.paused:
        yield _finding("items_held", loop.held_back)
    if loop.timer and facts.now - loop.timer > _OVERDUE_SECONDS:
        yield _finding("overdue", "no coordinator has acted on its timer", moment(loop.timer))
    # Runs that wait for the same reason make one finding.
    of_runs = (each for run in facts.runs for each in _loop_run_findings(facts, run))
    yield from {(each.code, each.message): each for each in of_runs}.values()


def _has_stopped_itself(loop: Loop) -> bool:
    failures = max(loop.failures, loop.failed_polls)
    return bool(loop.paused or loop.ended) and 0 < loop.plan.max_failures <= failures


def _last_ticks_findings(loop: Loop) -> Iterator[Finding]:
    last, latest = loop.last_run, loop.recent[-1] if loop.recent else None
    run, due = (last.run_id, moment(last.due)) if last else (None, None)
    if last and loop.plan.each and last.iteration is None:
        last = None  # A poll that failed is a command's failure, until a poll works.
    if _has_stopped_itself(loop):
        reason = loop.paused or (loop.ending and loop.ending.message) or ""
        yield _finding("stopped_itself", reason, moment(latest.due) if latest else None, run=run)
    elif last and last.outcome in ("failed", "timed_out") and last.reason == "quota":
        refused = [tick.due for tick in loop.recent if tick.reason == "quota"]
        since = moment(refused[-max(loop.failures, 1) :][0]) if refused else due
        yield _finding("out_of_quota", last.message or "", since, optional_moment(loop.due), run)
    elif loop.failed_items and loop.plan.spec.options.backlog:
        yield _failed_tickets_finding(loop, last)
    elif last and last.outcome in ("failed", "timed_out"):
        # A run that a limit held until its timeout is not counted as a failure.
        if loop.failures or not loop.hold:
            streak = f"{loop.failures} in a row, the last" if loop.failures > 1 else "its last run"
            yield _finding("failing", f"{streak}: {last.message or last.outcome}", due, run=run)
    elif loop.failures and latest and latest.reason == "if":
        yield _finding("command_failing", latest.message or "--if fails", moment(latest.due))
    elif last and last.failed_branches:
        message = f"in its last run, {failed_branches_text(last.failed_branches)}"
        yield _finding("branches_failed", message, due, run=run)
    if latest and latest.reason in ("ceiling", "daily_budget") and not (loop.ticks or loop.ended):
        yield _finding("budget_spent", f"its last tick was skipped: {latest.message}")


def _failed_tickets_finding(loop: Loop, last: FinishedTick | None) -> Finding:
    """A ticket that has failed waits for a person, however well later tickets go."""
    failed = f"{counted(loop.failed_items, 'ticket')} failed"
    if last and last.outcome in ("failed", "timed_out"):
        message = f"{failed}; its last run: {last.message or last.outcome}"
        return _finding("failing", message, moment(last.due), run=last.run_id)
    return _finding("failing", f"{failed}; see `acpq loops show`")


def _loop_run_findings(facts: LoopFacts, run: RunSummary) -> Iterator[Finding]:
    waits = [each for each in run.condition.findings if each.code != "branches_failed"]
    yield from waits
    if waits or run.is_final:
        return
    age = facts.now - run.created_at.timestamp()
    if facts.durations:
        longest = max(facts.durations)
        limit = max(_LONG_FACTOR * longest, shortest_long_run(facts.loop))
        usual = f"far longer than usual; its latest runs took at most {format_duration(longest)}"
    else:
        limit, usual = _LONG_FIRST_RUN_SECONDS, "for over an hour, and none has completed lately"
    if age > limit:
        verb = "waiting" if run.status == "queued" else "running"
        message = f"its run has been {verb} {usual}"
        yield _finding("running_long", message, run.created_at, run=run.run_id)


def _worker_activity(heartbeat: WorkerHeartbeat) -> str:
    if heartbeat.state != "gone":
        return heartbeat.state
    return "stopped" if heartbeat.was_stopped else "drained"


def _worker_findings(facts: WorkerFacts) -> Iterator[Finding]:
    heartbeat, count = facts.heartbeat, len(facts.heartbeat.jobs)
    if facts.is_alive:
        return
    steps = f"{count:,} step{'s' * (count != 1)}" if count else "no step"
    lost = [step.run_id for step in facts.steps if step.outcome == "lost"]
    since, run = moment(facts.last_seen), next(iter(lost), None)
    if heartbeat.state != "gone":
        yield _finding("worker_lost", f"it fell silent with {steps} under way", since, run=run)
    elif heartbeat.was_stopped and (lost or count > len(facts.steps)):
        yield _finding("worker_stopped", f"it was stopped with {steps} under way", since, run=run)


def _remedy(role: str, is_local: bool) -> str:
    return "see `acpq logs`" if is_local else f"start one with `acpq {role}`"


def _cluster_findings(facts: ClusterFacts) -> Iterator[Finding]:
    if not facts.has_coordinator:
        yield no_coordinator(is_local=facts.is_local)
    if not any(worker.label == "serving" for worker in facts.workers):
        yield _finding("no_worker", f"no step will start; {_remedy('worker', facts.is_local)}")
    if facts.store_error:
        yield _finding("store_full", facts.store_error)
    if facts.questions:
        yield _finding("needs_answer", f"{facts.questions:,} waiting; see `acpq approvals list`")
    yield from _ceiling_findings(facts.ceilings)
    for target in facts.targets:
        if target.error:
            message = f"{target.name} on {target.worker}: {target.error}"
            advice = "run `acpq notify test` there"
            yield _finding("undelivered", f"{message}; {advice}", optional_moment(target.tried))
    yield from _departure_findings(facts)
    of_loops = [
        finding
        for condition, ended in facts.loops
        if ended is None or is_recent(ended, facts.now)
        for finding in condition.findings
        if finding.code != "needs_answer"
    ]
    yield from of_loops
    told = {(finding.code, finding.message) for finding in of_loops}
    for condition, count in facts.runs:
        for finding in condition.findings:
            if count > 1:
                yield replace(finding, message=f"{count:,} runs wait: {finding.message}")
            elif (finding.code, finding.message) not in told:
                yield finding


def _ceiling_findings(uses: Sequence["CeilingUse"]) -> Iterator[Finding]:
    from acpq.rules.ceilings import describe, spent_clause

    for use in uses:
        if use.is_spent:
            yield _finding("budget_spent", spent_clause(use), until=moment(use.end))
        elif use.is_near:
            yield _finding("ceiling_near", f"${use.cost:.2f} of {describe(use.ceiling)} is spent")


def _departure_findings(facts: ClusterFacts) -> Iterator[Finding]:
    recent = sorted(
        (
            (finding.since, finding)
            for worker in facts.workers
            for finding in worker.findings
            if finding.since and is_recent(finding.since, facts.now)
        ),
        key=lambda pair: pair[0],
    )
    if len(recent) <= _WORKERS_NAMED:
        yield from (finding for _, finding in recent)
    else:
        message = f"{len(recent):,} workers left in the last day without finishing a drain"
        yield replace(_finding("worker_lost", message, recent[0][0]), subject="worker")
