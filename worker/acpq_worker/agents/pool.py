"""Keeps agents' processes warm, shares them between sessions, and ends them in time."""

import logging
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from acpq.acp.peer import ClosedError, RpcError
from acpq.bus.store import Store
from acpq.config.agents import AgentCommand
from acpq.config.timing import Timing
from acpq.wire.sessions import Conversation
from acpq.wire.workers import LiveSession
from acpq_worker.agents.logins import LoginGate
from acpq_worker.agents.process import AgentProcess, ProcessKey
from acpq_worker.agents.session import AgentSession
from acpq_worker.jobs.metrics_hooks import MetricsHooks
from acpq_worker.processes import Spawner

# Sessions leave memory behind, the more so where they cannot be closed.
_SESSIONS_PER_PROCESS = 200
_UNCLOSED_SESSIONS_PER_PROCESS = 50
_MOST_EMPTY_PROCESSES = 8
_HEAD_START_SECONDS = 30.0
# How long the other turns in a process that ignored a cancel get to finish, in kill graces.
_DRAIN_GRACES = 12

log = logging.getLogger("acpq.worker")


class AgentPool:
    def __init__(
        self,
        worker: str,
        store: Store,
        spawner: Spawner,
        timing: Timing,
        tasks: TaskGroup,
        announce: Callable[[], Awaitable[None]],
        meter: MetricsHooks,
    ) -> None:
        self.worker = worker
        self.store = store
        self.spawner = spawner
        self.timing = timing
        self.tasks = tasks
        self.announce = announce
        self.logins = LoginGate(store, worker, tasks)
        self.sessions: dict[str, AgentSession] = {}  # by conversation
        self._processes: list[AgentProcess] = []
        self._meter = meter

    @property
    def size(self) -> int:
        return len(self._processes)

    def acquire(
        self,
        key: ProcessKey,
        launch: AgentCommand,
        variables: Mapping[str, str],
        *,
        startup_timeout: float,
        alone: bool,
        fresh: bool,
    ) -> AgentProcess:
        """A process for a new session, which may still be starting. Give it back with `leave`."""
        alone = alone or launch.spec.one_session
        usable = (p for p in self._processes if p.key == key and not fresh and _has_room(p, alone))
        if (process := next(usable, None)) is None:
            process = AgentProcess(key, launch, variables)
            self._processes.append(process)
            self.tasks.start_soon(self._host, process, startup_timeout)
        process.follow(launch.spec)
        self.enter(process, alone=alone)
        return process

    def enter(self, process: AgentProcess, *, alone: bool) -> None:
        process.users += 1
        process.is_private = alone

    def leave(self, process: AgentProcess, ttl: float) -> None:
        process.users -= 1
        process.last_used = anyio.current_time()
        process.idle_until = process.last_used + (ttl or math.inf)
        if not process.users:
            process.is_private = False
        _end_if_drained(process)

    def kill_soon(self, process: AgentProcess) -> None:
        """End a process that ignored a cancel, once its other turns have had time to finish."""
        process.is_retired = True
        deadline = anyio.current_time() + _DRAIN_GRACES * self.timing.kill_grace
        process.ending.deadline = min(process.ending.deadline, deadline)
        _end_if_drained(process)

    def retire_holders(self, agent_session: str, but: AgentProcess) -> list[AgentProcess]:
        """Have the other processes that ever had a session open end with their last turn."""
        holders = [p for p in self._processes if p is not but and agent_session in p.has_opened]
        for process in holders:
            process.is_retired = True
            _end_if_drained(process)
        return holders

    def processes_in(self, directory: Path) -> list[AgentProcess]:
        return [each for each in self._processes if Path(each.key.cwd).is_relative_to(directory)]

    async def end_processes_in(self, directory: Path) -> None:
        """Return once the idle processes are gone. A busy process ends with its turn."""
        processes = self.processes_in(directory)
        for process in processes:
            process.is_retired = True
            _end_if_drained(process)
        for process in processes:
            if process.ending.cancel_called:
                await process.gone.wait()

    def confirm(self, conversations: Iterable[Conversation]) -> None:
        """Record that these conversations are stored, so that their live sessions can be reused."""
        for conversation in conversations:
            if session := self.sessions.get(conversation.id):
                session.history.add(conversation.last_turn)

    def release(self, conversation: str) -> None:
        if (session := self.sessions.get(conversation)) and not session.is_in_use:
            self.close_soon(session)

    def close_soon(self, session: AgentSession) -> None:
        self._forget(session)
        self.tasks.start_soon(self.close, session)

    async def close(self, session: AgentSession) -> None:
        """Return once the agent has let go of the session, as far as it can be made to."""
        process = session.process
        self._forget(session)
        await session.end()
        if session.is_stuck:
            await process.gone.wait()
        elif process.offers("sessionCapabilities", "close"):
            with anyio.move_on_after(self.timing.kill_grace), suppress(RpcError, ClosedError):
                await process.peer.request("session/close", {"sessionId": session.agent_id})
        elif session.is_saved:
            # The agent cannot close the session, so end the process before another opens it.
            process.is_retired |= not process.users and not process.sessions
        if process.is_retired and not process.users:
            process.ending.cancel()
            await process.gone.wait()

    def retire_idle(self) -> None:
        now = anyio.current_time()
        for session in list(self.sessions.values()):
            if not session.is_in_use and not session.is_stuck and session.expires <= now:
                self.close_soon(session)
        empty = [p for p in self._processes if not p.users and not p.sessions]
        empty.sort(key=lambda process: process.last_used, reverse=True)
        for position, process in enumerate(empty):
            if (
                process.idle_until <= now
                or position >= _MOST_EMPTY_PROCESSES
                or _has_opened_too_many(process)
            ):
                process.is_retired = True
                process.ending.cancel()

    def live_saved_sessions(self) -> dict[str, LiveSession]:
        return {
            conversation: LiveSession(session.process.pid, session.since)
            for conversation, session in self.sessions.items()
            if session.is_saved and not session.process.is_retired
        }

    def _forget(self, session: AgentSession) -> None:
        if self.sessions.get(session.id) is session:
            del self.sessions[session.id]
        if session.process.sessions.get(session.agent_id) is session:
            del session.process.sessions[session.agent_id]

    async def _host(self, process: AgentProcess, startup_timeout: float) -> None:
        # Copies of a newly installed OpenCode crash if they create its database at once.
        first = next(p for p in self._processes if p.key.argv == process.key.argv)
        if first.key.cwd != process.key.cwd:
            with anyio.move_on_after(_HEAD_START_SECONDS):
                await first.ready.wait()
        self.tasks.start_soon(self._time_start, process, anyio.current_time())
        try:
            await process.run(self.spawner, startup_timeout)
        except Exception:
            log.exception("lost track of the agent %s", process.name)
        self._processes.remove(process)
        self.sessions = {
            k: each for k, each in self.sessions.items() if each.process is not process
        }
        while process.sessions:
            await process.sessions.popitem()[1].end()

    async def _time_start(self, process: AgentProcess, began: float) -> None:
        await process.ready.wait()
        if process.hello:
            self._meter.agent_started(anyio.current_time() - began)


def _end_if_drained(process: AgentProcess) -> None:
    stuck = sum(session.is_stuck and session.is_in_use for session in process.sessions.values())
    if process.is_retired and process.users <= stuck:
        process.ending.cancel()


def _has_room(process: AgentProcess, alone: bool) -> bool:
    if process.is_retired or process.is_private or _has_opened_too_many(process):
        return False
    return not (alone or process.spec.one_session) or not (process.users or process.sessions)


def _has_opened_too_many(process: AgentProcess) -> bool:
    can_close = process.offers("sessionCapabilities", "close")
    return process.opened >= (
        _SESSIONS_PER_PROCESS if can_close else _UNCLOSED_SESSIONS_PER_PROCESS
    )
