"""A worker: takes jobs while it has free slots, and tells the cluster that it is there."""

import logging
import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from typing import Literal, NamedTuple

import anyio
from anyio.abc import TaskGroup

from acpq.bus.records import heartbeats, signals
from acpq.bus.records.queues import JobDelivery
from acpq.bus.store import Store
from acpq.config.home import Home
from acpq.config.places import DEFAULT_POOL
from acpq.config.timing import Timing
from acpq.errors import AcpqError, DamagedDataError, StoreFullError
from acpq.version import __version__
from acpq.wire.graph import SandboxMode
from acpq.wire.jobs import run_of
from acpq.wire.options import Place
from acpq.wire.queues import AgentQueue, QueueName, worker_address
from acpq.wire.workers import WorkerHeartbeat, WorkerSignal
from acpq_worker.agents.installed import has_agent, named_agents
from acpq_worker.agents.pool import AgentPool
from acpq_worker.cleanup.pools import clean_pools_forever, clone_limit
from acpq_worker.cleanup.submissions import clean_submissions_forever
from acpq_worker.cleanup.worktrees import clean_worktrees_forever
from acpq_worker.hosts.pool import FlowHostPool
from acpq_worker.identity import worker_id
from acpq_worker.jobs.claim import GuardianDeadlines
from acpq_worker.jobs.metrics_hooks import MetricsHooks
from acpq_worker.jobs.poller import JobPoller, open_poller
from acpq_worker.jobs.runner import JobRunner
from acpq_worker.jobs.slots import Slots
from acpq_worker.notify.notifier import Notifier
from acpq_worker.processes import Spawner
from acpq_worker.sandbox.bubblewrap import Bubblewrap
from acpq_worker.steps.runner import ForkItems, WorkerServices

_CHORE_SECONDS = 0.5
_AGENTS_SECONDS = 60.0
_DECLINED_SECONDS = 2.0
_FAREWELL_SECONDS = 2.0

log = logging.getLogger("acpq.worker")


class WorkerSettings(NamedTuple):
    name: str
    slots: int = 8
    pool: Sequence[str] = (DEFAULT_POOL,)
    workspace: Sequence[str] = ()  # NAME=DIR
    sandbox: SandboxMode = "off"  # the loosest sandbox that a job may have


