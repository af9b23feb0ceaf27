"""Taking jobs from queues: only with a free slot, and only from a queue that may have one.

An idle worker asks the broker nothing. The workers of a place listen to each of its queues as a
group, and the broker gives a job's notice to one of them. A full worker passes the notice on and
leaves the group, and joins again once it has emptied the queue. Coordinators repeat lost notices.
"""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import anyio

from acpq.bus.consumers import Delivery
from acpq.bus.layout import JOBS
from acpq.bus.records import signals
from acpq.bus.records.inbox import post
from acpq.bus.records.queues import JobDelivery, OwnQueue, SharedQueue, first_job
from acpq.bus.store import Store
from acpq.errors import BrokerError
from acpq.wire.jobs import Job
from acpq.wire.messages import Envelope, JobTaken, run_journal
from acpq.wire.options import Place
from acpq.wire.queues import QueueName
from acpq_worker.jobs.event_writer import when_there_is_room
from acpq_worker.jobs.slots import Slots

# A queue that has been passed over this many times goes first, so that no queue starves.
_MOST_PASSES = 8


class JobPoller:
    def __init__(self, store: Store, slots: Slots, lease: float, stack: AsyncExitStack) -> None:
        self.queues: dict[str, OwnQueue | SharedQueue] = {}
        self._store = store
        self._slots = slots
        self._lease = lease
        self._stack = stack
        self._ranks: dict[str, tuple[int, bool, bool]] = {}  # the queue served longest ago first
        self._passes: Counter[str] = Counter()
        self._subscriptions: dict[str, AsyncExitStack] = {}
        self._notified: set[str] = set()  # includes every queue that the worker does not listen to
        self._changed = anyio.Event()
        slots.on_release = self._wake

    def add(self, queue: QueueName) -> None:
        """Serve this queue too, from the next pull on."""
        name, store = str(queue), self._store
        if queue.worker:
            self.queues[name] = OwnQueue(store, name, self._lease)
        else:
            self.queues[name] = SharedQueue(store, name, self._lease, self._stack)
        self._ranks[name] = _rank(queue)
        self._notify(name)

    async def next(self) -> JobDelivery:
        """Wait for a free slot and a job. The caller releases the slot."""
        while True:
            self._changed = anyio.Event()
            if not (self._notified and self._slots.try_to_take()):
                await self._pass_notices_on()
                await self._changed.wait()
                continue
            delivery = None
            try:
                if delivery := await self._pull():
                    return delivery
            finally:
                if delivery is None:
                    self._slots.release()

    async def has_jobs(self) -> bool:
        if not (await self._store.js.state(JOBS))["messages"]:
            return False
        return any([await first_job(self._store, name) for name in list(self.queues)])

    async def listen(self, name: str) -> None:
        subscription = self._subscriptions[name] = AsyncExitStack()
        await subscription.enter_async_context(
            signals.on_queue_notice(self._store, name, self._notify)
        )

    async def close(self) -> None:
        with anyio.move_on_after(1, shield=True), suppress(BrokerError):
            await self._pass_notices_on()
        while self._subscriptions:
            await self._subscriptions.popitem()[1].aclose()

    def on_connection_change(self) -> None:
        """The notices that were sent during an outage are lost."""
        for name, queue in self.queues.items():
            if isinstance(queue, OwnQueue):
                queue.rewind()
            self._notify(name)

    def _notify(self, queue: str) -> None:
        self._notified.add(queue)
        self._wake()

    def _wake(self) -> None:
        self._changed.set()

    async def _pass_notices_on(self) -> None:
        for name in self._notified & self._subscriptions.keys():
            if isinstance(self.queues[name], SharedQueue):
                await self._subscriptions.pop(name).aclose()
                await signals.notify_queue(self._store, name)

    async def _pull(self) -> JobDelivery | None:
        waiting = [name for name in self._ranks if name in self._notified]
        waiting.sort(key=lambda name: (self._passes[name] < _MOST_PASSES, self._ranks[name]))
        for position, name in enumerate(waiting):
            self._passes[name] = 0
            if delivery := await self._pull_from(name):
                self._passes.update(waiting[position + 1 :])
                self._ranks[name] = self._ranks.pop(name)  # Queues of one rank take turns.
                return delivery
        return None

    async def _pull_from(self, name: str) -> JobDelivery | None:
        self._notified.discard(name)
        delivery = await self.queues[name].next()
        if delivery is None and name not in self._subscriptions:
            await self.listen(name)
            delivery = await self.queues[name].next()  # A job may have come in between.
        if delivery and (name not in self._subscriptions or _may_be_followed(delivery)):
            self._notified.add(name)
        return delivery


def _may_be_followed(delivery: JobDelivery) -> bool:
    """Whether the queue may hold another job. The broker does not count those it will redeliver."""
    return not isinstance(delivery, Delivery) or delivery.pending > 0 or delivery.deliveries > 1


def _rank(queue: QueueName) -> tuple[int, bool, bool]:
    """Priority comes first. Then a single run goes before branches, and begun work before new."""
    return ("high", "normal", "low").index(queue.priority), queue.bulk, not queue.worker


async def report_taken(store: Store, job: Job) -> None:
    taken = Envelope(f"taken.{job.id}", run_journal(job.run), JobTaken(job.id, job.step.branch))
    await when_there_is_room(partial(post, store, taken))


@asynccontextmanager
async def open_poller(
    store: Store, slots: Slots, worker: str, places: Sequence[Place], lease: float
) -> AsyncIterator[JobPoller]:
    async with AsyncExitStack() as stack:
        poller = JobPoller(store, slots, lease, stack)
        stack.push_async_callback(poller.close)
        store.connection.on_change.add(poller.on_connection_change)
        stack.callback(store.connection.on_change.discard, poller.on_connection_change)
        for main in (QueueName.of_worker(worker), *map(QueueName.of_place, places)):
            for queue in main.variants():
                poller.add(queue)
                await poller.listen(str(queue))
        yield poller
