"""The records of a loop's items, which last as long as the loop.

`item.LOOP.ITEM` is an item. `open.LOOP.ITEM` marks an item that polls are told of, so that a poll
need not read the items that are over.
"""

from collections.abc import Iterable

from acpq.bus.layout import STATE
from acpq.bus.store import Store
from acpq.bus.sweeping import stored_messages
from acpq.util import crashpoints
from acpq.wire.items import LoopItem


async def read_item(store: Store, loop: str, item_id: str) -> LoopItem | None:
    found = await store.read(STATE, f"item.{loop}.{item_id}", LoopItem)
    return found.value if found else None


async def read_items(store: Store, loop: str, ids: Iterable[str]) -> dict[str, LoopItem | None]:
    return {item_id: await read_item(store, loop, item_id) for item_id in ids}


async def all_items(store: Store, loop: str) -> list[LoopItem]:
    """In the order in which the loop first saw them."""
    # An item that changes during the read comes twice.
    found = {s.key: s for s in await stored_messages(store, STATE, f"item.{loop}.*")}
    return _in_order([await store.decode(stored, LoopItem) for stored in found.values()])


async def open_items(store: Store, loop: str) -> list[LoopItem]:
    marks = await stored_messages(store, STATE, f"open.{loop}.*")
    found = await read_items(store, loop, {mark.key.rpartition(".")[2] for mark in marks})
    return _in_order(item for item in found.values() if item and not item.closure)


async def write_item(store: Store, loop: str, item: LoopItem) -> None:
    """Store the item, unless this version or a later version is stored."""
    key, mark_key = f"item.{loop}.{item.id}", f"open.{loop}.{item.id}"
    # The mark is read first and deleted by sequence, which spares the mark of a later version.
    mark = await store.js.last(STATE, mark_key) if item.closure else None
    while True:
        stored = await store.read(STATE, key, LoopItem)
        if stored and stored.value.version >= item.version:
            item = stored.value
            break
        if await store.write(STATE, key, item, loop, stored.sequence if stored else 0):
            crashpoints.passed("items.written")
            break
    if item.is_tracked and not item.closure:
        await store.js.append(STATE, mark_key, b"")
    elif mark:
        await store.js.delete(STATE, mark.sequence)


async def erase_items(store: Store, loop: str) -> None:
    await store.remove(STATE, f"open.{loop}.*")
    await store.remove(STATE, f"item.{loop}.*")


def _in_order(items: Iterable[LoopItem]) -> list[LoopItem]:
    return sorted(items, key=lambda item: item.number)
