"""Doing a job's step, by its node's kind."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from acpq.acp.content import text_block
from acpq.bus.store import Store
from acpq.config.home import Home
from acpq.flows.context import Scene
from acpq.util.ids import derived_id, new_id
from acpq.util.jsontext import to_json
from acpq.util.limits import OUTPUT_BYTES
from acpq.util.text import one_line
from acpq.wire.control import Control
from acpq.wire.graph import PRESET, SandboxMode, Spot
from acpq.wire.jobs import SAVED, Answered, Detour, Errand, Returned, Reused
from acpq.wire.options import Place
from acpq.wire.outcomes import Failure
from acpq.wire.sessions import Conversation
from acpq.wire.values import Item, Value
from acpq_worker.agents.control import run_control
from acpq_worker.agents.conversation import Wanted, open_dialogue
from acpq_worker.agents.installed import has_agent
from acpq_worker.agents.pool import AgentPool
from acpq_worker.hosts.pool import HostPool
from acpq_worker.hosts.protocol import Action, Ask, Request
from acpq_worker.jobs.attempt import Attempt, MovedError, StepError
from acpq_worker.jobs.directories import directory_for, existing_directory, within
from acpq_worker.jobs.environment import Surroundings
from acpq_worker.processes import Spawner
from acpq_worker.sandbox.bubblewrap import Bubblewrap
from acpq_worker.sandbox.jobs import JobSandbox

_NULL = Raw(b"null")
_CACHED_LISTS = 8


class Items:
    """Fan-outs' lists, split once, so that a branch costs the same however long its list is."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lists: OrderedDict[Value, list[Raw]] = OrderedDict()

    async def get(self, item: Item) -> Raw:
        if (items := self._lists.get(item.items)) is None:
            encoded = await self._store.objects.get_json(item.items)
            items = self._lists[item.items] = msgspec.json.decode(encoded, type=list[Raw])
            if len(self._lists) > _CACHED_LISTS:
                self._lists.popitem(last=False)
        return items[item.index]


class Means(NamedTuple):
    """The parts of a worker that its steps use."""

    home: Home
    store: Store
    hosts: HostPool
    agents: AgentPool
    items: Items
    spawner: Spawner
    workspaces: Mapping[str, str]
    places: Sequence[Place]
    bubblewrap: Bubblewrap
    least_sandbox: SandboxMode


