"""The queues of jobs: a place's, which its workers share, and a worker's own."""

import math
from contextlib import AsyncExitStack
from typing import NamedTuple

import anyio

from acpq.bus.consumers import Delivery, QueueConsumer, open_queue
from acpq.bus.jetstream import StoredMessage
from acpq.bus.layout import JOBS
from acpq.bus.store import Store
from acpq.wire.queues import QueueName

# There are as many hosts as workers, so the broker deletes a host's consumer that is not in use.
_UNUSED_HOST_SECONDS = 600


async def first_job(store: Store, queue: str, after: int = 0) -> StoredMessage | None:
    return await store.js.first(JOBS, f"{queue}.>", after)


class SharedQueue:
    """A place's queue. Its consumer is made only once there is a job."""

    def __init__(self, store: Store, name: str, ack_wait: float, stack: AsyncExitStack) -> None:
        self._store = store
        self._name = name
        self._ack_wait = ack_wait
        self._stack = stack
        self._is_of_host = QueueName.parse(name).kind == "host"
        self._consumer: QueueConsumer | None = None
        self._exists_until = 0.0

    async def next(self) -> Delivery | None:
        if self._consumer is None or anyio.current_time() > self._exists_until:
            if not await first_job(self._store, self._name):
                return None
            if self._consumer:
                await self._consumer.declare()
            else:
                self._consumer = await self._open()
        seconds = _UNUSED_HOST_SECONDS / 2 if self._is_of_host else math.inf
        self._exists_until = anyio.current_time() + seconds
        return await self._consumer.next()

    async def _open(self) -> QueueConsumer:
        js, name = self._store.js, self._name
        expiry = {"inactive_threshold": _UNUSED_HOST_SECONDS * 10**9} if self._is_of_host else {}
        queue = open_queue(js, JOBS, name, f"{name}.>", self._ack_wait, **expiry)
        return await self._stack.enter_async_context(queue)


class OwnQueue:
    """A worker's own queue. It has one reader, who needs no consumer to know what is taken."""

    def __init__(self, store: Store, name: str, ack_wait: float) -> None:
        self._store = store
        self._name = name
        self._ack_wait = ack_wait
        self._after = 0
        self._taken: dict[int, float] = {}  # by sequence, when the job may be delivered again

    def rewind(self) -> None:
        """A broker that lost its last writes uses their sequence numbers again."""
        self._after = 0

    async def next(self) -> "OwnDelivery | None":
        now = anyio.current_time()
        if due := [sequence for sequence, again in self._taken.items() if again <= now]:
            self._after = min(self._after, min(due) - 1)
            for sequence in due:
                del self._taken[sequence]
        while stored := await first_job(self._store, self._name, self._after):
            self._after = stored.sequence
            if stored.sequence not in self._taken:
                self.hold_back(stored.sequence, self._ack_wait)
                return OwnDelivery(self, stored)
        return None

    def hold_back(self, sequence: int, seconds: float) -> None:
        self._taken[sequence] = anyio.current_time() + seconds

    async def delete(self, sequence: int) -> None:
        await self._store.js.delete(JOBS, sequence)
        self._taken.pop(sequence, None)


class OwnDelivery(NamedTuple):
    queue: OwnQueue
    stored: StoredMessage

    async def ack(self) -> None:
        await self.queue.delete(self.stored.sequence)

    async def again_in(self, seconds: float) -> None:
        self.queue.hold_back(self.stored.sequence, seconds)


JobDelivery = Delivery | OwnDelivery
