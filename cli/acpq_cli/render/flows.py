"""A flow's run in each format."""

from acpq.acp.content import chunk_text
from acpq.acp.frames import Json
from acpq.client.runs.handle import RunHandle
from acpq.history.reports import step_label
from acpq.history.views import RunSummary
from acpq.presets.engine.graph import OURS
from acpq.util.durations import format_duration
from acpq.util.text import counted, one_line
from acpq.wire import run_events
from acpq.wire.events import Event
from acpq_cli.render.formats import (
    STATUS_STYLES,
    dotted,
    elapsed,
    show_json,
    status_style,
    status_text,
    usage_text,
)
from acpq_cli.render.role_events import progress_line
from acpq_cli.render.setup import SetupLines
from acpq_cli.render.streams import err, notice, out
from acpq_cli.render.view import RunRenderer

_LONGEST_LINE = 4000
_NOT_ENDED = ("lost", "moved", "held")


class TextFlowRenderer(RunRenderer):
    """What steps log and agents say, a line for each step as it ends, and then the outputs."""

    def __init__(self) -> None:
        self._unfinished_lines: dict[str | None, str] = {}  # by branch
        self._setups = SetupLines()

    def show(self, event: Event) -> None:
        body = event.body
        if isinstance(body, run_events.UpdateEvent):
            self._show_update(event, body.update)
        elif isinstance(body, run_events.RunAcceptedEvent):
            err.line(f"{body.name} · run {event.run_id}", "bold")
        elif self._setups.show(event):
            pass
        elif line := progress_line(event):
            self._say(event, line[0], apart=True)
        elif isinstance(body, run_events.LogEvent):
            self._say(event, body.text)
        elif isinstance(body, run_events.PermissionEvent) and not body.allowed:
            self._say(event, f"[permission] {body.title}: refused by {body.by}", apart=True)
        elif isinstance(body, run_events.TurnFinishedEvent | run_events.StepPausedEvent):
            self._say(event, "", apart=True)
        elif isinstance(body, run_events.StepFinishedEvent) and body.outcome not in _NOT_ENDED:
            self._say(event, "", apart=True)
            # A role loop's own steps, such as `loop.route`, would drown its turns.
            if body.outcome != "ok" or not (event.node or "").startswith(OURS):
                err.line(step_line(event, body), STATUS_STYLES.get(body.outcome, ""))
        else:
            super().show(event)

    def _show_update(self, event: Event, update: Json) -> None:
        if update.get("sessionUpdate") == "agent_message_chunk":
            self._say(event, chunk_text(update))
        elif update.get("sessionUpdate") == "tool_call":
            self._say(event, f"[tool] {one_line(str(update.get('title')))}", apart=True)

    def _say(self, event: Event, text: str, *, apart: bool = False) -> None:
        """Whole lines only, so that branches do not write into each other's lines."""
        before = self._unfinished_lines.pop(event.branch, "")
        *lines, rest = (f"{before}\n{text}\n" if apart else before + text).split("\n")
        if len(rest) > _LONGEST_LINE:
            lines.append(rest)
        elif rest:
            self._unfinished_lines[event.branch] = rest
        for line in filter(str.strip, lines):
            err.line(f"  {step_label(event.node, event.branch, event.label)} │ {line}", "dim")

    async def conclude(self, handle: RunHandle, run: RunSummary) -> None:
        out.json((await handle.show(steps=False)).outputs, pretty=True)
        took = elapsed(run.created_at, run.ended_at)
        steps = counted(run.step_count, "step")
        status = status_text(run.status, run.failed_branches)
        summary = dotted(f"run {run.run_id} {status}", steps, took, usage_text(run.usage))
        err.line(summary, status_style(status))
        if run.is_final and not run.ok:
            err.line(f"To go on from here: acpq runs retry {run.run_id}", "dim")
        elif run.ok and run.failed_branches:
            err.line(f"To redo what failed: acpq runs retry {run.run_id}", "dim")


class QuietFlowRenderer(RunRenderer):
    def show(self, event: Event) -> None:
        if isinstance(event.body, run_events.RunAcceptedEvent):
            out.line(event.run_id)
        super().show(event)

    async def conclude(self, handle: RunHandle, run: RunSummary) -> None:
        if run.ok and run.failed_branches:
            notice(f"the run {status_text(run.status, run.failed_branches)}")


class JsonFlowRenderer(RunRenderer):
    async def conclude(self, handle: RunHandle, run: RunSummary) -> None:
        show_json(await handle.show())


def step_line(event: Event, body: run_events.StepFinishedEvent) -> str:
    took = None if body.seconds is None else format_duration(body.seconds)
    again = None if body.retry_in is None else f"again in {format_duration(body.retry_in)}"
    return dotted(
        f"{step_label(event.node, event.branch, event.label)} {body.outcome}",
        f"attempt {event.attempt}" if event.attempt != 1 else None,
        "kept" if body.kept else took,
        usage_text(body.usage),
        one_line(body.error or ""),
        again,
    )
