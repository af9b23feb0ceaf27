"""Marks on the runs that have steps on hold, so that those runs are found without reading all."""

from acpq.bus.layout import STATE
from acpq.bus.records.heads import read_head
from acpq.bus.store import Store
from acpq.wire.holds import HeldSteps, Hold


async def mark_run(store: Store, run: str, *, is_held: bool) -> None:
    if is_held:
        await store.write(STATE, f"held.{run}", run, run)
    else:
        await store.remove(STATE, f"held.{run}")


async def read_holds(store: Store, run: str = "*") -> dict[str, tuple[HeldSteps, ...]]:
    """By run, the longest held first. A mark is only a hint: the run's journal decides."""
    if not await store.js.first(STATE, f"held.{run}"):
        return {}
    holds = {}
    for mark in await store.read_all(STATE, f"held.{run}", str):
        if (found := await read_head(store, mark.value)) and found[0].holds:
            holds[mark.value] = found[0].holds
    return holds


async def has_changed(store: Store, hold: Hold) -> bool:
    """Whether the record from which the hold follows has been written or deleted since."""
    if hold.key is None:
        return False
    stored = await store.js.last(STATE, hold.key)
    return (stored.sequence if stored else 0) != hold.version
