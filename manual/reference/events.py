"""The types of events. Their names and fields come from the structs in `acpq/wire`."""

from collections.abc import Iterator

from acpq.wire import Wire, loop_events, preset_events, run_events
from acpq.wire.events import EventBody, event_types
from manual.reference.markdown import code, require_same, table

_SECTIONS = {"Runs and sessions": run_events, "Role loops": preset_events, "Loops": loop_events}
_WHEN = {
    "run_accepted": "First",
    "step_held": "A step asks for its `Limit`, or waits for a place in a fork",
    "step_on_hold": "It [waits at a limit](limits.md)",
    "login_asked": "A login needs a person",
    "step_queued": "An attempt waits for a worker. It comes again after a lost attempt",
    "step_started": "A worker has it",
    "setup_started": "A worktree's set-up command begins. Its output comes as `log`",
    "setup_finished": "That command ended",
    "log": "A function printed",
    "turn_started": "An agent's turn begins",
    "turn_finished": "It ended",
    "update": "The agent sent an ACP session update",
    "stray_update": "It sent one that is no part of a reply",
    "frame": "The prompt was sent (unless it is large), the agent made a request, "
    "or it was answered",
    "stderr": "The agent wrote there, under `verbose`",
    "permission_asked": "A request waits for a person",
    "permission": "A request was [decided](permissions.md#the-record)",
    "notice": "There is something to know, such as that a reply is asked for again",
    "spent": "A cost was reported",
    "step_paused": "A checkpoint has its summary, or a subflow its input",
    "checkpoint": "A checkpoint waits for an answer",
    "answer_given": "An answer came",
    "answer_refused": "It did not fit",
    "step_finished": "An attempt ended",
    "forked": "Branches or a subflow begin",
    "branch_finished": "One of them ended",
    "run_waiting": "All that is left waits for a person",
    "run_stopping": "After a cancel, a timeout or a limit",
    "run_finished": "Last",
    "turn_granted": "In a session's log: the events of this run come next",
    "session_closed": "Last in a session's log",
    "preset_started": "A preset begins",
    "iteration_started": "A role's turn begins",
    "review_started": "A metareview's turn begins. It has no role",
    "event_emitted": "A topic was emitted",
    "event_refused": "A topic was refused",
    "tasks_changed": "The list of tasks changed",
    "iteration_finished": "A role's turn ended",
    "branches_started": "A stage or a wave begins",
    "branches_finished": "It ended",
    "acceptance_finished": "The acceptance checks ended",
    "progress_measured": "A measure of progress was taken",
    "question_closed": "A question to a person is no longer open",
    "review_finished": "A metareview ended",
    "preset_finished": "A preset ended",
    "loop_created": "First",
    "loop_updated": "The loop was defined anew",
    "loop_paused": "It was paused",
    "loop_resumed": "It was resumed",
    "loop_removed": "It was removed",
    "loop_ended": "It came to its end",
    "loop_backing_off": "It waits for quota",
    "tick_started": "A tick starts its run",
    "tick_finished": "A tick's run ended",
    "tick_skipped": "One or more ticks started no run",
    "items_held": "A budget or a ceiling keeps the waiting items from starting",
    "item_closed": "An item was withdrawn, or is finished",
    "check_failed": "A condition could not be tested",
    "hook_failed": "A hook failed",
}
# For the fields whose names do not say enough. The first word is a type that has the field; a
# type that inherits the field from the same base gets the same note.
_FIELD_NOTES = {
    "run_accepted session": "for a saved one",
    "step_held limit": "the key of a `Limit`",
    "step_queued needs": "the agent that a worker must have",
    "turn_started sessionId": "the agent's own",
    "frame method": "of the request, if the frame is its result",
    "spent cost": "of the attempt",
    "spent total": "of the run",
    "answer_given answer": "its id",
    "step_finished final": "no attempt follows",
    "step_finished output": "if small",
    "event_emitted source": "`agent`, `operator`, a hook, a stage or a wave",
    "tasks_changed tasks": "each with `id` and `text`, and where they apply `priority`, `soft` "
    "and `done`",
    "branches_finished branches": "a line on each",
    "loop_backing_off fallback": "the agent that takes over",
    "tick_started key": "the item that the run is for",
    "tick_finished reason": "why it was skipped, or the failure's code",
    "tick_finished through": "when the last of `count` skipped ticks was due",
    "item_closed state": "`withdrawn` or `finished`",
}


def blocks() -> Iterator[str]:
    modules = {module.__name__ for module in _SECTIONS.values()}
    types = {tag: kind for tag, kind in event_types().items() if kind.__module__.startswith("acpq")}
    require_same("events", types, _WHEN)
    require_same("modules of events", (kind.__module__ for kind in types.values()), modules)
    notes = {}
    for key, note in _FIELD_NOTES.items():
        tag, field = key.split()
        notes[_declarer(types[tag], field), field] = f" ({note})"
    yield "# Events"
    yield (
        "These are the values of an [event's](client.md#events) `type`, each with the fields of "
        "its `data`. A field that does not apply is left out. Ignore types and fields that you "
        "do not know."
    )
    for heading, module in _SECTIONS.items():
        yield f"## {heading}"
        tags = [tag for tag in _WHEN if types[tag].__module__ == module.__name__]
        rows = [(code(tag), _WHEN[tag], _data(types[tag], notes)) for tag in tags]
        yield table(("`type`", "When", "`data`"), rows)


def _declarer(kind: type[EventBody], field: str) -> type:
    structs = [base for base in kind.__mro__ if issubclass(base, Wire)]
    having = [base for base in structs if field in base.__struct_encode_fields__]
    if not having:
        raise LookupError(f"{kind.__name__} has no field {field}; remove the note on it")
    return having[-1]


def _data(kind: type[EventBody], notes: dict[tuple[type, str], str]) -> str:
    if issubclass(kind, run_events.SessionUpdateEvent):
        return "`sessionId` and `update`, as the agent sent them"
    fields = kind.__struct_encode_fields__
    return ", ".join(code(f) + notes.get((_declarer(kind, f), f), "") for f in fields)