class Worker:
    def __init__(
        self,
        identity: str,
        settings: WorkerSettings,
        home: Home,
        store: Store,
        timing: Timing,
        spawner: Spawner,
        tasks: TaskGroup,
        meter: MetricsHooks,
    ) -> None:
        self.id = identity
        self._settings = settings
        workspaces = dict(each.split("=", 1) for each in settings.workspace)
        self._places = (
            Place("host", home.host_id),
            *(Place("pool", name) for name in dict.fromkeys(settings.pool)),
            *(Place("workspace", name) for name in workspaces),
        )
        self._workspaces = workspaces
        self._declined: dict[str, float] = {}
        self._clone_limit = clone_limit()
        self._named_agents = named_agents(home)
        self._home = home
        self._store = store
        self._timing = timing
        self._started = time.time()
        self._state: Literal["serving", "draining", "gone"] = "serving"
        self._slots = Slots(store, settings.slots)
        self._taking = anyio.CancelScope()
        self._is_interrupted = False
        self._jobs_at_drain: set[str] = set()
        self._worked = anyio.Event()
        self._jobs_in_hand = 0
        self._job_came = anyio.Event()
        self._poller: JobPoller | None = None
        self._notifier = Notifier(identity, settings.name, home, store, timing)
        self._hosts = FlowHostPool(home, spawner, store, tasks)
        self._agents = AgentPool(identity, store, spawner, timing, tasks, self._announce, meter)
        # Without the id's random part, a restarted worker finds what it left behind.
        self._bubblewrap = Bubblewrap(home.path / "sandbox" / worker_address(identity))
        services = WorkerServices(
            home,
            store,
            self._hosts,
            self._agents,
            ForkItems(store),
            spawner,
            workspaces,
            self._places,
            self._bubblewrap,
            settings.sandbox,
        )
        self._jobs = JobRunner(
            identity,
            settings.name,
            services,
            timing,
            GuardianDeadlines(spawner),
            self._slots,
            meter,
        )

    @property
    def attempts(self) -> int:
        return len(self._jobs.attempts)

    @property
    def busy_slots(self) -> int:
        return self.attempts - self._slots.waiting

    @property
    def is_taking(self) -> bool:
        return self._state == "serving" and self._poller is not None

    @property
    def free_slots(self) -> int:
        return max(self._settings.slots - self.busy_slots, 0) if self.is_taking else 0

    @property
    def agent_processes(self) -> int:
        return self._agents.size

    def has_worked(self) -> bool:
        """Whether any job has been here since the last call."""
        has_worked = self._worked.is_set() or bool(self.attempts)
        self._worked = anyio.Event()
        return has_worked

    async def wait_for_work(self) -> None:
        """Return once `has_worked` would say yes."""
        if not self.attempts:
            await self._worked.wait()

    async def has_jobs(self) -> bool:
        """Whether its queues hold any, such as one that waits for a dead worker's lease."""
        if await self._notifier.has_messages():
            return True
        if self._poller and await self._poller.has_jobs():
            return True
        return await self._jobs.leases.is_any_other_stored()

    async def serve(self) -> None:
        """Work until drained."""
        async with (
            signals.on_worker_signal(self._store, self.id, self._on_signal),
            anyio.create_task_group() as chores,
        ):
            with suppress(StoreFullError, DamagedDataError):
                await heartbeats.keep_predecessor(self._store, self.id)
            await self._announce()
            chores.start_soon(self._jobs.leases.keep_forever)
            chores.start_soon(self._do_chores)
            chores.start_soon(self._notifier.serve)
            chores.start_soon(self._look_for_agents)
            chores.start_soon(self._jobs.leftovers.end_forever)
            chores.start_soon(clean_worktrees_forever, self._home, self._store)
            chores.start_soon(clean_pools_forever, self._home, self._store, self._clone_limit)
            chores.start_soon(clean_submissions_forever, self._home, self._store, self._timing)
            async with anyio.create_task_group() as jobs:
                with self._taking:
                    await self._take_jobs(jobs)
            chores.cancel_scope.cancel()
        self._state = "gone"
        with anyio.move_on_after(_FAREWELL_SECONDS):
            await self._announce()
            await self._jobs.leases.give_back()

    async def _take_jobs(self, jobs: TaskGroup) -> None:
        store, lease = self._store, self._timing.lease
        async with (
            open_poller(store, self._slots, self.id, self._places, lease) as poller,
            signals.on_agent_queue(store, partial(self._on_call, poller)),
        ):
            self._poller = poller
            log.info("worker %s has %d slots", self.id, self._settings.slots)
            while True:
                jobs.start_soon(self._work, await poller.next())

    def drain(self) -> None:
        """Finish the running steps, and take no more."""
        self._state = "draining"
        self._jobs_at_drain.update(self._jobs.attempts)
        self._taking.cancel()
        self._jobs.is_taking = False

    def interrupt(self) -> None:
        """Stop the running steps too. They count as lost, and are repeated."""
        self.drain()
        self._is_interrupted = True
        for attempt in self._jobs.attempts.values():
            attempt.interrupt("lost", f"the worker {self.id} was stopped")

    async def _work(self, delivery: JobDelivery) -> None:
        self._jobs_in_hand += 1
        self._job_came.set()
        self._worked.set()
        # Whatever goes wrong, the job comes again, and the worker carries on.
        try:
            await self._jobs.take(delivery)
        except AcpqError as error:
            log.warning("%s", error, extra=_ids(delivery))
        except Exception:
            log.exception("could not handle a job", extra=_ids(delivery))
        finally:
            self._jobs_in_hand -= 1
            self._worked.set()
            self._slots.release()

    def _on_call(self, poller: JobPoller, call: AgentQueue) -> None:
        # Each coordinator announces a queue again while its jobs wait, so remember a refusal.
        is_news = time.monotonic() > self._declined.get(call.queue, 0) + _DECLINED_SECONDS
        if is_news and call.place in self._places and call.queue not in poller.queues:
            is_workspace = call.place.kind == "workspace"
            directory = self._workspaces[call.place.name] if is_workspace else None
            if has_agent(call.agent, self._home, directory):
                poller.add(QueueName.parse(call.queue))
            else:
                self._declined[call.queue] = time.monotonic()

    def _on_signal(self, signal: WorkerSignal) -> None:
        if signal.drain and self._state == "serving":
            log.info("draining: finishing %d running steps", self.attempts)
            self.drain()
        if signal.job and (attempt := self._jobs.attempts.get(signal.job)):
            attempt.wake()
        for conversation in signal.release:
            self._agents.release(conversation)
            self._jobs.leftovers.on_session_closed(conversation)

    async def _do_chores(self) -> None:
        announced, due = self._presence(), anyio.current_time() + self._timing.renewal
        while True:
            pause = min(_CHORE_SECONDS, self._timing.renewal)
            if not (self._jobs_in_hand or self._agents.size) and self._presence() == announced:
                self._job_came = anyio.Event()
                with anyio.CancelScope(deadline=due - pause):
                    await self._job_came.wait()
            await anyio.sleep(pause)
            self._hosts.retire_idle()
            self._agents.retire_idle()
            if self._is_interrupted:
                self.interrupt()  # A job may have been between its pull and its claim.
            if (current := self._presence()) != announced or anyio.current_time() >= due:
                announced, due = current, anyio.current_time() + self._timing.renewal
                with anyio.move_on_after(self._timing.renewal):
                    await self._announce()

    async def _look_for_agents(self) -> None:
        while True:
            await anyio.sleep(_AGENTS_SECONDS)
            self._named_agents = named_agents(self._home)

    def _presence(self) -> WorkerHeartbeat:
        return WorkerHeartbeat(
            id=self.id,
            name=self._settings.name,
            version=__version__,
            pid=os.getpid(),
            places=self._places,
            slots=self._settings.slots,
            busy=self.busy_slots,
            lease=self._timing.lease,
            started=self._started,
            state=self._state,
            sessions=self._agents.live_saved_sessions(),
            agents=self._named_agents,
            sandbox=self._settings.sandbox,
            sandbox_problem=self._bubblewrap.problem,
            jobs=tuple(sorted({*self._jobs.attempts, *self._jobs_at_drain})),
            was_stopped=self._is_interrupted,
        )

    async def _announce(self) -> None:
        with suppress(StoreFullError):
            await heartbeats.write_heartbeat(self._store, self._presence())


def _ids(delivery: JobDelivery) -> dict[str, str]:
    job = delivery.stored.key.partition(".")[2]
    return {"run": run_of(job), "job": job}


@asynccontextmanager
async def open_worker(
    settings: WorkerSettings,
    home: Home,
    store: Store,
    timing: Timing,
    spawner: Spawner,
    meter: MetricsHooks | None = None,
) -> AsyncIterator[Worker]:
    """Leaving the block closes the spawner, which ends every process that the worker started."""
    with worker_id(home) as identity:
        async with anyio.create_task_group() as tasks:
            async with aclosing(spawner):
                yield Worker(
                    identity, settings, home, store, timing, spawner, tasks, meter or MetricsHooks()
                )
            tasks.cancel_scope.cancel()
