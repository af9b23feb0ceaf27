"""Showing scheduled loops and their events."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from acpq.client.loops.items import ItemView
from acpq.client.loops.options import flag_of
from acpq.client.loops.views import LoopView, TickView
from acpq.util.durations import format_duration
from acpq.util.text import counted, one_line
from acpq.wire import loop_events
from acpq.wire.events import Event
from acpq.wire.kinds import run_traits
from acpq.wire.outcomes import Failure, exit_code
from acpq_cli.context import CommandContext
from acpq_cli.render.conditions import (
    LEVEL_STYLES,
    condition_cell,
    finding_text,
    show_findings,
    show_output,
)
from acpq_cli.render.formats import ago, cost_text, dotted, status_text, table
from acpq_cli.render.streams import OutputStream, Style, err

_AFTER_RUN = "after this run"


def stamped(at: float, text: str, style: Style = "dim") -> None:
    stamp = datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
    err.line(f"[{stamp.replace('+00:00', 'Z')}] {one_line(text, 1000)}", style)


def event_line(event: Event) -> tuple[str, bool] | None:
    """The line to show for a loop's event, and whether it reports trouble."""
    match body := event.body:
        case loop_events.TickStartedEvent():
            fallback = f", on {body.fallback}" if body.fallback is not None else ""
            return f"{_run_name(body.iteration, body.key)} (run {body.run_id}{fallback})", False
        case loop_events.TickFinishedEvent() if body.iteration is None:
            return f"the poll failed: {body.message}", True
        case loop_events.TickFinishedEvent() if body.outcome != "skipped":
            code = exit_code(body.outcome, Failure(body.reason or "", ""))
            ending = status_text(body.outcome.replace("_", " "), body.failed_branches)
            text = f"{_run_name(body.iteration, body.key)} {ending} (exit code {code})"
            is_trouble = body.outcome in ("failed", "timed_out") or body.failed_branches > 0
            return f"{text}: {body.message}" if body.message is not None else text, is_trouble
        case loop_events.TickSkippedEvent():
            many = f" ({body.count:,} ticks)" if body.count > 1 else ""
            return f"skipping: {body.message}{many}", body.reason == "unreachable"
        case loop_events.ItemsHeldEvent():
            return f"holding back {counted(body.count, 'item')}: {body.message}", True
        case loop_events.ItemClosedEvent():
            return f"item {body.key} is {body.state}", False
        case loop_events.LoopBackingOffEvent() if body.fallback is not None:
            return f"out of quota: turning to {body.fallback}", True
        case loop_events.LoopBackingOffEvent():
            return f"out of quota: backing off for {format_duration(body.seconds)}", True
        case loop_events.HookFailedEvent() | loop_events.CheckFailedEvent():
            return body.message, True
        case loop_events.LoopPausedEvent():
            return f"pausing: {body.message}", True
        case loop_events.LoopResumedEvent() | loop_events.LoopRemovedEvent():
            return body.message, False
        case loop_events.LoopUpdatedEvent():
            return "updated", False
    return None


def _run_name(iteration: int | None, key: str | None) -> str:
    return f"iteration {iteration}" if key is None else f"item {key}"


def firings_text(loop: LoopView) -> str:
    if not loop.next_firings:
        return f"No firing is planned{f': {loop.message}' if loop.message else ''}"
    return f"Next: {', '.join(_local(loop, firing) for firing in loop.next_firings)}"


def show_loops(context: CommandContext, loops: list[LoopView]) -> None:
    header = ("NAME", "STATUS", "SCHEDULE", "NEXT", "LAST", "RUNS", "COST", "OWNER", "TASK")
    table(header, map(_row, loops), context.out)
    for loop in loops:
        show_findings(loop.condition.findings, context.err)


