"""Reading the head of a journal's entry without the rest of the entry."""

from typing import Generic, TypeVar

from msgspec import Struct

HeadT = TypeVar("HeadT")


class EntryHead(Struct, Generic[HeadT], frozen=True):
    """Two fields of a `JournalEntry`, whose whole decoder takes a command 10 ms to build."""

    time: float
    head: HeadT
