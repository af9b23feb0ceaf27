"""Doing a job's step, by its node's kind."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from acpq.acp.content import text_block
from acpq.bus.store import Store
from acpq.config.environment import load_environment
from acpq.config.home import Home
from acpq.flows.context import ContextData
from acpq.rules.items import item_text
from acpq.util.ids import derived_id, new_id
from acpq.util.jsontext import to_json
from acpq.util.limits import OUTPUT_BYTES
from acpq.util.text import one_line
from acpq.wire.control import AgentControl
from acpq.wire.graph import PRESET, SandboxMode
from acpq.wire.jobs import SAVED, CheckpointAnswer, ReusedOutput, SubflowOutputs
from acpq.wire.options import Place
from acpq.wire.outcomes import Failure
from acpq.wire.placement import Placement, PlacementQuery, Redirect
from acpq.wire.run_events import StepStartedEvent
from acpq.wire.sessions import Conversation
from acpq.wire.values import ForkItem, Value
from acpq_worker.agents.control import run_control
from acpq_worker.agents.conversation import ConversationSpec
from acpq_worker.agents.installed import has_agent
from acpq_worker.agents.limited_turns import open_for_turns
from acpq_worker.agents.logins import heeds_limits
from acpq_worker.agents.pool import AgentPool
from acpq_worker.hosts.pool import FlowHostPool
from acpq_worker.hosts.protocol import HostAction, HostRequest, NodePrompt
from acpq_worker.jobs.attempt import Attempt, MovedError, StepError
from acpq_worker.jobs.directories import directory_for, existing_directory, within
from acpq_worker.jobs.edge_values import needs_key_function
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.jobs.event_writer import WITH_NEXT
from acpq_worker.processes import Spawner
from acpq_worker.sandbox.bubblewrap import Bubblewrap
from acpq_worker.sandbox.jobs import JobSandbox

if TYPE_CHECKING:
    from acpq_worker.worktrees.capture import WorktreeCapture

_NULL = Raw(b"null")
_CACHED_LISTS = 8


class ForkItems:
    """Fan-outs' lists, split once, so that a branch costs the same however long its list is."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lists: OrderedDict[Value, list[Raw]] = OrderedDict()

    async def get(self, item: ForkItem) -> Raw:
        if (items := self._lists.get(item.items)) is None:
            encoded = await self._store.objects.get_json(item.items)
            items = self._lists[item.items] = msgspec.json.decode(encoded, type=list[Raw])
            if len(self._lists) > _CACHED_LISTS:
                self._lists.popitem(last=False)
        return items[item.index]


class WorkerServices(NamedTuple):
    """The parts of a worker that its steps use."""

    home: Home
    store: Store
    hosts: FlowHostPool
    agents: AgentPool
    items: ForkItems
    spawner: Spawner
    workspaces: Mapping[str, str]
    places: Sequence[Place]
    bubblewrap: Bubblewrap
    least_sandbox: SandboxMode


