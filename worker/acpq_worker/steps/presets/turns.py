"""One turn of a role, or of the reviewer, in a session of its own."""

import re
import time
from collections.abc import Sequence

import anyio
import msgspec
from msgspec.structs import replace

from acpq.bus.records import presets
from acpq.config.home import cannot_write
from acpq.presets.engine import prompts
from acpq.presets.engine.state import apply_messages
from acpq.presets.engine.topology import suggested
from acpq.presets.engine.turn_actions import TurnActions
from acpq.presets.tool.files import ToolFiles, TurnInput, state_directory
from acpq.util.ids import derived_id, new_id
from acpq.wire.preset_checks import Restrictions
from acpq.wire.preset_events import (
    IterationStartedEvent,
    ReviewStartedEvent,
    TasksChangedEvent,
    TopicEmittedEvent,
    TopicRefusedEvent,
)
from acpq.wire.presets import (
    EmitEvent,
    GiveGuidance,
    MemoryEntry,
    PresetPlan,
    PresetRole,
    PresetState,
    ToolAction,
    TurnReport,
)
from acpq.wire.sessions import Conversation
from acpq_worker.agents.conversation import ConversationSpec
from acpq_worker.agents.limited_turns import open_for_turns
from acpq_worker.agents.pool import AgentPool
from acpq_worker.jobs.attempt import Attempt, StepError
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.steps.presets import variables
from acpq_worker.steps.presets.changes import has_changed_since
from acpq_worker.steps.presets.restricted import (
    prompt_past_refusals,
    restricted,
    strictest,
    told_to_agent,
)

_REPLY_CHARACTERS = 8000
_WATCH_SECONDS = 0.25
_TRANSIENT = re.compile(
    r"\b(50[0234]|529)\b|overloaded|server.error|unavailable|bad gateway|timed? ?out|try again"
    r"|ECONN|ENOTFOUND|EAI_AGAIN|connection (error|reset|refused|closed)|stream disconnected",
    re.IGNORECASE,
)


