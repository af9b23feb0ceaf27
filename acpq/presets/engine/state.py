"""A role loop's first state, and what people's messages do to its state."""

from collections.abc import Sequence

from msgspec.structs import replace

from acpq.presets.engine.topology import (
    START,
)
from acpq.presets.engine.turn_actions import TurnActions
from acpq.util.text import one_line
from acpq.wire.presets import (
    EmitEvent,
    GiveGuidance,
    IterationRecord,
    MessagesClosed,
    OperatorMessage,
    Preset,
    PresetState,
)

FULL_RECORDS = 4
_KEPT_RECORDS = 50
_HEADLINE_CHARACTERS = 120


def first_state(run: str, now: float) -> PresetState:
    return PresetState("", run, run, EmitEvent(START), agenda=["pre_run", "plan"], since=now)


def add_to_scratchpad(state: PresetState, record: IterationRecord) -> None:
    records = [*state.scratchpad, record][-_KEPT_RECORDS:]
    if len(records) > FULL_RECORDS:
        old = records[-FULL_RECORDS - 1]
        headline = one_line(old.text.strip().partition("\n")[0], _HEADLINE_CHARACTERS)
        records[-FULL_RECORDS - 1] = replace(old, text=headline)
    state.scratchpad = records


def apply_messages(preset: Preset, state: PresetState, messages: Sequence[OperatorMessage]) -> None:
    for message in messages:
        state.messages_read += 1
        if isinstance(message, GiveGuidance):
            state.guidance += [message.text] if message.text else []
        elif isinstance(message, EmitEvent):
            state.ordered.append(message)
        elif isinstance(message, MessagesClosed):
            state.sealed_by = message.run
        else:
            TurnActions(preset, state).apply(message)
