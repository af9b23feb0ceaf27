"""What a journal's rules must offer to the loop that carries them out."""

from typing import Any, NamedTuple, Protocol, TypeVar

from acpq.bus.layout import Stream
from acpq.wire.effects import Effect, JournalEntry
from acpq.wire.events import StoredEvent
from acpq.wire.messages import Envelope

StateT = TypeVar("StateT")


class JournalDecision(NamedTuple):
    # None if nothing changed. Then nothing is journalled, and the effects are only replies.
    head: object | None
    records: list[Any]
    effects: list[Effect]
    events: list[StoredEvent]
    closes: tuple[str, ...] = ()


class JournalRules(Protocol[StateT]):
    """Rules with no I/O and no clock."""

    stream: Stream
    entry_type: object

    def empty(self, name: str) -> StateT: ...

    def decide(self, state: StateT, envelope: Envelope, now: float) -> JournalDecision:
        """What a message means. The state is left as it is."""

    def apply(self, state: StateT, entry: JournalEntry[Any, Any]) -> StateT:
        """The state after an entry. The state passed in may be changed in place."""

    def restore(self, name: str, entry: JournalEntry[Any, Any]) -> StateT | None:
        """The state after an entry, if it follows from that entry alone."""
