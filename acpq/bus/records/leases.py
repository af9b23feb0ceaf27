"""Workers' leases. A worker and a coordinator that revokes its lease compete by compare-and-set."""

from collections.abc import AsyncGenerator

from acpq.bus.layout import STATE
from acpq.bus.store import Store, StoredValue
from acpq.wire.leases import WorkerLease


async def read_lease(store: Store, worker: str) -> StoredValue[WorkerLease] | None:
    return await store.read(STATE, f"lease.{worker}", WorkerLease)


async def write_lease(store: Store, lease: WorkerLease, expected: int) -> int | None:
    return await store.write(STATE, f"lease.{lease.worker}", lease, lease.worker, expected)


async def delete_lease(store: Store, sequence: int) -> None:
    """Does nothing if the lease has been written again since."""
    await store.js.delete(STATE, sequence)


async def oldest_first(store: Store) -> AsyncGenerator[StoredValue[WorkerLease], None]:
    """A renewal moves a lease to the stream's end, so the expired leases come first."""
    after = 0
    while stored := await store.js.first(STATE, "lease.*", after):
        after = stored.sequence
        yield StoredValue(await store.decode(stored, WorkerLease), after, stored.time)
