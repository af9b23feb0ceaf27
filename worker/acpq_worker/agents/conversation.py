"""A job's use of a conversation: finding or restoring its session, and taking turns in it."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from acpq.acp.content import CAPABILITIES, text_block
from acpq.acp.frames import Json
from acpq.acp.peer import AUTH_REQUIRED, INTERNAL_ERROR, PARSE_ERROR, ClosedError, RpcError
from acpq.util.text import one_line
from acpq.wire.jobs import HELD, SAVED, AgentUse
from acpq.wire.options import SessionSetup
from acpq.wire.outcomes import Failure
from acpq.wire.sessions import Conversation
from acpq_worker.agents.asking import claude, modes
from acpq_worker.agents.cost.admission import admit_turn, check_ceilings
from acpq_worker.agents.cost.running_total import RunningTotal
from acpq_worker.agents.downloads import announcing_download
from acpq_worker.agents.failures import failure_of
from acpq_worker.agents.launching import plan_launch, server_params
from acpq_worker.agents.pool import AgentPool
from acpq_worker.agents.process import AgentProcess
from acpq_worker.agents.session import AgentSession
from acpq_worker.agents.session_setup import apply_setup, merge, session_meta
from acpq_worker.agents.terminals import Terminals
from acpq_worker.agents.transcript import transcript_as_prompt
from acpq_worker.agents.turn import AgentTurn
from acpq_worker.jobs.attempt import Attempt, StepError, TurnRecord
from acpq_worker.jobs.environment import JobEnvironment

_LONGEST_RETRY_SECONDS = 10
_CUT_SHORT = (
    "A limit cut your last turn short. Go on from where you stopped, and do not repeat what is "
    "done. The request follows again.\n\n"
)


class ConversationSpec(NamedTuple):
    """The conversation that a step asks for, and the agent and setup that it is to have."""

    agent: str
    cwd: str
    setup: SessionSetup
    conversation: Conversation
    key: str | None  # the name that the conversation is stored under; None if it is not kept


class AgentConversation:
    def __init__(
        self, pool: AgentPool, attempt: Attempt, job_env: JobEnvironment, wanted: ConversationSpec
    ):
        self._pool = pool
        self._attempt = attempt
        self._options = attempt.job.options
        self._job_env = job_env
        self._wanted = wanted
        self._conversation = wanted.conversation
        # Flags stay with a saved session. In a flow each node has its own.
        is_sticky = wanted.key == SAVED
        self._setup = merge(wanted.conversation.setup, wanted.setup) if is_sticky else wanted.setup
        self._plan = plan_launch(wanted.agent, wanted.cwd, self._setup, self._options, job_env)
        # A turn that cannot be repeated gets its own process, since a shared one may be killed.
        self._alone = attempt.job.attempts == 1 or self._options.fresh
        self._must_ask = modes.must_ask(self._options.permissions)
        self._process: AgentProcess | None = None
        self._session: AgentSession | None = None
        self._loss = f"the agent {self._plan.launch.name} cannot restore the conversation"

    async def confine(self) -> None:
        """Choose the job's sandbox. Only a process in the same sandbox can then be reused."""
        job_env, plan = self._job_env, self._plan
        confinement = await job_env.sandbox.for_agent(job_env, plan.launch, plan.key.cwd)
        if plan.launch.substitutes and not confinement:
            message = (
                f"the agent {plan.launch.name} does not ask about what "
                f"{plan.launch.substitutes[0][0]} allows, and no sandbox is in force to hide those "
                "rules; remove them, or use --approve-all"
            )
            raise StepError(Failure("usage", message))
        self._plan = plan._replace(key=plan.key._replace(confinement=confinement))

    async def connect(self) -> AgentProcess:
        """A process that is ready for a new session."""
        if self._process is None:
            self._process = self._pool.acquire(
                *self._plan,
                startup_timeout=self._options.startup_timeout,
                alone=self._alone,
                fresh=self._options.fresh,
            )
        process, self._attempt.starting = self._process, self._process.phase
        with announcing_download(self._job_env.home, self._plan.launch, process, self._attempt):
            await process.ready.wait()
        if process.gone.is_set():
            raise process.error("before it was ready")
        self._attempt.starting = None
        if await self._plan_to_ask(process):
            self._pool.leave(process, self._options.ttl)
            self._process = None
            return await self.connect()
        await self._job_env.sandbox.check_deny_all(self._plan.launch.name, process.spec)
        return process

    async def open(self, *, must_restore: bool = False, reapply: bool = False) -> AgentSession:
        """The conversation's session, set up as wanted."""
        if self._session:
            return self._session
        was_live = (live := await self._find_live()) is not None
        session = self._session = live or await self._restore(must_restore) or await self._create()
        self._pool.sessions[session.id] = session
        session.is_saved = self._wanted.key == SAVED
        session.prices = self._job_env.settings().prices
        if reapply:  # The agent may have changed them by itself since.
            asked = self._wanted.setup
            session.setup = replace(
                session.setup,
                mode=None if asked.mode else session.setup.mode,
                model=None if asked.model else session.setup.model,
                options=tuple(o for o in session.setup.options if o not in asked.options),
            )
        setup = self._setup
        if self._must_ask and (asking := session.process.spec.asking):
            setup = modes.made_to_ask(session, asking, setup)
        await apply_setup(session, setup, self.request)
        self._conversation = replace(self._conversation, setup=self._setup)
        if session.is_saved and not was_live:
            await self._pool.announce()
        return session

    async def turn(self, blocks: list[Json]) -> str:
        # Start no process for a turn that may not run. `admit_turn` has the last word.
        if self._session is None and not self._attempt.stops.ceilings.just_found_none:
            await check_ceilings(self._attempt, self._plan.launch.name)
        session = await self.open()
        process, attempt = session.process, self._attempt
        for kind in {block["type"] for block in blocks} & CAPABILITIES.keys():
            if not process.offers("promptCapabilities", CAPABILITIES[kind]):
                message = f"the agent {process.name} takes no {kind} content; send text, or a link"
                raise StepError(Failure("unsupported_content", message))
        if self._must_ask and (asking := process.spec.asking):
            modes.refuse_unasking_mode(process.name, asking, self._setup, self._options.permissions)
        is_resumed = attempt.job.was_cut_short and not attempt.turn_records
        sent = [text_block(_CUT_SHORT), *blocks] if is_resumed else blocks
        sent = [await self._transcript_block(), *sent] if session.lacks_history else sent
        await admit_turn(attempt, session)
        turn_record = TurnRecord(blocks)
        attempt.turn_records.append(turn_record)
        for tries in range(self._options.prompt_retries + 1):
            turn = AgentTurn(self._pool, session, attempt, turn_record)
            try:
                await turn.run(sent)
                break
            except RpcError as error:
                failure = failure_of(process.name, "session/prompt", error, process.redact)
                is_safe = error.code in (INTERNAL_ERROR, PARSE_ERROR) and not turn.has_acted
                if (
                    not is_safe
                    or failure.code == "context_full"
                    or tries == self._options.prompt_retries
                ):
                    raise StepError(failure) from None
            finally:
                session.lacks_history &= not turn.has_acted
            delay = min(2**tries, _LONGEST_RETRY_SECONDS)
            attempt.notice(f"{failure.message}; trying again in {delay}s", "prompt_retry")
            await anyio.sleep(delay)
            await admit_turn(attempt, session)
        return turn_record.reply

    async def request(self, method: str, params: Json) -> Json:
        """A request that sets things up. Any trouble with it fails the step."""
        assert self._process is not None
        try:
            return await self._request(method, params)
        except RpcError as error:
            process = self._process
            raise StepError(failure_of(process.name, method, error, process.redact)) from None
        except ClosedError:
            raise self._process.error(f"on {method}") from None

    @property
    def conversation(self) -> Conversation:
        if (session := self._session) is None:
            return self._conversation
        return replace(
            self._conversation,
            # Until the agent has been told the past, its session is not worth restoring.
            agent_session=None if session.lacks_history else session.agent_id,
            worker=self._pool.worker,
            reported_cost=session.total.counted,
        )

    @property
    def agent_name(self) -> str:
        return self._plan.launch.name

    def set_aside(self, refusal: Failure | None) -> None:
        """The step goes on hold. Keep the conversation if it has begun, and free the process."""
        records, key = self._attempt.turn_records, self._wanted.key
        if refusal and records:
            # Some agents also send their error as a reply.
            is_silent = one_line(records[-1].reply, 400)[:100] in refusal.message
            records[-1].was_refused = is_silent and not records[-1].tools
        has_begun = self._conversation.turns or not all(each.was_refused for each in records)
        if key != SAVED:
            self._wanted = self._wanted._replace(key=(key or HELD) if has_begun else None)
        if self._process:
            self._process.is_retired = True  # A new process also reads a renewed login.

    def close(self) -> AgentProcess | None:
        """Give the session back to the pool. Returns the process if it is now being ended."""
        key, session, ttl = self._wanted.key, self._session, self._options.ttl
        if session:
            session.is_in_use = False
            session.expires = anyio.current_time() + (ttl or math.inf)
            cwd = f"{self._wanted.cwd}/".removeprefix(f"{self._job_env.cwd}/").rstrip("/")
            throwaway = self.conversation if key is None else None
            self._attempt.agent_use = AgentUse(self._wanted.agent, cwd, throwaway)
            if key is None:
                self._pool.close_soon(session)
            else:
                self._attempt.conversation = key, self.conversation
                log = session.id if key == SAVED else self._attempt.job.run
                session.keep_strays(self._pool.store, log, self._pool.tasks)
        if process := self._process:
            # Do not reuse a process that has left a request unanswered, or was started by --fresh.
            process.is_retired |= self._attempt.starting is not None or self._options.fresh
            self._pool.leave(process, ttl)
        return process if process and process.ending.cancel_called else None

    async def _plan_to_ask(self, process: AgentProcess) -> bool:
        """Plan the launch again if a wrapper hid an agent that must be made to ask."""
        if self._plan.key.asks or not self._must_ask or not (asking := process.spec.asking):
            return False
        agent, cwd = self._wanted.agent, self._wanted.cwd
        self._plan = plan_launch(agent, cwd, self._setup, self._options, self._job_env, asking)
        await self.confine()
        return True

    async def _find_live(self) -> AgentSession | None:
        if (session := self._pool.sessions.get(self._conversation.id)) is None:
            return None
        process = session.process
        if await self._plan_to_ask(process):
            return await self._find_live()  # The session may have been closed meanwhile.
        # A new environment reaches the agent only through a new process.
        fits = process.key == self._plan.key and session.servers == self._job_env.mcp_servers
        fits &= session.hints == self._setup.without_choices()
        is_current = self._conversation.last_turn in session.history and not session.is_in_use
        is_free = not process.is_retired and not process.is_private and not self._options.fresh
        if fits and is_current and is_free and not (self._alone and process.users):
            session.is_in_use, self._process = True, process
            self._pool.enter(process, alone=self._alone)
            return session
        await self._pool.close(session)
        return None

    async def _restore(self, must_restore: bool) -> AgentSession | None:
        """The agent's own copy of the conversation, or None if a new session will have to do."""
        conversation = self._conversation
        if not conversation.turns and not conversation.adopted:
            return None
        outcome: AgentSession | str = "it never had it"
        if agent_id := conversation.agent_session:
            outcome = await self._reopen(agent_id)
            if isinstance(outcome, str) and await self._end_lock_holders(agent_id):
                outcome = await self._reopen(agent_id)
        if isinstance(outcome, AgentSession):
            return outcome
        self._loss += f" ({outcome})"
        if must_restore or self._options.on_context_lost == "fail":
            advice = "check the id" if must_restore else "use --on-context-lost rebuild"
            raise StepError(Failure("context_lost", f"{self._loss}; {advice}"))
        return None

    async def _end_lock_holders(self, agent_id: str) -> bool:
        """End the other processes that had the session open, since Codex keeps it locked."""
        if self._process is None or not _ways_to_restore(self._process):
            return False
        holders = self._pool.retire_holders(agent_id, but=self._process)
        if any(process.users for process in holders):
            message = "waiting for the other turns in the process that had this conversation"
            self._attempt.notice(message, "session_held")
        with anyio.move_on_after(self._options.startup_timeout or None):
            for process in holders:
                await process.gone.wait()
        return bool(holders)

    async def _reopen(self, agent_id: str) -> AgentSession | str:
        """The session, or the reason why the agent does not give it."""
        process, reason = await self.connect(), "it cannot load sessions"
        for method in _ways_to_restore(process):
            session = self._new_session(process, agent_id)
            session.is_replaying = True
            try:
                params = {"sessionId": session.agent_id, **self._session_params(process)}
                session.offer |= await self._request(method, params)
                await session.wait_for_quiet()
                session.is_replaying = False
                return session
            except RpcError as error:
                failure = failure_of(process.name, method, error, process.redact)
                if error.code == AUTH_REQUIRED:
                    raise StepError(failure) from None
                reason = failure.message.replace(f"the agent {process.name}", "it", 1)
            except ClosedError:
                if not isinstance(ending := process.error(f"on {method}"), StepError):
                    raise ending from None
                reason, self._process = f"it crashed on {method}", None
                self._pool.leave(process, self._options.ttl)
                break
            finally:
                if session.is_replaying:
                    process.sessions.pop(session.agent_id, None)
        return reason

    async def _create(self) -> AgentSession:
        process = await self.connect()
        offer = await self.request("session/new", self._session_params(process))
        if not isinstance(agent_id := offer.get("sessionId"), str):
            message = f"the agent {process.name} opened a session without an id; update it"
            raise StepError(Failure("agent_error", message))
        session = self._new_session(process, agent_id)
        session.offer, session.total = offer, RunningTotal()
        if self._conversation.turns or self._conversation.adopted:
            session.lacks_history = True
        return session

    def _new_session(self, process: AgentProcess, agent_id: str) -> AgentSession:
        pool = self._pool
        terminals = Terminals(process.spawner, pool.tasks, process.key.cwd, process.variables)
        session = AgentSession(
            process, agent_id, self._conversation, terminals, self._job_env.mcp_servers
        )
        session.early, session.hints = process.adopt(session), self._setup.without_choices()
        return session

    def _session_params(self, process: AgentProcess) -> Json:
        for server in self._job_env.mcp_servers:
            process.keep_secret((*server.env, *server.headers))
            if server.type != "stdio" and not process.offers("mcpCapabilities", server.type):
                message = f"the agent {process.name} takes no {server.type} MCP servers"
                raise StepError(Failure("usage", f"{message}; leave out {server.name!r}"))
        servers = [server_params(server) for server in self._job_env.mcp_servers]
        options = claude.session_options(process.spec, process.variables, must_ask=self._must_ask)
        options = claude.without_tools(options, self._attempt.restrictions)
        meta = session_meta(self._setup, options)
        return {"cwd": process.key.cwd, "mcpServers": servers, **({"_meta": meta} if meta else {})}

    async def _transcript_block(self) -> Json:
        if self._options.on_context_lost == "fail":
            raise StepError(Failure("context_lost", f"{self._loss}; use --on-context-lost rebuild"))
        block, told = await transcript_as_prompt(self._pool.store, self._conversation)
        turns = self._conversation.turns
        message = f"{self._loss}; rebuilt it from acpq's transcript"
        message += f" of the last {told} of its {turns} turns" if told < turns else ""
        self._attempt.notice(message, "context_rebuilt")
        return block

    async def _request(self, method: str, params: Json) -> Json:
        process, timeout = self._process, self._options.startup_timeout
        assert process is not None
        self._attempt.starting = method
        with anyio.move_on_after(timeout or None):
            try:
                result = await process.peer.request(method, params)
            except (RpcError, ClosedError):
                self._attempt.starting = None
                raise
            self._attempt.starting = None
            return result
        raise StepError(process.too_slow(method, timeout))


def _ways_to_restore(process: AgentProcess) -> list[str]:
    ways = {
        "session/resume": process.offers("sessionCapabilities", "resume"),
        "session/load": process.offers("loadSession"),
    }
    return [method for method, is_offered in ways.items() if is_offered]


@asynccontextmanager
async def open_agent_conversation(
    pool: AgentPool, attempt: Attempt, job_env: JobEnvironment, wanted: ConversationSpec
) -> AsyncIterator[AgentConversation]:
    agent_conversation = AgentConversation(pool, attempt, job_env, wanted)
    await agent_conversation.confine()
    try:
        yield agent_conversation
    finally:
        if process := agent_conversation.close():
            # The step is reported as stopped only once its agent's process is gone.
            with anyio.CancelScope(shield=True):
                await process.gone.wait()
