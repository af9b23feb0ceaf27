"""What a client shows of loops. As JSON, these are the CLI's output."""

from datetime import datetime
from typing import Any, Literal

import msgspec

from acpq.client.loops.items import ItemView, why_held_back
from acpq.history.views import Condition, View, moment, optional_moment
from acpq.rules.loop_budgets import spent_today
from acpq.rules.triggers import trigger_of
from acpq.util.text import counted
from acpq.wire.loops import EndReason, FinishedTick, Loop, LoopStatus, Tick, TickCause
from acpq.wire.outcomes import RunStatus

_FIRINGS = 3
_NOT_SETTINGS = ("name", "schedule", "spec", "digest", "lease", "source")


class TickView(View, frozen=True, kw_only=True):
    """One tick, or `count` skipped ones from `due_at` to `through`."""

    tick: int
    due_at: datetime
    cause: TickCause
    outcome: RunStatus | Literal["skipped", "checking"]
    run_id: str | None = None
    reason: str | None = None
    message: str | None = None
    cost: float | None = 0.0  # None if all of it is unknown
    estimated_cost: float | None = None
    turns_without_cost: int = 0
    count: int = 1
    through: datetime | None = None
    iteration: int | None = None
    failed_branches: int = 0
    key: str | None = None  # the item that the run is for


class CommandFailureView(View, frozen=True, kw_only=True):
    """The last execution of a hook or of --until, which failed."""

    flag: str
    message: str
    failed_at: datetime
    run_id: str | None  # the check, whose log has the command's output


class LoopView(View, frozen=True, kw_only=True):
    loop_id: str
    name: str
    status: LoopStatus
    reason: EndReason | None
    message: str | None  # why it is paused, or has ended
    detached: bool
    schedule: str
    time_zone: str
    next_firings: list[datetime]
    waits_for_run: bool  # the interval starts when a run ends, so those times are the earliest
    backing_off_until: datetime | None
    kind: str
    task: str
    owner: str | None
    source: str | None  # the loops file that defined it
    agent: str
    cwd: str
    session_id: str | None
    settings: dict[str, Any]
    created_at: datetime
    ended_at: datetime | None
    ticks: int
    runs: int
    completed: int
    failed: int
    skipped: int
    failures_in_a_row: int
    failed_commands: int  # executions of hooks and of --until
    command_failures: list[CommandFailureView]
    cost: float | None  # None if all of it is unknown
    cost_today: float | None
    estimated_cost: float | None
    turns_without_cost: int
    last_run: TickView | None
    under_way: list[TickView]
    history: list[TickView]  # the latest, oldest first
    exit_code: int | None
    error: str | None  # why the exit code is not 0
    item_count: int
    items_waiting: int
    items_held_back: str | None  # why none of those may start
    condition: Condition = Condition()
    items: list[ItemView] | None = None  # only `loops show` reads them


class LoopChange(View, frozen=True, kw_only=True):
    """What applying a loops file does to one loop."""

    name: str
    action: Literal["create", "update", "unchanged", "remove"]


def view_of(loop_id: str, loop: Loop, now: float) -> LoopView:
    plan, counts, options = loop.plan, loop.counts, loop.plan.spec.options
    settings = {k: v for k, v in msgspec.structs.asdict(plan).items() if k not in _NOT_SETTINGS}
    settings |= {
        "jitter": plan.schedule.jitter or None,
        "run_timeout": options.timeout,
        "run_budget": options.budget,
    }
    if not plan.each:
        del settings["each_key"], settings["max_active"]
    exit_code, error = _exit_code_and_error(loop) if loop.ended else (None, None)
    is_unknown = counts.turns_without_cost and not counts.cost
    return LoopView(
        loop_id=loop_id,
        name=plan.name,
        status=loop.status,
        reason=loop.ending.reason if loop.ending else None,
        message=loop.ending.message if loop.ending else loop.paused,
        detached=plan.lease is None,
        schedule=trigger_of(plan.schedule).describe(),
        time_zone=plan.schedule.zone,
        next_firings=[moment(time) for time in _next_firings(loop, now)],
        waits_for_run=_waits_for_run(loop, now),
        backing_off_until=moment(loop.hold.until) if loop.hold and loop.hold.until else None,
        kind=plan.spec.kind,
        task=plan.spec.name,
        owner=plan.owner,
        source=plan.source,
        agent=options.agent,
        cwd=options.cwd,
        session_id=plan.spec.session,
        settings={_camel(name): value for name, value in settings.items() if value is not None},
        created_at=moment(loop.created),
        ended_at=optional_moment(loop.ended),
        ticks=counts.ticks,
        runs=counts.runs,
        completed=counts.completed,
        failed=counts.failed,
        skipped=counts.skipped,
        failures_in_a_row=max(loop.failures, loop.failed_polls),
        failed_commands=counts.failed_commands,
        command_failures=[
            CommandFailureView(
                flag=flag, message=each.message, failed_at=moment(each.time), run_id=each.run
            )
            for flag, each in loop.command_failures.items()
        ],
        cost=None if is_unknown else counts.cost,
        cost_today=None if is_unknown else spent_today(loop, now),
        estimated_cost=counts.estimated_cost or None,
        turns_without_cost=counts.turns_without_cost,
        last_run=view_of_finished_tick(loop.last_run) if loop.last_run else None,
        under_way=[_view_of_tick(tick) for tick in loop.ticks],
        history=[view_of_finished_tick(tick) for tick in loop.recent],
        exit_code=exit_code,
        error=error,
        item_count=counts.items,
        items_waiting=len(loop.queue),
        items_held_back=why_held_back(loop) if loop.queue else None,
    )


