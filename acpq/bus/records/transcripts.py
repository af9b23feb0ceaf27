"""acpq's own record of conversations, used to rebuild a session that an agent has lost."""

from collections.abc import AsyncIterator

from acpq.bus.layout import TRANSCRIPTS
from acpq.bus.store import Store
from acpq.errors import NotFoundError
from acpq.wire.sessions import TranscriptTurn


async def write_turn(store: Store, owner: str, turn: TranscriptTurn) -> int:
    sequence = await store.write(TRANSCRIPTS, owner, turn, owner)
    assert sequence is not None
    return sequence


async def read_turns(
    store: Store, last: int | None, most: int | None = None
) -> list[TranscriptTurn]:
    """The turns that lead up to `last`, oldest first."""
    turns: list[TranscriptTurn] = []
    while last and len(turns) != most and (stored := await store.js.at(TRANSCRIPTS, last)):
        turns.append(await store.decode(stored, TranscriptTurn))
        last = turns[-1].previous
    return turns[::-1]


async def each_turn(store: Store, last: int | None) -> AsyncIterator[TranscriptTurn]:
    """As `read_turns`, holding one at a time. A turn names only the one before it."""
    sequences = []
    while last and (found := await store.js.at(TRANSCRIPTS, last)):
        sequences.append(last)
        last = (await store.decode(found, TranscriptTurn)).previous
    for sequence in reversed(sequences):
        if (stored := await store.js.at(TRANSCRIPTS, sequence)) is None:
            raise NotFoundError("the session was pruned while its turns were being read")
        yield await store.decode(stored, TranscriptTurn)
