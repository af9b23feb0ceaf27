"""Taking jobs from queues: only with a free slot, and only from a queue that may have one."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import anyio

from acpq.bus.consumers import Delivery, QueueConsumer, open_queue
from acpq.bus.layout import JOBS
from acpq.bus.records import signals
from acpq.bus.records.inbox import post
from acpq.bus.store import Store
from acpq.wire.jobs import Job
from acpq.wire.messages import Envelope, JobTaken, run_journal
from acpq.wire.options import Place
from acpq.wire.queues import AgentQueue, QueueName
from acpq_worker.jobs.event_writer import when_there_is_room

# Only a new job is signalled, so a redelivery is found by polling.
_POLL_SECONDS = 1.0
# A queue that has been passed over this many times goes first, so that no queue starves.
_MOST_PASSES = 8


class JobPoller:
    def __init__(self, store: Store, lease: float, stack: AsyncExitStack) -> None:
        self.queues: dict[str, QueueConsumer] = {}
        self._store = store
        self._lease = lease
        self._stack = stack
        self._ranks: dict[str, tuple[int, bool, bool]] = {}  # the queue served longest ago first
        self._passes: Counter[str] = Counter()
        self._polled: set[str] = set()
        self._listened_to: set[str] = set()
        self._notified: set[str] = set()
        self._notice = anyio.Event()
        self._next_poll = 0.0

    async def listen(self, name: str) -> None:
        """Hear of the queue's new jobs. The first of them opens the queue."""
        if name not in self._listened_to:
            await self._stack.enter_async_context(
                signals.on_queue_notice(self._store, name, self.notify)
            )
            self._listened_to.add(name)

    async def open(self, queue_name: QueueName) -> None:
        if (name := str(queue_name)) not in self.queues:
            await self.listen(name)
            queue = open_queue(self._store.js, JOBS, name, f"{name}.>", self._lease)
            self.queues[name] = await self._stack.enter_async_context(queue)
            self._ranks[name] = _rank(queue_name)
            if not queue_name.is_on_demand:
                self._polled.add(name)

    def answer(self, call: AgentQueue) -> None:
        """Join the queue of the workers that have the agent, at the next pull."""
        self.notify(call.queue)

    def notify(self, queue: str) -> None:
        """Note that the queue may have a job."""
        self._notified.add(queue)
        self._notice.set()

    async def wait(self) -> None:
        """Return when some queue is worth a look."""
        if not self._notified:
            self._notice = anyio.Event()
            with anyio.CancelScope(deadline=self._next_poll):
                await self._notice.wait()
        if anyio.current_time() >= self._next_poll:
            if self._notified or await may_hold_jobs(self._store):
                self._notified.update(self._polled)
            self._next_poll = anyio.current_time() + _POLL_SECONDS

    async def pull(self) -> Delivery | None:
        for name in self._notified - self.queues.keys():
            await self.open(QueueName.parse(name))
        waiting = [name for name in self._ranks if name in self._notified]
        waiting.sort(key=lambda name: (self._passes[name] < _MOST_PASSES, self._ranks[name]))
        for position, name in enumerate(waiting):
            self._notified.discard(name)
            self._passes[name] = 0
            if delivery := await self.queues[name].next():
                if delivery.pending or delivery.deliveries > 1:
                    self._notified.add(name)
                self._passes.update(waiting[position + 1 :])
                self._ranks[name] = self._ranks.pop(name)  # Queues of one rank take turns.
                return delivery
        return None


def _rank(queue: QueueName) -> tuple[int, bool, bool]:
    """Priority comes first. Then a single run goes before branches, and begun work before new."""
    return ("high", "normal", "low").index(queue.priority), queue.bulk, not queue.worker


async def report_taken(store: Store, job: Job) -> None:
    taken = Envelope(f"taken.{job.id}", run_journal(job.run), JobTaken(job.id, job.step.branch))
    await when_there_is_room(partial(post, store, taken))


async def _holds_jobs(store: Store, queue: str) -> bool:
    which = {"subjects_filter": JOBS.subject(f"{queue}.>")}
    return bool((await store.js.call(f"STREAM.INFO.{JOBS.name}", which))["state"].get("subjects"))


async def may_hold_jobs(store: Store) -> bool:
    """Whether any queue has a job. One request saves an idle worker one for each queue."""
    return bool((await store.js.state(JOBS))["messages"])


@asynccontextmanager
async def open_poller(
    store: Store, worker: str, places: Sequence[Place], lease: float
) -> AsyncIterator[JobPoller]:
    async with AsyncExitStack() as stack:
        poller = JobPoller(store, lease, stack)
        for main in (QueueName.of_worker(worker), *map(QueueName.of_place, places)):
            for queue in main.variants():
                if queue.is_on_demand:
                    await poller.listen(name := str(queue))
                    if await _holds_jobs(store, name):
                        poller.notify(name)
                else:
                    await poller.open(queue)
        yield poller
