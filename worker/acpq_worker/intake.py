"""Taking jobs from queues: only with a free slot, and only from a queue that may have one."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import anyio

from acpq.bus import signals
from acpq.bus.layout import JOBS
from acpq.bus.pulls import Delivery, Queue, open_queue
from acpq.bus.store import Store
from acpq.wire.jobs import place_queue, worker_queue
from acpq.wire.options import Place

# A redelivery rings no bell.
_POLL_SECONDS = 1.0


class Intake:
    def __init__(self, ranks: list[list[str]]) -> None:
        self.queues: dict[str, Queue] = {}
        self._ranks = ranks
        self._rung: set[str] = set()
        self._bell = anyio.Event()
        self._next_poll = 0.0

    def ring(self, queue: str) -> None:
        self._rung.add(queue)
        self._bell.set()

    async def wait(self) -> None:
        """Return when some queue is worth a look."""
        if not self._rung:
            self._bell = anyio.Event()
            with anyio.CancelScope(deadline=self._next_poll):
                await self._bell.wait()
        if anyio.current_time() >= self._next_poll:
            self._rung.update(self.queues)
            self._next_poll = anyio.current_time() + _POLL_SECONDS

    async def pull(self) -> Delivery | None:
        for rank in self._ranks:
            for name in [name for name in rank if name in self._rung]:
                self._rung.discard(name)
                if delivery := await self.queues[name].next():
                    if delivery.pending or delivery.deliveries > 1:
                        self._rung.add(name)
                    # Queues of one rank take turns.
                    rank.remove(name)
                    rank.append(name)
                    return delivery
        return None


@asynccontextmanager
async def open_intake(
    store: Store, worker: str, places: Sequence[Place], lease: float
) -> AsyncIterator[Intake]:
    ranks = [
        [worker_queue(worker)],
        [place_queue(place, bulk=False) for place in places],
        [place_queue(place, bulk=True) for place in places],
    ]
    intake = Intake(ranks)
    async with AsyncExitStack() as stack:
        for name in [name for rank in ranks for name in rank]:
            await stack.enter_async_context(signals.on_ring(store, name, intake.ring))
            queue = open_queue(store.js, JOBS, name, f"{name}.>", lease)
            intake.queues[name] = await stack.enter_async_context(queue)
        yield intake
