"""Reading the head of a journal's entry without the rest of the entry."""

from typing import Generic, TypeVar

from msgspec import Struct

from acpq.bus.layout import JOURNAL
from acpq.bus.store import Store
from acpq.wire.messages import run_journal
from acpq.wire.runs import RunHead

HeadT = TypeVar("HeadT")


class EntryHead(Struct, Generic[HeadT], frozen=True):
    """Two fields of a `JournalEntry`, whose whole decoder takes a command 10 ms to build."""

    time: float
    head: HeadT


async def read_head(store: Store, run: str) -> tuple[RunHead, float] | None:
    """A run's summary, and the time of its last journal entry."""
    last = await store.read(JOURNAL, run_journal(run), EntryHead[RunHead])
    return (last.value.head, last.value.time) if last else None
