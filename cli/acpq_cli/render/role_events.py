"""A role loop's own events in words."""

from acpq.presets.engine.fork_nodes import is_branch_node
from acpq.util.text import one_line
from acpq.wire import preset_events
from acpq.wire.events import Event
from acpq_cli.render.formats import dotted
from acpq_cli.render.streams import Style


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
        case preset_events.BranchesStartedEvent():
            return f"  side by side: {', '.join(body.roles)}", "dim"
        case preset_events.BranchesFinishedEvent():
            return "\n".join(f"  {line}" for line in body.branches), "" if body.passed else "yellow"
        case preset_events.TopicEmittedEvent() if is_branch_node(event.node or ""):
            return f"  a branch notes {body.topic} {one_line(body.payload, 160)}".rstrip(), "dim"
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
