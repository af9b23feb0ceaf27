"""Counting each finished run exactly once.

Each run's ending has its own subject and can be appended only once. The totals record the last
ending that they include and advance by compare-and-set, so any process may count, or die, at any
time.
"""

from collections import Counter

from acpq.bus.consumers import open_reader
from acpq.bus.layout import ENDINGS, STATE
from acpq.bus.records.changes import changed_worktrees
from acpq.bus.store import Store, StoredValue
from acpq.wire.runs import RunHead
from acpq.wire.totals import RunEnding, Totals

_KEY = "totals"
# An ending outlasts its run's objects, so it must stay small enough for one message.
_MOST_CHANGES = 50
# Beyond this many endings, one reader is quicker than a request for each.
_SINGLE_READS = 8


async def record_ending(store: Store, run: str, head: RunHead) -> None:
    changes = await changed_worktrees(store, run, head)
    ending = RunEnding(head.status, head.kind, changes if len(changes) <= _MOST_CHANGES else None)
    await store.write(ENDINGS, run, ending, run, expected=0)


async def forget_ending(store: Store, run: str, until: float) -> None:
    """Call it only when the run's journal can no longer record the ending again."""
    # A later ending belongs to a new run with the same key.
    if (stored := await store.js.last(ENDINGS, run)) and stored.time <= until:
        await advance(store, stored.sequence)
        await store.js.delete(ENDINGS, stored.sequence)


async def read_totals(store: Store) -> Totals:
    """The totals as of now. This writes nothing, so it works on a store that is full."""
    stored = await _read(store)
    return await _counted(store, stored.value, await _last_ending(store))


async def advance(store: Store, through: int | None = None) -> None:
    """Update the stored totals to include the ending `through`, by default the latest."""
    through = through or await _last_ending(store)
    while (stored := await _read(store)).value.through < through:
        totals = await _counted(store, stored.value, through)
        await store.write(STATE, _KEY, totals, _KEY, stored.sequence)


async def _read(store: Store) -> StoredValue[Totals]:
    return await store.read(STATE, _KEY, Totals) or StoredValue(Totals(), 0, 0)


async def _last_ending(store: Store) -> int:
    return int((await store.js.state(ENDINGS))["last_seq"])


async def _counted(store: Store, totals: Totals, through: int) -> Totals:
    runs = Counter(totals.runs)
    if through - totals.through > _SINGLE_READS:
        async with open_reader(store.js, ENDINGS, ">", totals.through) as reader:
            while (stored := await reader.next(follow=False)) and stored.sequence <= through:
                runs[(await store.decode(stored, RunEnding)).status] += 1
    else:
        for sequence in range(totals.through + 1, through + 1):
            if stored := await store.js.at(ENDINGS, sequence):
                runs[(await store.decode(stored, RunEnding)).status] += 1
    return Totals(max(through, totals.through), dict(runs))
