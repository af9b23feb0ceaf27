"""A role loop's first state, and what people's messages do to its state."""

from collections.abc import Sequence

from acpq.presets.engine.topology import (
    START,
)
from acpq.presets.engine.turn_actions import TurnActions
from acpq.wire.presets import (
    EmitEvent,
    GiveGuidance,
    MessagesClosed,
    OperatorMessage,
    Preset,
    PresetState,
)


def first_state(run: str, now: float) -> PresetState:
    return PresetState("", run, run, EmitEvent(START), agenda=["pre_run", "plan"], since=now)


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
