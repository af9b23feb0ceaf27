"""What role loops store outside their journals: messages, memory and unscreened work."""

from collections.abc import Callable

from acpq.bus.layout import STATE
from acpq.bus.store import Store
from acpq.wire.preset_checks import UnscreenedWork
from acpq.wire.presets import MemoryEntry, OperatorMessage


async def read_messages(store: Store, origin: str, after: int) -> list[OperatorMessage]:
    """Messages are numbered from 1 without gaps, so `after` is the count already read."""
    messages: list[OperatorMessage] = []
    while found := await store.read(
        STATE, f"letter.{origin}.{after + len(messages) + 1}", OperatorMessage
    ):
        messages.append(found.value)
    return messages


async def write_message(store: Store, origin: str, number: int, message: OperatorMessage) -> bool:
    """False if another message has taken that number."""
    return await store.write(STATE, f"letter.{origin}.{number}", message, origin, 0) is not None


async def read_memory(store: Store, project: str) -> list[MemoryEntry]:
    found = await store.read(STATE, f"memory.{project}", list[MemoryEntry])
    return found.value if found else []


async def change_memory(
    store: Store, project: str, change: Callable[[list[MemoryEntry]], list[MemoryEntry]]
) -> None:
    key = f"memory.{project}"
    while True:
        found = await store.read(STATE, key, list[MemoryEntry])
        entries, sequence = (found.value, found.sequence) if found else ([], 0)
        wanted = change(entries)
        if wanted == entries or await store.write(STATE, key, wanted, project, sequence):
            return


async def read_unscreened(
    store: Store, owner: str, directory: str
) -> tuple[list[UnscreenedWork], int]:
    """The entries, oldest first, and the sequence for a compare-and-set."""
    found = await store.read(STATE, f"unscreened.{owner}.{directory}", list[UnscreenedWork])
    return (found.value, found.sequence) if found else ([], 0)


async def write_unscreened(
    store: Store, owner: str, directory: str, entries: list[UnscreenedWork], sequence: int
) -> bool:
    key = f"unscreened.{owner}.{directory}"
    return await store.write(STATE, key, entries, owner, sequence) is not None
