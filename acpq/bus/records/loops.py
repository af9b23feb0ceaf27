"""Reading loops, their names and their event logs."""

from collections.abc import AsyncGenerator

from msgspec import Struct

from acpq.bus.consumers import open_reader
from acpq.bus.layout import EVENTS, SNAPSHOTS, STATE
from acpq.bus.store import Store
from acpq.bus.sweeping import stored_messages
from acpq.util.ids import derived_id
from acpq.wire.effects import JournalEntry
from acpq.wire.events import Event, EventBatch
from acpq.wire.loops import Loop, loop_journal

# A cursor is based on the journal entry's number, so it stays valid when the log is trimmed.
_CURSORS_PER_ENTRY = 1000


class LoopSnapshot(Struct):
    head: Loop


def name_key(name: str) -> str:
    return f"loop.{derived_id(name)}"


async def read_loop(store: Store, loop: str) -> Loop | None:
    found = await store.read(SNAPSHOTS, loop_journal(loop), LoopSnapshot)
    return found.value.head if found else None


async def read_loop_and_cursor(store: Store, loop: str) -> tuple[Loop | None, int]:
    """With the cursor of the last decision's events, which are written just after the state."""
    found = await store.read(SNAPSHOTS, loop_journal(loop), JournalEntry[None, Loop])
    if found is None:
        return None, 0
    entry = found.value
    return entry.head, entry.number * _CURSORS_PER_ENTRY if entry.events else 0


async def read_loops(store: Store) -> dict[str, Loop]:
    return {
        stored.key.partition(".")[2]: (await store.decode(stored, LoopSnapshot)).head
        for stored in await stored_messages(store, SNAPSHOTS, loop_journal("*"))
    }


async def read_name(store: Store, name: str) -> tuple[str | None, int]:
    """The loop that was last given this name, and the sequence for a compare-and-set."""
    found = await store.read(STATE, name_key(name), str)
    return (found.value, found.sequence) if found else (None, 0)


async def last_cursor(store: Store, loop: str) -> int:
    found = await store.read(EVENTS, loop, EventBatch)
    return found.value.number * _CURSORS_PER_ENTRY + len(found.value.events) if found else 0


async def read_events(
    store: Store, loop: str, after: int, *, follow: bool
) -> AsyncGenerator[list[Event]]:
    """Each event once and in order. When following, an empty list comes after quiet seconds."""
    number, start = after // _CURSORS_PER_ENTRY - 1, 0
    if after and (last := await store.read(EVENTS, loop, EventBatch)):
        # A reader that is up to date need not go through the log.
        start = last.sequence - 1 if last.value.number == number + 1 else 0
    async with open_reader(store.js, EVENTS, loop, start) as reader:
        while (stored := await reader.next(follow=follow)) or follow:
            if stored is None:
                yield []
            elif (batch := await store.decode(stored, EventBatch)).number > number:
                number = batch.number
                kept = enumerate(batch.events, number * _CURSORS_PER_ENTRY + 1)
                events = [Event(at, e.type, e.time, loop, e.data) for at, e in kept if at > after]
                if events:
                    yield events
