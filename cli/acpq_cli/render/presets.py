"""A role loop as it goes: a heading for each turn, what its agent says, and where it hands over."""

from acpq.client.runs.handle import RunHandle
from acpq.history.views import RunSummary
from acpq.presets.engine.graph import FINISH, OURS
from acpq.util.text import counted
from acpq.wire import preset_events
from acpq.wire.events import Event
from acpq.wire.run_events import StepFinishedEvent
from acpq_cli.render.flows import TextFlowRenderer
from acpq_cli.render.formats import STATUS_STYLES, dotted, elapsed, usage_text
from acpq_cli.render.role_events import progress_line
from acpq_cli.render.streams import err, out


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
            is_ours = (event.node or "").rpartition("/")[2].startswith(OURS)
            # The join says how each branch ended.
            if body.outcome != "ok" and not is_ours and not event.branch:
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
