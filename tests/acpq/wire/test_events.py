"""The types of events: what they store, and what they read."""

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

TYPES = event_types()
TICK = {"tick": 1, "due": 2.0, "cause": "schedule", "outcome": "completed"}


def event(kind, data):
    return Event(1, kind, 1.0, "run", data, "node", "1.0", 1, 1)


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
