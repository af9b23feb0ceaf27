"""One role loop: its state, its iterations, and the messages that an operator sends to it."""

from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict

from acpq.bus.layout import EVENTS
from acpq.bus.records import presets
from acpq.client.connection import ClientConnection
from acpq.client.runs.handle import RunHandle
from acpq.errors import UsageError, suggest
from acpq.history.journal import read_history
from acpq.history.reports import step_label
from acpq.history.views import RunSummary, StepAttempt, View, moment
from acpq.presets.engine import graph, tasks_and_memory
from acpq.presets.engine.prompts import last_iteration
from acpq.presets.engine.state import apply_messages, first_state
from acpq.presets.engine.topology import known_events, routed_to, suggested
from acpq.presets.engine.turn_actions import LONGEST_PAYLOAD, check_event
from acpq.presets.tool.files import state_directory
from acpq.util.text import well_formed
from acpq.wire.outcomes import FINAL, Usage
from acpq.wire.presets import (
    AddMemory,
    AddTask,
    EditTask,
    EmitEvent,
    GiveGuidance,
    MemoryEntry,
    OperatorMessage,
    Preset,
    PresetPlan,
    PresetState,
    PresetTask,
    RemoveMemory,
    TaskPriority,
)


class PresetStatus(NamedTuple):
    """The state as of the last finished step, with later operator messages applied."""

    plan: PresetPlan
    state: PresetState
    directory: str  # where its steps run
    updated: float

    @property
    def preset(self) -> Preset:
        return self.plan.presets[self.state.stage]


class PresetView(RunSummary, frozen=True, kw_only=True):
    preset: str
    chain: list[str]
    objective: str
    iteration: int  # the iteration under way, or else the last
    max_iterations: int
    role: str | None
    event: str
    stop_reason: str | None
    open_tasks: int
    pending_guidance: list[str]
    work_directory: str
    state_directory: str
    updated_at: datetime


class Iteration(View, frozen=True, kw_only=True):
    iteration: int
    role: str
    event: str | None  # the event that started the iteration
    emitted: str | None
    outcome: str
    seconds: float | None
    usage: Usage
    prompt: str
    output: str


def _of_branches(number: int, title: str, steps: list[StepAttempt], usage: Usage) -> Iteration:
    """A stage or a wave as one iteration, with the prompt and the reply of each branch."""
    starts = [step.started_at for step in steps if step.started_at]
    ends = [step.ended_at for step in steps if step.ended_at]
    names = [step_label(step.node.rpartition("/")[2], step.branch, None) for step in steps]
    named = list(zip(names, steps, strict=True))
    return Iteration(
        iteration=number,
        role=title,
        event=None,
        emitted=None,
        outcome="running" if len(ends) < len(steps) else steps[-1].outcome,
        seconds=(max(ends) - min(starts)).total_seconds() if starts and ends else None,
        usage=usage,
        prompt="\n\n".join(f"# {name}\n{step.prompt or ''}" for name, step in named),
        output="\n\n".join(f"# {name}: {s.outcome}\n{s.reply or ''}" for name, s in named),
    )