class StepRunner:
    def __init__(self, services: WorkerServices, attempt: Attempt) -> None:
        self._services = services
        self._objects = services.store.objects
        self._attempt = attempt
        self._job = attempt.job
        self._item = _NULL
        self._job_env: JobEnvironment | None = None
        self.capture: WorktreeCapture | None = None  # set if the step's files are to be saved

    async def perform(self) -> bytes:
        """The output, as JSON."""
        try:
            output = await self._output()
        finally:
            self._services.agents.logins.end_trials(self._attempt)
        if needs_key_function(self._job):
            try:
                keys = await self._in_host(self._job_env or self._surroundings(), "keys", output)
                self._attempt.computed_keys = msgspec.json.decode(keys)
            except StepError as error:  # Only the fork fails, and the step's output is kept.
                self._attempt.computed_keys = error.failure.message
        return output

    async def _output(self) -> bytes:
        job, label = self._job, None
        if job.item:
            self._item = await self._services.items.get(job.item)
            label = one_line(bytes(self._item)[:400].decode(errors="ignore"), 60)
        elif job.loop_item:
            self._item = Raw(await self._objects.get_json(job.loop_item))
        if job.workdir_ref:
            await self._check_placing()
        if job.placement_query:
            await self._locate(job.placement_query)
        if job.node.traits.is_paid and not job.step_input and heeds_limits(job):
            await self._check_login()
        started = StepStartedEvent(worker=self._services.agents.worker, item=label)
        self._attempt.events.emit(started, WITH_NEXT if job.node.traits.is_paid else 0)
        if job.left_behind and not job.left_behind.startswith(self._services.home.host_id):
            message = f"the files of earlier steps stay on the worker {job.left_behind}"
            if job.needs_files:
                advice = "`acpq runs retry` goes on without them, and --repo or --ship moves them"
                raise StepError(Failure("files_lost", f"{message}; {advice}"))
            self._attempt.notice(f"{message}; only --repo and --ship take them along", "moved")
        job_env = None
        if job.worktree or job.node.forks_worktrees:
            job_env = await self._begin_capture()
            assert self.capture is not None
            await self.capture.set_up(self._services.spawner)
        match job.step_input:
            case ReusedOutput(output):
                return await self._objects.get_json(output)
            case SubflowOutputs(outputs) if job.node.kind == "preset":
                from acpq.presets.engine.graph import FINISH

                return await self._objects.get_json(outputs[FINISH])
            case SubflowOutputs(outputs):
                values = {name: await self._objects.get_value(v) for name, v in outputs.items()}
                return to_json(values, "the subflow's output", OUTPUT_BYTES)
        job_env = job_env or self._surroundings()
        if job.code is None and job.graph == PRESET:
            from acpq_worker.steps.presets.runner import perform

            return await perform(self._services.agents, self._attempt, job_env, self.capture)
        if isinstance(job.step_input, CheckpointAnswer):
            given = await self._objects.get_json(job.step_input.answer)
            action: HostAction = "accept_text" if job.step_input.is_text else "accept"
            return await self._in_host(job_env, action, given)
        match job.node.kind:
            case "prompt":
                return await self._prompt(job_env)
            case "control":
                control = msgspec.json.decode(
                    await self._objects.get_json(job.input), type=AgentControl
                )
                answer = await run_control(self._services.agents, self._attempt, job_env, control)
                return msgspec.json.encode(answer)
            case "check":
                from acpq_worker.steps.loop_checks import run_check

                return await run_check(
                    self._services.store, self._services.spawner, self._attempt, job_env
                )
            case "acp" | "decision":
                return await self._ask_agent(job_env)
            case "preset":
                from acpq_worker.steps.presets.in_flows import plan_for

                return plan_for(job, await self._in_host(job_env, "call"))
        return await self._in_host(job_env, "call")

    async def _check_login(self) -> None:
        """Find a limit before a worktree is made or flow code runs, if the agent is known."""
        job, services = self._job, self._services
        if agent := job.options.agent if job.node.agent is None else job.node.agent:
            name = job.options.environment
            variables = load_environment(services.home, name).variables if name else {}
            await services.agents.logins.admit(self._attempt, agent, variables)

    async def _check_placing(self) -> None:
        """Raises MovedError if the job belongs on another worker, or only asks for a volunteer."""
        job = self._job
        if job.options.place not in self._services.places:  # The worker's flags have changed.
            raise MovedError
        if job.agent:
            self._check_agent(job.agent)
        if job.placement_query and job.placement_query.kind == "volunteer":
            raise MovedError(Redirect(job.placement_query))

    def _check_agent(self, agent: str) -> None:
        """Send the job elsewhere if this worker lacks the agent and the job is free to move."""
        job, place = self._job, self._job.options.place
        is_bound = place.kind == "host" or (job.shares_worktree and not job.placement_query)
        if is_bound or job.options.environment or agent == job.queue_agent:
            return
        directory = self._services.workspaces[place.name] if place.kind == "workspace" else None
        if not has_agent(agent, self._services.home, directory):
            raise MovedError(Redirect(agent=agent))

    async def _locate(self, placement_query: PlacementQuery) -> NoReturn:
        """Call the functions that choose a place, and have the job sent there."""
        assert placement_query.kind != "volunteer"
        job_env = await self._begin_capture() if self._job.worktree else self._surroundings()
        self.capture = None  # The worktree may be another branch's.
        found = await self._in_host(job_env, placement_query.kind)
        raise MovedError(Redirect(placement_query, msgspec.json.decode(found, type=Placement)))

    def _surroundings(self) -> JobEnvironment:
        job, services = self._job, self._services
        directory = directory_for(job, services.home, services.workspaces)
        sandbox = JobSandbox(services.bubblewrap, services.least_sandbox, self._attempt)
        self._job_env = JobEnvironment(services.home, job.options, directory, sandbox)
        return self._job_env

    async def _begin_capture(self) -> JobEnvironment:
        from acpq_worker.worktrees.capture import WorktreeCapture

        job_env = self._surroundings()
        self.capture = WorktreeCapture(self._objects, self._attempt, job_env)
        if self._job.node.kind == "check":
            from acpq_worker.steps.loop_checks import files_to_check

            await self.capture.begin(await files_to_check(self._services.store, self._job))
        elif not isinstance(self._job.step_input, ReusedOutput):  # A kept step has its files.
            await self.capture.begin()
        return job_env

    async def _prompt(self, job_env: JobEnvironment) -> bytes:
        job, key = self._job, self._job.node.session or SAVED  # Only a continuation names one.
        known = job.conversations.get(key)
        wanted = ConversationSpec(
            job.options.agent,
            existing_directory(job_env.cwd, job.agent_cwd) if job.agent_cwd else job_env.cwd,
            job.options.setup,
            known or Conversation(new_id()),
            key=key if known else None,
        )
        blocks = await self._objects.get_value(job.input)
        if job.loop_item:
            blocks.append(text_block(item_text(bytes(self._item))))
        async with open_for_turns(
            self._services.agents, self._attempt, job_env, wanted
        ) as agent_conversation:
            reply = await agent_conversation.turn(blocks)
        return to_json(reply, "the reply", OUTPUT_BYTES)

    async def _ask_agent(self, job_env: JobEnvironment) -> bytes:
        job = self._job
        ask = msgspec.json.decode(await self._in_host(job_env, "call"), type=NodePrompt)
        agent = ask.agent or job.options.agent
        self._check_agent(agent)
        cwd = existing_directory(job_env.cwd, ask.cwd or "")
        if (place := job.options.place).kind == "workspace" and not job.worktree:
            within(self._services.workspaces[place.name], cwd)
        # A directory's path differs between workers, so name the conversation by a relative one.
        where = (
            f"{job.workdir_ref.item}:{cwd.removeprefix(job_env.cwd)}" if job.workdir_ref else cwd
        )
        key = derived_id(agent, where, job.node.session) if job.node.session else None
        setup = job.options.setup
        if agent != job.options.agent:
            setup = setup.without_choices()
        setup = replace(setup, model=ask.model or setup.model)
        conversation = job.conversations.get(key) if key else None
        wanted = ConversationSpec(agent, cwd, setup, conversation or Conversation(new_id()), key)
        async with open_for_turns(
            self._services.agents, self._attempt, job_env, wanted
        ) as agent_conversation:
            if not (again := job.correction):
                reply = (await agent_conversation.turn(ask.prompt)).strip()
                if not ask.needs_parsing:
                    return to_json(reply, "the reply", OUTPUT_BYTES)
                try:
                    return await self._in_host(job_env, "parse", msgspec.json.encode(reply))
                except StepError as error:
                    if error.failure.code != "shape":
                        raise
                    problem = error.failure.message
                self._attempt.notice(f"the reply does not fit ({problem}); asking again", "shape")
                again = f"That reply cannot be used: {problem}. {ask.reminder}"
                self._attempt.correction = again
            reply = (await agent_conversation.turn([text_block(again)])).strip()
        try:
            return await self._in_host(job_env, "parse", msgspec.json.encode(reply))
        except StepError as error:
            if error.failure.code != "shape":
                raise
            message = (
                f"the reply did not fit twice: {error.failure.message}, in "
                f"{one_line(reply, 120)!r}; make the prompt clearer, or the type looser"
            )
            raise StepError(Failure("shape", message)) from None

    async def _in_host(
        self,
        job_env: JobEnvironment,
        action: HostAction,
        argument: bytes = b"null",
    ) -> bytes:
        job = self._job
        assert job.code is not None
        context_data = ContextData(
            job.run,
            job.step.attempt,
            job.key,
            job.input,
            self._item,
            job.outputs,
            job.results,
            job.branches,
            job.visits,
        )
        graph, node = (
            (job.placement_query.graph, job.placement_query.node)
            if job.placement_query
            else (job.graph, job.node.name)
        )
        request = HostRequest(action, graph, node, context_data, Raw(argument))
        return await self._services.hosts.call(
            job.code, job_env, request, self._attempt, self.capture
        )