def view_of_finished_tick(tick: FinishedTick) -> TickView:
    fields = msgspec.structs.asdict(tick)
    fields["due_at"], fields["through"] = moment(fields.pop("due")), optional_moment(tick.through)
    if tick.turns_without_cost and not tick.cost:
        fields["cost"] = None
    return TickView(**fields)


def _view_of_tick(tick: Tick) -> TickView:
    is_checking = tick.phase in ("checking", "polling", "judging")
    return TickView(
        tick=tick.number,
        due_at=moment(tick.due),
        cause=tick.cause,
        outcome="checking" if is_checking else "running" if tick.phase == "running" else "queued",
        run_id=tick.run if tick.phase in ("running", "judging") else None,
        cost=tick.cost,
        iteration=tick.iteration or None,
        key=tick.key,
    )


def _waits_for_run(loop: Loop, now: float) -> bool:
    is_running = bool(loop.firings) and loop.due is None and loop.retry is None
    return is_running and not loop.plan.each and bool(_next_firings(loop, now))


def _next_firings(loop: Loop, now: float) -> list[float]:
    plan, trigger, due = loop.plan, trigger_of(loop.plan.schedule), loop.due
    if loop.status != "active" or loop.ending:
        return []
    if due is None and trigger.pause is not None:
        due = now + trigger.pause
    times = trigger.upcoming(due, _FIRINGS) if due else []
    times = sorted([*times, loop.retry] if loop.retry else times)[:_FIRINGS]
    if plan.max_runs:
        left = max(plan.max_runs - (loop.counts.runs - loop.before.runs - loop.handed_over), 0)
        times = times if plan.each and left else times[:left]
    return [time for time in times if not plan.timeout or time < loop.began + plan.timeout]


def _exit_code_and_error(loop: Loop) -> tuple[int, str | None]:
    assert loop.ending is not None
    reason, message = loop.ending.reason, loop.ending.message
    if reason == "until":
        return 0, None
    if reason not in ("max", "timeout", "once"):
        return 1, f"the loop has stopped: {message}"
    if loop.plan.each and (error := _error_of_items(loop)):
        return 1, error
    if loop.plan.each and not loop.plan.has_until:
        return 0, None
    has_succeeded = loop.counts.completed > loop.before.completed
    if not has_succeeded and loop.counts.failed > loop.before.failed and loop.last_run:
        return 1, f"no run of the loop succeeded; the last: {loop.last_run.message}"
    if loop.plan.has_until:
        return 3, f"the loop ended without its --until: {message}"
    return (0, None) if has_succeeded else (1, f"no run of the loop succeeded: {message}")


def _error_of_items(loop: Loop) -> str | None:
    """No item is like another, so a run that succeeded does not make up for a run that failed."""
    counts, before = loop.counts, loop.before
    if (poll := loop.command_failures.get("--each")) and poll.time >= loop.began:
        return poll.message
    if (
        bad := counts.runs
        - before.runs
        - (counts.completed - before.completed)
        - (counts.excused - before.excused)
    ):
        return f"{bad:,} of {counted(counts.runs - before.runs, 'run')} did not complete"
    if loop.plan.schedule.once and loop.queue and loop.ending and loop.ending.reason == "timeout":
        return f"{loop.ending.message}, with {counted(len(loop.queue), 'item')} left"
    return None


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)
