"""Taking jobs from queues: only with a free slot, and only from a queue that may have one."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import anyio

from acpq.bus.consumers import Delivery, QueueConsumer, open_queue
from acpq.bus.layout import JOBS
from acpq.bus.records import signals
from acpq.bus.store import Store
from acpq.wire.options import Place
from acpq.wire.queues import AgentQueue, QueueName

# Only a new job is signalled, so a redelivery is found by polling.
_POLL_SECONDS = 1.0


class JobPoller:
    def __init__(self, store: Store, lease: float, stack: AsyncExitStack) -> None:
        self.queues: dict[str, QueueConsumer] = {}
        self._store = store
        self._lease = lease
        self._stack = stack
        # A run that has begun goes first, but any single run goes before a fork's branches.
        self._ranks: list[list[str]] = [[], [], [], []]
        self._called: set[str] = set()
        self._notified: set[str] = set()
        self._notice = anyio.Event()
        self._next_poll = 0.0

    async def open(self, queue_name: QueueName) -> None:
        if (name := str(queue_name)) not in self.queues:
            await self._stack.enter_async_context(
                signals.on_queue_notice(self._store, name, self.notify)
            )
            queue = open_queue(self._store.js, JOBS, name, f"{name}.>", self._lease)
            self.queues[name] = await self._stack.enter_async_context(queue)
            self._ranks[2 * queue_name.bulk + (not queue_name.worker)].append(name)

    def answer(self, call: AgentQueue) -> None:
        """Join the queue of the workers that have the agent, at the next pull."""
        self._called.add(call.queue)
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
                self._notified.update(self.queues)
            self._next_poll = anyio.current_time() + _POLL_SECONDS

    async def pull(self) -> Delivery | None:
        while self._called:
            await self.open(QueueName.parse(self._called.pop()))
        for rank in self._ranks:
            for name in [name for name in rank if name in self._notified]:
                self._notified.discard(name)
                if delivery := await self.queues[name].next():
                    if delivery.pending or delivery.deliveries > 1:
                        self._notified.add(name)
                    # Queues of one rank take turns.
                    rank.remove(name)
                    rank.append(name)
                    return delivery
        return None


async def may_hold_jobs(store: Store) -> bool:
    """Whether any queue has a job. One request saves an idle worker one for each queue."""
    return bool((await store.js.state(JOBS))["messages"])


@asynccontextmanager
async def open_poller(
    store: Store, worker: str, places: Sequence[Place], lease: float
) -> AsyncIterator[JobPoller]:
    async with AsyncExitStack() as stack:
        poller = JobPoller(store, lease, stack)
        for bulk in (False, True):
            await poller.open(QueueName.of_worker(worker, bulk=bulk))
            for place in places:
                await poller.open(QueueName.of_place(place, bulk=bulk))
        yield poller
