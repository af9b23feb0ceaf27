"""A role loop as it goes: a heading for each turn, what its agent says, and where it hands over."""

from acpq.client.runs.handle import RunHandle
from acpq.history.views import RunSummary
from acpq.presets.engine.graph import FINISH, OURS
from acpq.util.text import counted, one_line
from acpq.wire import preset_events
from acpq.wire.events import Event
from acpq.wire.run_events import StepFinishedEvent
from acpq_cli.render.flows import TextFlowRenderer
from acpq_cli.render.formats import STATUS_STYLES, dotted, elapsed, usage_text
from acpq_cli.render.streams import Style, err, out


def progress_line(event: Event) -> tuple[str, Style] | None:
    """A role loop's own event in words, for any front end."""
    match body := event.body:
        case preset_events.PresetStartedEvent() if body.stages > 1:
            return (
                f"{body.preset} · step {body.stage} of {body.stages} in the chain",
                "bold",
            )
        case preset_events.IterationStartedEvent():
            count = f"iteration {body.iteration}/{body.limit}"
            return dotted(count, body.role, f"on {body.event}"), "cyan"
        case preset_events.ReviewStartedEvent():
            return f"metareview after iteration {body.iteration}", "cyan"
        case preset_events.TopicEmittedEvent():
            by = "" if body.source == "agent" else f" (by the {body.source})"
            return f"  → {body.topic}{by} {one_line(body.payload, 160)}".rstrip(), "green"
        case preset_events.TopicRefusedEvent():
            return f"  refused: {one_line(body.reason)}", "yellow"
        case preset_events.TasksChangedEvent():
            done = sum(task.done for task in body.tasks)
            return f"  tasks: {done} of {len(body.tasks)} done", "dim"
        case preset_events.IterationFinishedEvent() if body.outcome in ("continue", "interrupted"):
            return f"  {'no event' if body.outcome == 'continue' else 'interrupted'}", "yellow"
        case preset_events.AcceptanceFinishedEvent():
            failed = "; ".join(body.failed)
            return (f"not accepted: {failed}", "yellow") if failed else ("accepted", "green")
        case preset_events.ProgressMeasuredEvent():
            return f"  {body.name}: {body.value:g}", "dim"
        case preset_events.QuestionClosedEvent() if not body.answered:
            return "nobody answered in time; the loop goes on", "yellow"
        case preset_events.ReviewFinishedEvent():
            return f"  {body.verdict}: {one_line(body.reasoning)}", ""
    return None


class TextPresetRenderer(TextFlowRenderer):
    def __init__(self) -> None:
        super().__init__()
        self._tasks: object = None

    def show(self, event: Event) -> None:
        body = event.body
        # The same tasks come during the turn, and again after it.
        if isinstance(body, preset_events.TasksChangedEvent):
            if body.tasks == self._tasks:
                return
            self._tasks = body.tasks
        if not event.is_update and (line := progress_line(event)):
            self._say(event, "", apart=True)
            err.line(*line)
        elif (
            not isinstance(body, StepFinishedEvent)
            or body.outcome in ("lost", "held")
            or body.retry_in is not None
        ):
            super().show(event)
        else:
            self._say(event, "", apart=True)
            if body.outcome != "ok" and not (event.node or "").rpartition("/")[2].startswith(OURS):
                err.line(f"  the turn ended: {body.outcome}", "red")

    async def conclude(self, handle: RunHandle, run: RunSummary) -> None:
        result = (await handle.show(steps=False)).outputs.get(FINISH, {}) if run.ok else {}
        if summary := result.get("summary"):
            out.line(summary.strip())
        count = result.get("iterations")
        turns = None if count is None else counted(count, "iteration")
        took, used = elapsed(run.created_at, run.ended_at), usage_text(run.usage)
        said = dotted(f"run {run.run_id} {run.status}", turns, result.get("reason"), took, used)
        err.line(said, STATUS_STYLES.get(run.status, ""))
        if run.is_final and not run.ok and "runs retry" not in (run.error or ""):
            err.line(f"To go on from here: acpq runs retry {run.run_id}", "dim")
