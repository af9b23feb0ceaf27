"""Checking and applying the actions that an agent takes with the tool in one turn.

The tool checks each action, so that the agent sees a refusal at once. The router checks them all
again, so that an agent gains nothing by editing the tool's files.
"""

import re
from typing import NamedTuple

from msgspec.structs import replace

from acpq.errors import AcpqError, UsageError
from acpq.presets.engine import gates, parallel, tasks_and_memory
from acpq.presets.engine.topology import BOOKKEEPING, GIVE_UP, allowed
from acpq.wire.presets import (
    AddMemory,
    AddTask,
    EditTask,
    EmitEvent,
    Preset,
    PresetState,
    RemoveMemory,
    ToolAction,
)

LONGEST_PAYLOAD = 20_000
TOPIC = re.compile(r"[^\s]{1,200}")


class ToolReply(NamedTuple):
    is_accepted: bool
    message: str


class TurnActions:
    """Applies a turn's actions. Updates the tasks and the memory in `state` in place."""

    def __init__(self, preset: Preset, state: PresetState, *, may_emit: bool = True) -> None:
        self.emitted: EmitEvent | None = None  # the last event that routes
        self.claim: EmitEvent | None = None
        self.topics: list[str] = []
        self.question = ""
        self.refusal = ""  # the last refusal, unless an event was accepted after it
        self.invalid = 0
        self.for_project: list[AddMemory | RemoveMemory] = []
        self._preset = preset
        self._state = state
        self._may_emit = may_emit
        self._task_ids: dict[str, str] = {}

    def apply(self, action: ToolAction) -> ToolReply:
        try:
            if isinstance(action, EmitEvent):
                return self._emit(action)
            return ToolReply(True, self._change_state(action))
        except AcpqError as error:
            if isinstance(action, EmitEvent):
                self.invalid, self.refusal = self.invalid + 1, str(error)
            return ToolReply(False, str(error))

    def _emit(self, event: EmitEvent) -> ToolReply:
        preset, topic = self._preset, event.topic
        if self._state.doing == "branches":
            check_event(event)
            return ToolReply(True, f"noted {topic}; in a branch an event routes nothing")
        if not self._may_emit and self._state.doing != "review":
            raise UsageError("a hook emits no events; use `acpq emit`, or `mutate` on pre_emit")
        if not self._may_emit:
            raise UsageError("a review emits no events; end your reply with the verdict")
        check_event(event)
        if topic == preset.ask_event:
            self.question = tasks_and_memory.checked_text(
                event.payload, "the question", LONGEST_PAYLOAD
            )
            return ToolReply(True, f"emitted {topic}; end your turn, and the next gets the answer")
        if topic in BOOKKEEPING and topic not in allowed(preset, self._state.event.topic):
            self.topics.append(topic)
            return ToolReply(True, f"emitted {topic}")
        if parallel.is_wave_request(preset, topic):
            parallel.check_wave_request(preset, self._state.event.topic, event)
        else:
            self._check_allowed(topic)
        for gate in preset.gates:
            if gate.event == topic and (failure := gates.gate_failure(gate, event.payload)):
                self._route(EmitEvent(failure.event, f"{failure.reason}\n{event.payload}".strip()))
                self.refusal = failure.reason
                return ToolReply(
                    False, f"{failure.reason}. Unless you emit again, {failure.event} counts"
                )
        if topic == preset.completion and (tasks := tasks_and_memory.blocking(self._state.tasks)):
            raise UsageError(f"{topic} waits for open tasks: {', '.join(tasks)}; complete them")
        self._route(event)
        return ToolReply(True, f"emitted {topic}")

    def _check_allowed(self, topic: str) -> None:
        choices = allowed(self._preset, self._state.event.topic)
        if not choices and topic in (stage.on_pass for stage in self._preset.parallel.stages):
            raise UsageError(f"{topic} is for a stage to emit, once its branches have answered")
        if choices and topic not in (*choices, GIVE_UP):
            raise UsageError(f"{topic} is not allowed in this turn; emit {' or '.join(choices)}")

    def _route(self, event: EmitEvent) -> None:
        self.emitted, self.refusal = event, ""
        self.topics.append(event.topic)
        if event.topic == self._preset.completion:
            self.claim = event
        elif self._preset.must_be_last or event.topic == GIVE_UP:
            self.claim = None

    def _change_state(self, action: AddTask | EditTask | AddMemory | RemoveMemory) -> str:
        state = self._state
        match action:
            case AddTask(task):
                self._task_ids[task.id] = tasks_and_memory.add_task(state, task).id
                return self._task_ids[task.id]
            case EditTask():
                tasks_and_memory.edit_task(
                    state, replace(action, id=self._task_ids.get(action.id, action.id))
                )
                return f"{action.action}d {action.id}"
            case AddMemory(entry, in_project=True):
                state.memory = tasks_and_memory.changed(state.memory, RemoveMemory(entry.id))
                self.for_project.append(action)
                return f"stored {entry.id} for the project"
            case AddMemory(entry):
                state.memory = tasks_and_memory.changed(state.memory, action)
                return f"stored {entry.id} for this run"
            case _:
                if all(entry.id != action.id for entry in state.memory):
                    self.for_project.append(action)
                state.memory = tasks_and_memory.changed(state.memory, action)
                return f"removed {action.id}"


def check_event(event: EmitEvent) -> None:
    if not TOPIC.fullmatch(event.topic):
        raise UsageError("an event's name is one word; put the summary in an argument of its own")
    if len(event.payload) > LONGEST_PAYLOAD:
        raise UsageError(
            f"the summary is longer than {LONGEST_PAYLOAD:,} characters; put the rest in a file"
        )
