"""Why a job waits."""

import time
from collections.abc import Callable, Iterable
from contextlib import aclosing

from acpq.bus.records import heartbeats
from acpq.errors import NewerFormatError, StoreFullError
from acpq.history.reader import ClusterReader
from acpq.util.ids import derived_id
from acpq.util.text import one_line
from acpq.wire.events import Event
from acpq.wire.queues import QueueName, worker_address
from acpq.wire.run_events import (
    AnswerRefusedEvent,
    AttemptEndedEvent,
    RunAcceptedEvent,
    StepQueuedEvent,
    StepStartedEvent,
)
from acpq.wire.workers import WorkerHeartbeat

NO_SLOT = "for a free slot; see `acpq workers`"
# A job goes to a free worker at once, so a few full workers explain why one waits.
_SAMPLED_WORKERS = 8
_WHILE_BUSY_SECONDS = 5.0

# A queue, and the agent that a worker needs in order to pull from it.
Queued = tuple[str, str | None]


class WaitReasons:
    """Follows a run's events, in order to say why the run is waiting when none arrive."""

    def __init__(self, reader: ClusterReader) -> None:
        self._reader = reader
        self._queued: dict[str | None, Queued] = {}  # by branch
        self._running: dict[str | None, tuple[str | None, Queued | None]] = {}  # with the worker
        self._waits_for_session = False
        self._explained = time.monotonic()

    @property
    def is_overdue(self) -> bool:
        """One branch may wait while another keeps the log from going quiet."""
        has_branches = len(self._queued) + len(self._running) > 1
        return has_branches and time.monotonic() > self._explained + _WHILE_BUSY_SECONDS

    def see(self, events: list[Event]) -> None:
        for event in events:
            if event.is_update:
                continue
            if isinstance(body := event.body, StepQueuedEvent):
                self._queued[event.branch] = body.queue, body.needs
                self._waits_for_session = False
            elif isinstance(body, StepStartedEvent):
                queued = self._queued.pop(event.branch, None)
                self._running[event.branch] = body.worker, queued
            elif isinstance(body, AttemptEndedEvent | AnswerRefusedEvent):
                self._queued.pop(event.branch, None)
                self._running.pop(event.branch, None)
            elif isinstance(body, RunAcceptedEvent):
                self._waits_for_session = body.session is not None

    async def explain(self, notice: Callable[[str], None]) -> None:
        self._explained = time.monotonic()
        if self._waits_for_session:
            notice("waiting for the session's earlier turns")
        jobs = list(self._queued.values())
        for worker, queued in set(self._running.values()):
            if worker and await heartbeats.is_gone(self._reader.store, worker):
                notice(f"waiting: {worker_is_gone(worker)}")
                jobs += [queued] if queued else []
        for reason in await reasons(self._reader, jobs):
            if reason != NO_SLOT:
                notice(f"waiting: {reason}")
            elif not self._running:
                notice(f"waiting {reason}")


def worker_is_gone(worker: str) -> str:
    return f"the worker {worker} is gone; another takes over once its lease has run out"


async def reasons(reader: ClusterReader, jobs: Iterable[Queued]) -> list[str]:
    queued = dict.fromkeys(jobs)
    try:
        await reader.store.now()  # This write finds out whether the store is full.
        alive = await workers_for(reader, {queue for queue, _ in queued})
    except (StoreFullError, NewerFormatError) as error:
        return [str(error)]
    return list(
        dict.fromkeys(filter(None, (queue_reason(reader, alive, *each) for each in queued)))
    )


async def workers_for(reader: ClusterReader, queues: Iterable[str]) -> list[WorkerHeartbeat]:
    """Enough of the live workers to say why these queues wait: all of them, in a small fleet."""
    names = list(map(QueueName.parse, queues))
    owners = {name.worker for name in names if name.worker}
    own = [await heartbeats.read_worker(reader.store, owner) for owner in owners]
    found = [worker for worker in own if worker]
    if wanted := {name: _SAMPLED_WORKERS for name in names if not name.worker}:
        async with aclosing(heartbeats.search_live_workers(reader.store)) as workers:
            async for worker in workers:
                found.append(worker)
                wanted = {name: left - _serves(worker, name) for name, left in wanted.items()}
                if max(wanted.values()) <= 0:
                    break
    return found


def _serves(worker: WorkerHeartbeat, queue: QueueName) -> bool:
    is_there = any((place.kind, place.name) == (queue.kind, queue.name) for place in worker.places)
    has_agent = not queue.agent_digest or queue.agent_digest in map(derived_id, worker.agents)
    return worker.state == "serving" and is_there and has_agent


def is_obstacle(reason: str) -> bool:
    """False for an ordinary wait, such as that for a slot or for a session's earlier turns."""
    return not reason.startswith("for ")


def queue_reason(
    reader: ClusterReader, alive: list[WorkerHeartbeat], queue: str, agent: str | None
) -> str | None:
    parsed = QueueName.parse(queue)
    kind, name = parsed.kind, parsed.name
    if parsed.worker is None:
        there = [w for w in alive if any((p.kind, p.name) == (kind, name) for p in w.places)]
        place = "this host" if name == reader.home.host_id else f"the {kind} {name}"
        if not (workers := [worker for worker in there if worker.state == "serving"]):
            return f"no worker serves {place}; {_advice(reader, kind, name)}"
        # Workers list their agents' names, but cannot list all commands.
        if agent and not (workers := [worker for worker in workers if agent in worker.agents]):
            return (
                f"no free worker of {place} has the agent {one_line(agent, 80)}; install it on one"
            )
    else:
        workers = [worker for worker in alive if worker_address(worker.id) == parsed.worker]
    return NO_SLOT if workers and all(each.busy >= each.slots for each in workers) else None


def _advice(reader: ClusterReader, kind: str, name: str) -> str:
    if kind == "host":
        elsewhere = "start `acpq worker` there, or submit with --ship, --repo or --pool"
        return "see `acpq doctor`" if reader.local_secret else elsewhere
    flag = f"--{kind} {name}{'=DIR' if kind == 'workspace' else ''}"
    return (
        f"`acpq down`, then `acpq up {flag}`"
        if reader.local_secret
        else f"start `acpq worker {flag}`"
    )