def show_loop(context: CommandContext, loop: LoopView) -> None:
    context.out.write(f"loop {loop.name}  ", "bold")
    status = condition_cell(loop.condition)
    context.out.write(dotted(status.text, loop.message) + "\n", status.style)
    counts = {"completed": loop.completed, "failed": loop.failed, "skipped": loop.skipped}
    today = f"{_cost(loop, loop.cost_today)} today" if loop.cost_today else ""
    firings = ", ".join(_local(loop, firing) for firing in loop.next_firings)
    facts = {
        "id": loop.loop_id,
        "schedule": loop.schedule,
        "next": _AFTER_RUN if loop.waits_for_run else firings,
        loop.kind if run_traits(loop.kind).has_graph else "prompt": loop.task,
        "owner": loop.owner,
        "file": loop.source,
        "agent": loop.agent,
        "directory": loop.cwd,
        "session": loop.session_id,
        "settings": dotted(*(_setting(*pair) for pair in loop.settings.items())),
        "ticks": dotted(*(f"{count:,} {what}" for what, count in counts.items())),
        "items": loop.item_count and f"{loop.item_count:,} seen, {loop.items_waiting:,} waiting",
        "commands": f"{loop.failed_commands:,} failed" if loop.failed_commands else None,
        "cost": dotted(_cost(loop, loop.cost), today),
    }
    for label, fact in facts.items():
        if fact:
            context.out.write(f"  {label:<10}", "dim")
            context.out.write(f"{one_line(fact, 1000)}\n")
    for finding in loop.condition.findings:
        context.out.write(f"  {finding.level:<10}", "dim")
        context.out.write(f"{finding_text(finding)}\n", LEVEL_STYLES[finding.level])
        show_output(finding, context.out, 12)
    if loop.items:
        context.out.line()
        show_items(loop.items, context.out)
    if ticks := [*loop.history, *loop.under_way]:
        context.out.line()
        table(
            ("TICK", "DUE", "OUTCOME", "RUN", "COST", "WHY"),
            (_tick(loop, t) for t in ticks),
            context.out,
        )


def show_items(items: list[ItemView], stream: OutputStream) -> None:
    table(("ITEM", "STATE", "RUN", "COST", "ABOUT"), map(_item, items), stream)


def _item(item: ItemView) -> tuple[object, ...]:
    run = f"{item.run_id} ({item.runs} runs)" if item.runs > 1 else item.run_id or ""
    about = dotted(item.title, item.message, *list(item.links.values())[-1:])
    return item.key, item.state.replace("_", " "), run, cost_text(item.cost or None, None, 0), about


def _cost(view: LoopView | TickView, amount: float | None) -> str:
    return cost_text(amount or None, view.estimated_cost, view.turns_without_cost)


def _row(loop: LoopView) -> tuple[object, ...]:
    wait = (loop.next_firings[0] - datetime.now(UTC)).total_seconds() if loop.next_firings else None
    coming = "" if wait is None else f"in {format_duration(round(wait))}" if wait >= 1 else "now"
    coming = _AFTER_RUN if loop.waits_for_run else coming
    last = f"{_outcome(loop.last_run)} {ago(loop.last_run.due_at)}" if loop.last_run else ""
    cost, owner = _cost(loop, loop.cost), loop.owner or "-"
    status = condition_cell(loop.condition)
    return loop.name, status, loop.schedule, coming, last, loop.runs, cost, owner, loop.task


def _outcome(tick: TickView) -> str:
    return status_text(tick.outcome, tick.failed_branches)


def _tick(loop: LoopView, tick: TickView) -> tuple[object, ...]:
    number = f"{tick.tick}-{tick.tick + tick.count - 1}" if tick.count > 1 else tick.tick
    why = dotted(
        None if tick.cause in ("schedule", "item") else tick.cause.replace("_", "-"),
        tick.key and f"item {tick.key}",
        f"{tick.reason}: {tick.message}" if tick.reason else tick.message,
    )
    cost = _cost(tick, tick.cost)
    return number, _local(loop, tick.due_at), _outcome(tick), tick.run_id or "", cost, why


def _setting(camel: str, value: object) -> str:
    name = "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in camel)
    if isinstance(value, int | float) and name.endswith(("timeout", "backoff", "jitter")):
        value = format_duration(value)
    return f"{flag_of(name.removesuffix('_runs'))} {value}"


def _local(loop: LoopView, moment: datetime) -> str:
    return f"{moment.astimezone(ZoneInfo(loop.time_zone)):%Y-%m-%d %H:%M:%S %Z}"
