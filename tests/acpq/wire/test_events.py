"""The types of events: what they store, what they read, and what the manual says of them."""

import re
from pathlib import Path

import msgspec
import pytest

from acpq.wire import loop_events, preset_events, run_events
from acpq.wire.events import Event, EventBody, event_types
from acpq.wire.outcomes import Usage
from acpq.wire.presets import PresetTask
from acpq_cli.dashboard.timeline import RunTimeline
from acpq_cli.render.flows import JsonFlowRenderer, QuietFlowRenderer, TextFlowRenderer
from acpq_cli.render.loops import event_line
from acpq_cli.render.presets import TextPresetRenderer
from acpq_cli.render.progress import FlowProgress
from acpq_cli.render.turns import JsonTurnRenderer, QuietTurnRenderer, TextTurnRenderer

MANUAL = Path(__file__).parents[3] / "docs" / "client.md"
TYPES = event_types()
TICK = {"tick": 1, "due": 2.0, "cause": "schedule", "outcome": "completed"}


def event(kind, data):
    return Event(1, kind, 1.0, "run", data, "node", "1.0", 1, 1)


def manual_rows():
    """The types in each row of the tables of events, and the names in its `data` column."""
    section = MANUAL.read_text().partition("\n## Events\n")[2].partition("\n## ")[0]
    rows = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("| `")]
    names = [(re.findall(r"`(\w+)`", row[0]), set(re.findall(r"`(\w+)`", row[-1]))) for row in rows]
    return [(types, fields) for types, fields in names if types != ["type"]]


def test_the_manual_lists_every_type_of_event_that_a_run_has():
    of_runs = {name for name, kind in TYPES.items() if kind.__module__ != loop_events.__name__}
    listed = [name for types, _ in manual_rows() for name in types]
    assert sorted(listed) == sorted(of_runs - {"turn_granted", "session_closed"})


def test_the_manual_lists_the_fields_of_each_type():
    internal = {"step_queued": {"needs"}, "permission_asked": {"toolCallId"}}
    other_words = {
        "step_held": {"Limit"},
        "event_emitted": {"agent", "operator"},
        "tasks_changed": set(PresetTask.__struct_encode_fields__),
    }
    for types, words in manual_rows():
        first = types[0]
        if first in ("update", "stray_update", "step_paused"):
            continue  # The agent chooses the fields, or the row refers to another row.
        fields = {field for name in types for field in TYPES[name].__struct_encode_fields__}
        assert words - other_words.get(first, set()) == fields - internal.get(first, set()), first


@pytest.mark.parametrize(
    ("body", "kind", "data"),
    [
        (run_events.StepHeldEvent(), "step_held", {}),
        (
            run_events.StepFinishedEvent("failed", usage=Usage(input_tokens=1), retry_in=0.0),
            "step_finished",
            {"outcome": "failed", "final": False, "usage": {"inputTokens": 1}, "retryIn": 0.0},
        ),
        (
            run_events.UpdateEvent({"sessionId": "s", "update": {"a": None}, "new": 1}),
            "update",
            {"sessionId": "s", "update": {"a": None}, "new": 1},
        ),
        (
            preset_events.TasksChangedEvent([PresetTask("1", "x")]),
            "tasks_changed",
            {"tasks": [{"id": "1", "text": "x"}]},
        ),
        (loop_events.TickFinishedEvent(**TICK, run_id="r"), "tick_finished", TICK | {"runId": "r"}),
    ],
)
def test_an_event_is_stored_as_a_type_and_a_dict_and_reads_back(body, kind, data):
    stored = msgspec.to_builtins(body.at(1.0))
    assert (stored["type"], stored.get("data", {})) == (kind, data)
    assert event(kind, data).body == body


def test_unknown_types_and_fields_are_passed_over():
    assert event("from_the_future", {"text": 1}).body == EventBody()
    assert event("log", {"text": "a", "colour": "red"}).body == run_events.LogEvent("a")


@pytest.mark.parametrize("kind", TYPES)
def test_an_event_that_lacks_its_fields_reads_and_renders(kind, capfd):
    # Every release has stored these fields of a tick.
    bare = event(kind, TICK if issubclass(TYPES[kind], loop_events.TickEndedEvent) else {})
    assert type(bare.body) is TYPES[kind]
    turns = TextTurnRenderer(True), QuietTurnRenderer(), JsonTurnRenderer(True)
    for renderer in (
        *turns,
        TextFlowRenderer(),
        QuietFlowRenderer(),
        JsonFlowRenderer(),
        TextPresetRenderer(),
    ):
        renderer.show(bare)
    event_line(bare)
    FlowProgress().see(bare)
    (timeline := RunTimeline()).see(bare)
    assert timeline.cursor == bare.cursor