class RoleTurn:
    def __init__(
        self,
        agents: AgentPool,
        attempt: Attempt,
        job_env: JobEnvironment,
        plan: PresetPlan,
        state: PresetState,
        *,
        role: PresetRole | None = None,
        origin: str | None = None,
    ) -> None:
        self._agents = agents
        self._attempt = attempt
        self._job_env = job_env
        self._plan = plan
        self._state = state
        self._preset = plan.presets[state.stage]
        self._role = role or suggested(self._preset, state.event.topic)[0]
        self._is_review = state.doing == "review"
        self._tool_files = ToolFiles(state_directory(job_env.cwd, origin or state.origin))
        self._turn_actions = TurnActions(self._preset, state, may_emit=not self._is_review)
        self._acts: list[ToolAction] = []
        self._tasks = list(state.tasks)

    async def take(self) -> TurnReport:
        state, store, tool_files, attempt = (
            self._state,
            self._agents.store,
            self._tool_files,
            self._attempt,
        )
        iteration = state.iteration + (not self._is_review)
        messages = await presets.read_messages(store, state.origin, state.messages_read)
        apply_messages(self._preset, state, messages)
        project = await presets.read_memory(store, self._plan.project)
        prompt = self._prompt(project)
        restrictions, job_env, preset = self._restrictions(), self._job_env, self._preset
        prompt += told_to_agent(restrictions)
        has_commands = preset.hooks or any(each.command for each in preset.acceptance)
        commit_before = await variables.head_commit(job_env) if has_commands else ""
        job_env.variables = job_env.variables | variables.for_agent(
            preset, state, attempt.job.run, tool_files.directory, prompt
        )
        if attempt.job.was_cut_short:
            prompt += "\n\nWhat you did with the loop's tool in the last turn was not kept."
        try:
            began = tool_files.open_turn(TurnInput(self._preset, state, project))
        except OSError as error:
            raise cannot_write(tool_files.directory, error) from error
        self._announce(iteration)
        self._shorten_to_runtime()
        try:
            async with restricted(
                attempt, job_env, tool_files, restrictions, audits_files=preset.audits_files
            ):
                is_interrupted = await self._converse(prompt)
        finally:
            tool_files.close_turn()
            self._show_acts()
        reply = attempt.turn_records[-1].reply if attempt.turn_records else ""
        if not self._is_review:
            tool_files.keep("prompt", iteration, prompt)
            tool_files.keep("output", iteration, reply)
        emitted = [act for act in self._acts if isinstance(act, EmitEvent)]
        # An agent that cannot run its tool apologises in new words each time.
        said = reply.strip() if emitted or not self._role.emits else ""
        signature = derived_id(said, msgspec.json.encode([emitted, state.tasks]).decode())
        is_repeat = self._preset.limits.stall and state.signatures.get(self._role.id) == signature
        return TurnReport(
            iteration,
            reply if len(reply) <= _REPLY_CHARACTERS else f"…{reply[-_REPLY_CHARACTERS:]}",
            state.messages_read,
            tuple(self._acts),
            promised=prompts.has_promise(self._preset, reply),
            interrupted=is_interrupted,
            signature=signature,
            changed_files=bool(is_repeat) and await has_changed_since(self._job_env, began),
            cost=attempt.cost,
            unpriced=attempt.usage.unpriced,
            commit_before=commit_before,
        )

    def _restrictions(self) -> Restrictions:
        if self._is_review and self._preset.review:
            return self._preset.review.restrictions
        roles = suggested(self._preset, self._state.event.topic)
        return strictest([role.restrictions for role in (self._role, *roles)])

    def _prompt(self, project: Sequence[MemoryEntry]) -> str:
        write = prompts.review_prompt if self._is_review else prompts.role_prompt
        return write(self._plan, self._state, project, self._tool_files.directory)

    def _announce(self, iteration: int) -> None:
        started = (ReviewStartedEvent if self._is_review else IterationStartedEvent)(
            preset=self._preset.name,
            iteration=iteration,
            limit=prompts.last_iteration(self._preset, self._state),
            role=None if self._is_review else self._role.id,
            event=self._state.event.topic,
        )
        if isinstance(started, IterationStartedEvent):
            started = replace(started, messages_read=self._state.messages_read)
        self._attempt.events.emit(started)
        self._show_acts()

    def _shorten_to_runtime(self) -> None:
        scope, runtime = self._attempt.scope, self._preset.limits.runtime
        if runtime and self._state.run == self._attempt.job.run:
            left = self._state.since + runtime - time.time()
            scope.deadline = min(scope.deadline, anyio.current_time() + left)

    async def _converse(self, prompt: str) -> bool:
        """Take the turn. True if a person interrupted it."""
        failure: Exception | None = None
        async with anyio.create_task_group() as tasks:
            with anyio.CancelScope() as turn:
                tasks.start_soon(self._watch, turn)
                try:
                    async with open_for_turns(
                        self._agents, self._attempt, self._job_env, self._wanted()
                    ) as agent_conversation:
                        await prompt_past_refusals(
                            agent_conversation, self._attempt, self._tool_files, prompt
                        )
                except Exception as error:  # The task group would wrap it in an ExceptionGroup.
                    failure = error
            tasks.cancel_scope.cancel()
        if isinstance(failure, StepError) and failure.failure.code == "agent_error":
            is_passing = _TRANSIENT.search(failure.failure.message)
            raise StepError(replace(failure.failure, code="transient")) if is_passing else failure
        if failure:
            raise failure
        return turn.cancelled_caught

    def _wanted(self) -> ConversationSpec:
        options, review = self._attempt.job.options, self._preset.review
        agent, setup = options.agent, options.setup
        own = review.backend if review and self._is_review else self._role.backend
        for backend in (self._preset.backend, own):
            if backend.agent not in (None, agent):
                agent, setup = backend.agent or agent, setup.without_choices()
            setup = replace(
                setup, model=backend.model or setup.model, mode=backend.mode or setup.mode
            )
        return ConversationSpec(agent, self._job_env.cwd, setup, Conversation(new_id()), None)

    async def _watch(self, turn: anyio.CancelScope) -> None:
        """Show what the agent does with its tool, and look out for an interruption."""
        read = self._state.messages_read
        while True:
            await anyio.sleep(_WATCH_SECONDS)
            self._show_acts()
            messages = await presets.read_messages(self._agents.store, self._state.origin, read)
            read += len(messages)
            if any(
                isinstance(message, GiveGuidance) and message.interrupts for message in messages
            ):
                turn.cancel()

    def _show_acts(self) -> None:
        events = self._attempt.events
        for act in self._tool_files.acts()[len(self._acts) :]:
            self._acts.append(act)
            answer = self._turn_actions.apply(act)
            if isinstance(act, EmitEvent) and answer.is_accepted:
                events.emit(TopicEmittedEvent(act.topic, act.payload))
            elif isinstance(act, EmitEvent):
                events.emit(TopicRefusedEvent(act.topic, act.payload, reason=answer.message))
        if self._state.tasks != self._tasks:
            self._tasks = list(self._state.tasks)
            events.emit(TasksChangedEvent(self._tasks))
