"""A role loop as it goes: a heading for each turn, what its agent says, and where it hands over."""

from acpq.client.runs.handle import RunHandle
from acpq.history.views import RunSummary
from acpq.presets.engine.graph import FINISH, OURS
from acpq.util.text import counted, one_line
from acpq.wire.events import Event
from acpq_cli.render.flows import TextFlow
from acpq_cli.render.formats import STATUS_STYLES, dotted, elapsed, usage_text
from acpq_cli.render.streams import Style, err, out

# The events that tell a role loop's story.
JOURNALLED = frozenset(
    {
        "preset_started",
        "iteration_started",
        "event_emitted",
        "event_refused",
        "tasks_changed",
        "iteration_finished",
        "acceptance_finished",
        "checkpoint",
        "question_closed",
        "review_started",
        "review_finished",
        "preset_finished",
        "run_finished",
    }
)


def progress_line(event: Event) -> tuple[str, Style] | None:
    """A role loop's own event in words, for any front end."""
    data = event.data
    match event.type:
        case "preset_started" if data["stages"] > 1:
            return (
                f"{data['preset']} · step {data['stage']} of {data['stages']} in the chain",
                "bold",
            )
        case "iteration_started":
            count = f"iteration {data['iteration']}/{data['limit']}"
            return dotted(count, data["role"], f"on {data['event']}"), "cyan"
        case "review_started":
            return f"metareview after iteration {data['iteration']}", "cyan"
        case "event_emitted":
            by = " (by the operator)" if data["source"] == "operator" else ""
            return f"  → {data['topic']}{by} {one_line(data['payload'], 160)}".rstrip(), "green"
        case "event_refused":
            return f"  refused: {one_line(data['reason'])}", "yellow"
        case "tasks_changed":
            done = sum(task.get("done", False) for task in data["tasks"])
            return f"  tasks: {done} of {len(data['tasks'])} done", "dim"
        case "iteration_finished" if data["outcome"] in ("continue", "interrupted"):
            return f"  {'no event' if data['outcome'] == 'continue' else 'interrupted'}", "yellow"
        case "acceptance_finished":
            failed = "; ".join(data["failed"])
            return (f"not accepted: {failed}", "yellow") if failed else ("accepted", "green")
        case "question_closed" if not data["answered"]:
            return "nobody answered in time; the loop goes on", "yellow"
        case "review_finished":
            return f"  {data['verdict']}: {one_line(data['reasoning'])}", ""
    return None


class TextPreset(TextFlow):
    def __init__(self) -> None:
        super().__init__()
        self._tasks: object = None

    def show(self, event: Event) -> None:
        data = event.data
        if event.type == "tasks_changed":  # Once as it happens, and again when it is recorded.
            if data["tasks"] == self._tasks:
                return
            self._tasks = data["tasks"]
        if line := progress_line(event):
            self._say(event, "", apart=True)
            err.line(*line)
        elif event.type != "step_finished" or data["outcome"] == "lost" or "retryIn" in data:
            super().show(event)
        else:
            self._say(event, "", apart=True)
            if data["outcome"] != "ok" and not (event.node or "").rpartition("/")[2].startswith(
                OURS
            ):
                err.line(f"  the turn ended: {data['outcome']}", "red")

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