class Step:
    def __init__(self, means: Means, attempt: Attempt) -> None:
        self._means = means
        self._objects = means.store.objects
        self._attempt = attempt
        self._job = attempt.job
        self._item = _NULL

    async def perform(self) -> bytes:
        """The output, as JSON."""
        job, label = self._job, None
        if job.item:
            self._item = await self._means.items.get(job.item)
            label = one_line(bytes(self._item)[:400].decode(errors="ignore"), 60)
        if job.seat:
            await self._check_placing()
        if job.errand:
            await self._locate(job.errand)
        self._attempt.notes.add("step_started", worker=self._means.agents.worker, item=label)
        if job.left_behind and not job.left_behind.startswith(self._means.home.host_id):
            message = f"the files of earlier steps stay on the worker {job.left_behind}"
            self._attempt.notice(f"{message}; only --repo and --ship take them along", "moved")
        around = None
        if job.worktree or job.node.forks_worktrees:
            around = await self._begin_stay()
        match job.given:
            case Reused(output):
                return await self._objects.get_json(output)
            case Returned(outputs):
                values = {name: await self._objects.get_value(v) for name, v in outputs.items()}
                return to_json(values, "the subflow's output", OUTPUT_BYTES)
        around = around or self._surroundings()
        if job.code is None and job.graph == PRESET:
            from acpq_worker.steps.presets.runner import perform

            return await perform(self._means.agents, self._attempt, around)
        if isinstance(job.given, Answered):
            given = await self._objects.get_json(job.given.answer)
            action: Action = "accept_text" if job.given.is_text else "accept"
            return await self._in_host(around, action, given)
        match job.node.kind:
            case "prompt":
                return await self._prompt(around)
            case "control":
                control = msgspec.json.decode(await self._objects.get_json(job.input), type=Control)
                answer = await run_control(self._means.agents, self._attempt, around, control)
                return msgspec.json.encode(answer)
            case "check":
                from acpq_worker.steps.loop_checks import run_check

                return await run_check(
                    self._means.store, self._means.spawner, self._attempt, around
                )
            case "acp" | "decision":
                return await self._ask_agent(around)
        return await self._in_host(around, "call")

    async def _check_placing(self) -> None:
        """Raises MovedError if the job belongs on another worker, or only asks for a volunteer."""
        job = self._job
        if job.options.place not in self._means.places:  # It was started anew, with other flags.
            raise MovedError
        if job.agent:
            self._check_agent(job.agent)
        if job.errand and job.errand.kind == "volunteer":
            raise MovedError(Detour(job.errand))

    def _check_agent(self, agent: str) -> None:
        """Send the job on for want of its agent. If it cannot go, starting that will fail."""
        job, place = self._job, self._job.options.place
        is_bound = place.kind == "host" or (job.shares_worktree and not job.errand)
        if is_bound or job.options.environment or agent == job.called_for:
            return
        directory = self._means.workspaces[place.name] if place.kind == "workspace" else None
        if not has_agent(agent, self._means.home, directory):
            raise MovedError(Detour(agent=agent))

    async def _locate(self, errand: Errand) -> NoReturn:
        """Call the functions that choose a place, and have the job sent there."""
        assert errand.kind != "volunteer"
        around = await self._begin_stay() if self._job.worktree else self._surroundings()
        self._attempt.stay = None  # The worktree may be another branch's.
        found = await self._in_host(around, errand.kind)
        raise MovedError(Detour(errand, msgspec.json.decode(found, type=Spot)))

    def _surroundings(self) -> Surroundings:
        job, means = self._job, self._means
        directory = directory_for(job, means.home, means.workspaces)
        sandbox = JobSandbox(means.bubblewrap, means.least_sandbox, self._attempt)
        return Surroundings(means.home, job.options, directory, sandbox)

    async def _begin_stay(self) -> Surroundings:
        from acpq_worker.worktrees.capture import Stay

        around = self._surroundings()
        self._attempt.stay = Stay(self._objects, self._attempt, around)
        if self._job.node.kind == "check":
            from acpq_worker.steps.loop_checks import files_to_check

            await self._attempt.stay.begin(await files_to_check(self._means.store, self._job))
        elif not isinstance(self._job.given, Reused):  # Its files are those of the kept step.
            await self._attempt.stay.begin()
        return around

    async def _prompt(self, around: Surroundings) -> bytes:
        job, saved = self._job, self._job.conversations.get(SAVED)
        wanted = Wanted(
            job.options.agent,
            around.cwd,
            job.options.setup,
            saved or Conversation(new_id()),
            key=SAVED if saved else None,
        )
        blocks = await self._objects.get_value(job.input)
        async with open_dialogue(self._means.agents, self._attempt, around, wanted) as dialogue:
            reply = await dialogue.turn(blocks)
        return to_json(reply, "the reply", OUTPUT_BYTES)

    async def _ask_agent(self, around: Surroundings) -> bytes:
        job = self._job
        ask = msgspec.json.decode(await self._in_host(around, "call"), type=Ask)
        agent = ask.agent or job.options.agent
        self._check_agent(agent)
        cwd = existing_directory(around.cwd, ask.cwd or "")
        if (place := job.options.place).kind == "workspace":
            within(self._means.workspaces[place.name], cwd)
        # A seat's path differs between workers, and its conversations must go along with it.
        where = f"{job.seat.item}:{cwd.removeprefix(around.cwd)}" if job.seat else cwd
        key = derived_id(agent, where, job.node.session) if job.node.session else None
        setup = job.options.setup
        if agent != job.options.agent:
            setup = setup.without_choices()
        setup = replace(setup, model=ask.model or setup.model)
        conversation = job.conversations.get(key) if key else None
        wanted = Wanted(agent, cwd, setup, conversation or Conversation(new_id()), key)
        async with open_dialogue(self._means.agents, self._attempt, around, wanted) as dialogue:
            reply = (await dialogue.turn(ask.prompt)).strip()
            if not ask.needs_parsing:
                return to_json(reply, "the reply", OUTPUT_BYTES)
            try:
                return await self._in_host(around, "parse", msgspec.json.encode(reply))
            except StepError as error:
                if error.failure.code != "shape":
                    raise
                problem = error.failure.message
            self._attempt.notice(f"the reply does not fit ({problem}); asking again", "shape")
            again = f"That reply cannot be used: {problem}. {ask.reminder}"
            reply = (await dialogue.turn([text_block(again)])).strip()
        try:
            return await self._in_host(around, "parse", msgspec.json.encode(reply))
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
        around: Surroundings,
        action: Action,
        argument: bytes = b"null",
    ) -> bytes:
        job = self._job
        assert job.code is not None
        scene = Scene(
            job.run,
            job.step.attempt,
            job.key,
            job.input,
            self._item,
            job.outputs,
            job.results,
            job.branches,
        )
        graph, node = (
            (job.errand.graph, job.errand.node) if job.errand else (job.graph, job.node.name)
        )
        request = Request(action, graph, node, scene, Raw(argument))
        return await self._means.hosts.call(job.code, around, request, self._attempt)