class PresetRun:
    def __init__(self, link: ClientConnection, handle: RunHandle) -> None:
        self.handle = handle
        self.run_id = handle.run_id
        self._link = link

    async def current_state(self) -> PresetStatus:
        store = self._link.store
        history = await read_history(store, self.run_id)
        plan = msgspec.json.decode(
            await store.objects.get_json(history.spec.input), type=PresetPlan
        )
        state, directory = first_state(self.run_id, history.head.created), history.head.cwd
        if stored := history.outputs().get(graph.ROUTE):
            state = msgspec.json.decode(await store.objects.get_json(stored), type=PresetState)
        own_steps = [each for each in history.finished if not each.step.branch]
        worktree = own_steps[-1].result.worktree if own_steps else None
        if worktree and worktree.directory:
            directory = f"{worktree.directory}/{worktree.origin.subdirectory}".rstrip("/")
        messages = await presets.read_messages(store, state.origin, state.messages_read)
        apply_messages(plan.presets[state.stage], state, messages)
        last_event = (
            None if history.head.status in FINAL else await store.js.last(EVENTS, self.run_id)
        )
        return PresetStatus(
            plan, state, directory, last_event.time if last_event else history.updated
        )

    async def show(self) -> PresetView:
        summary, current = await self.handle.summary(), await self.current_state()
        plan, state, preset = current.plan, current.state, current.preset
        is_in_turn = state.doing in ("turn", "branches") and not summary.is_final
        work = state.parallel
        role = work.title if work else suggested(preset, state.event.topic)[0].id
        ending = summary.failure.code if summary.failure else state.reason
        return PresetView(
            **asdict(summary),
            preset=preset.name,
            chain=[each.name for each in plan.presets],
            objective=plan.objective,
            iteration=state.iteration + is_in_turn,
            max_iterations=last_iteration(preset, state),
            role=role if is_in_turn else None,
            event=preset.completion if summary.ok else state.event.topic,
            stop_reason=ending if summary.is_final else None,
            open_tasks=sum(not task.done for task in state.tasks),
            pending_guidance=state.guidance,
            work_directory=current.directory,
            state_directory=str(state_directory(current.directory, state.origin)),
            updated_at=moment(current.updated),
        )

    async def iterations(self) -> list[Iteration]:
        """Each iteration has its last attempt's prompt and reply, and all its attempts' usage."""
        found: dict[int, Iteration] = {}
        number, title, branches = 1, "", dict[str, StepAttempt]()
        for step in (await self.handle.show()).steps:
            name = step.node.rpartition("/")[2]
            if step.node == graph.ROUTE and step.outcome == "ok":
                state = msgspec.convert(step.output, PresetState)
                if state.scratchpad and (record := state.scratchpad[-1]).iteration == number:
                    facts = {
                        "event": record.event,
                        "emitted": record.emitted,
                        "outcome": record.outcome,
                    }
                    found[number] = msgspec.structs.replace(found[number], **facts)
                number, branches = state.iteration + 1, {}
                title = state.parallel.title if state.parallel else ""
            elif step.kind == "acp" and step.branch:
                branches[step.branch] = step
                spent = found[number].usage + step.usage if number in found else step.usage
                found[number] = _of_branches(number, title, list(branches.values()), spent)
            elif step.kind == "acp" and name != graph.REVIEW:
                took = (
                    step.ended_at - step.started_at if step.started_at and step.ended_at else None
                )
                found[number] = Iteration(
                    iteration=number,
                    role=name,
                    event=None,
                    emitted=None,
                    outcome=step.outcome,
                    seconds=took.total_seconds() if took else None,
                    usage=found[number].usage + step.usage if number in found else step.usage,
                    prompt=step.prompt or "",
                    output=step.reply or "",
                )
        return list(found.values())

    async def guide(self, text: str, *, interrupt: bool = False, key: str | None = None) -> None:
        """Add guidance to the next prompt. With `interrupt`, end the turn under way first.

        A repeat with the same `key` adds nothing.
        """
        text = tasks_and_memory.checked_text(text, "the guidance", LONGEST_PAYLOAD)
        await self._send(GiveGuidance(text, interrupt, key))

    async def interrupt(self) -> None:
        """End the turn under way. The loop goes on with another."""
        await self._send(GiveGuidance(interrupts=True))

    async def emit(self, topic: str, payload: str = "") -> None:
        """Route on this event once the turn under way has ended."""
        check_event(event := EmitEvent(well_formed(topic), well_formed(payload)))
        preset = (await self.current_state()).preset
        if topic not in known_events(preset) and not routed_to(preset, topic):
            advice = suggest(topic, known_events(preset))
            raise UsageError(f"{preset.name} has no event {topic!r}; {advice}")
        await self._send(event)

    async def add_task(
        self, text: str, priority: TaskPriority = "normal", *, soft: bool = False
    ) -> PresetTask:
        state = await self._send(
            AddTask(PresetTask("", tasks_and_memory.checked_text(text, "the task"), priority, soft))
        )
        return state.tasks[-1]

    async def edit_task(self, edit: EditTask) -> None:
        await self._send(msgspec.structs.replace(edit, text=well_formed(edit.text)))

    async def remember(self, entry: MemoryEntry) -> None:
        await self._send(AddMemory(entry))

    async def forget(self, entry_id: str) -> None:
        await self._send(RemoveMemory(entry_id))

    async def _send(self, message: OperatorMessage) -> PresetState:
        """Store the message, and give the state with the message applied."""
        summary = await self.handle.summary()
        while True:
            state = (await self.current_state()).state
            is_keyed = isinstance(message, GiveGuidance) and message.key
            if is_keyed and message in await presets.read_messages(
                self._link.store, state.origin, 0
            ):
                return state
            if summary.ok or state.sealed_by == self.run_id or state.next == graph.FINISH:
                raise UsageError(
                    f"the run {self.run_id} has completed its turns; start another with `acpq run`"
                )
            if isinstance(message, AddTask):
                tasks_and_memory.add_task(state, message.task)
            elif isinstance(message, EditTask):
                tasks_and_memory.edit_task(state, message)
            elif isinstance(message, AddMemory | RemoveMemory):
                state.memory = tasks_and_memory.changed(state.memory, message)
            if await presets.write_message(
                self._link.store, state.origin, state.messages_read + 1, message
            ):
                break
        if summary.is_final:
            self._link.notice(
                f"the run has ended; this counts after `acpq runs retry {self.run_id}`"
            )
        return state
