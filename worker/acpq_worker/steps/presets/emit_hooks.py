"""Hooks on `emit`. They run after the turn and outside the agent's reach, once for each event."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import deepcopy

import msgspec
from msgspec.structs import replace

from acpq.presets.engine.topology import may_promise
from acpq.presets.engine.turn_actions import TurnActions
from acpq.wire.preset_events import TopicEmittedEvent, TopicRefusedEvent
from acpq.wire.presets import (
    CommandsReport,
    EmitEvent,
    Hook,
    HookFailure,
    Preset,
    PresetState,
    ToolAction,
)
from acpq_worker.jobs.attempt import Attempt

# Runs a hook with further variables, and gives its failure, if any, and the end of its output.
RunHook = Callable[[Hook, dict[str, str]], Awaitable[tuple[HookFailure | None, str]]]


class EventChange(msgspec.Struct):
    topic: str | None = None
    payload: str | None = None


class EmitHooks:
    def __init__(self, attempt: Attempt, preset: Preset, state: PresetState, run: RunHook) -> None:
        assert state.held_turn is not None
        self._events = attempt.events
        self._hooks = preset.hooks
        self._turn = state.held_turn
        self._actions = TurnActions(preset, deepcopy(state))
        self._completion = preset.completion
        self._may_promise = may_promise(preset, state.event.topic)
        self._run = run
        self._faults: list[HookFailure] = []
        self._refusal = ""

    async def run(self) -> CommandsReport:
        """The report has the turn as it counts, with its events changed or left out."""
        acts: list[ToolAction] = []
        for act in self._turn.acts:
            kept = await self._before(act) if isinstance(act, EmitEvent) else act
            if kept is None:
                continue
            acts.append(kept)
            if self._actions.apply(kept).is_accepted and isinstance(kept, EmitEvent):
                await self._after(kept)
        # The promise replaces the completion event, and must be no way around that event's hooks.
        has_emitted = any(isinstance(act, EmitEvent) for act in self._turn.acts)
        if self._turn.promised and self._may_promise and not has_emitted:
            await self._before(EmitEvent(self._completion, self._turn.reply))
        promised = self._turn.promised and not self._refusal
        turn = replace(self._turn, acts=tuple(acts), promised=promised, refusal=self._refusal)
        return CommandsReport(tuple(self._faults), turn=turn)

    async def _before(self, emitted: EmitEvent) -> EmitEvent | None:
        event = emitted
        for hook in (each for each in self._hooks if each.phase == "pre_emit"):
            fault, output = await self._run(hook, _variables(event))
            if fault is None:
                event = _changed(event, output) if hook.mutates_event else event
            elif fault.on_error == "block":
                reason = f"the pre_emit hook {fault.what}"
                self._events.emit(TopicRefusedEvent(event.topic, event.payload, reason=reason))
                self._refusal = f"The event {event.topic} was refused: {reason}.\n{fault.output}"
                return None
            else:
                self._faults.append(fault)
        if event != emitted:
            self._events.emit(TopicEmittedEvent(event.topic, event.payload, "hook"))
        return event

    async def _after(self, event: EmitEvent) -> None:
        for hook in (each for each in self._hooks if each.phase == "post_emit"):
            if fault := (await self._run(hook, _variables(event)))[0]:
                self._faults.append(fault)


def _variables(event: EmitEvent) -> dict[str, str]:
    return {"EMIT_TOPIC": event.topic, "EMIT_PAYLOAD": event.payload}


def _changed(event: EmitEvent, output: str) -> EmitEvent:
    """A hook that prints no JSON object leaves the event as it is."""
    with suppress(msgspec.DecodeError):
        change = msgspec.json.decode(output, type=EventChange)
        payload = event.payload if change.payload is None else change.payload
        return EmitEvent(change.topic or event.topic, payload)
    return event
