"""Workers' heartbeats, which show what workers there are and whether they are alive."""

import time
from collections.abc import AsyncGenerator

from acpq.bus.consumers import open_reader
from acpq.bus.layout import STATE
from acpq.bus.store import Store, StoredValue
from acpq.util import crashpoints
from acpq.wire.queues import worker_address
from acpq.wire.workers import DepartedWorker, WorkerHeartbeat

_SEARCH_BATCH = 16


async def write_heartbeat(store: Store, heartbeat: WorkerHeartbeat) -> None:
    address = worker_address(heartbeat.id)
    await store.write(STATE, f"worker.{address}", heartbeat, address)
    crashpoints.passed("worker.announced")


async def keep_predecessor(store: Store, worker: str) -> None:
    """Keep the heartbeat that this worker's first will replace, unless that worker left quietly."""
    address = worker_address(worker)
    found = await store.read(STATE, f"worker.{address}", WorkerHeartbeat)
    if found and found.value.id != worker and (found.value.state != "gone" or found.value.jobs):
        await store.write(
            STATE, f"departed.{address}", DepartedWorker(found.value, found.time), address
        )
        crashpoints.passed("departed.kept")


async def read_departed(store: Store) -> list[DepartedWorker]:
    if not await store.js.first(STATE, "departed.*"):
        return []
    return [found.value for found in await store.read_all(STATE, "departed.*", DepartedWorker)]


async def read_worker(store: Store, worker: str) -> WorkerHeartbeat | None:
    """The heartbeat of the worker, or of its successor at the same address.

    None if neither lives.
    """
    found = await store.read(STATE, f"worker.{worker_address(worker)}", WorkerHeartbeat)
    return found.value if found and is_alive(found, await store.now()) else None


async def is_gone(store: Store, worker: str) -> bool:
    found = await store.read(STATE, f"worker.{worker_address(worker)}", WorkerHeartbeat)
    if found is None or found.value.id != worker:
        return True
    # Reading the broker's time costs a write, so check against the local clock first.
    return not is_alive(found, time.time()) and not is_alive(found, await store.now())


async def read_workers(store: Store) -> list[StoredValue[WorkerHeartbeat]]:
    return await store.read_all(STATE, "worker.*", WorkerHeartbeat)


async def live_workers(store: Store) -> list[WorkerHeartbeat]:
    heartbeats, now = await read_workers(store), await store.now()
    return [heartbeat.value for heartbeat in heartbeats if is_alive(heartbeat, now)]


async def search_live_workers(store: Store) -> AsyncGenerator[WorkerHeartbeat, None]:
    """Reads a few at a time, so that a caller who stops early does not read a whole fleet."""
    now = await store.now()
    async with open_reader(store.js, STATE, "worker.*") as reader:
        reader.batch = _SEARCH_BATCH
        while stored := await reader.next(follow=False):
            heartbeat = await store.decode(stored, WorkerHeartbeat)
            if is_alive(StoredValue(heartbeat, stored.sequence, stored.time), now):
                yield heartbeat


def is_alive(heartbeat: StoredValue[WorkerHeartbeat], now: float) -> bool:
    return heartbeat.value.state != "gone" and now - heartbeat.time < heartbeat.value.lease
