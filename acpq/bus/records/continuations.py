"""The marks that say which runs continue a run, and so still need what that run has stored."""

import time

from acpq.bus.layout import JOURNAL, STATE
from acpq.bus.records.heads import EntryHead
from acpq.bus.store import Store
from acpq.util.ids import continuation_id
from acpq.wire.messages import run_journal
from acpq.wire.runs import RunHead

# A mark is written before its run is submitted. After this long, the submitter has given up.
_SUBMITTING_SECONDS = 3600.0


async def reserve_continuation(
    store: Store, first_run: str, item: str, number: int, run: str
) -> str:
    """Make `run` this continuation of the item, unless another is. Gives the run that is.

    A person's continuation and a loop's follow-up may come at once, and only one can have the
    directory.
    """
    key = _reservation_key(first_run, item, number)
    while True:
        if held := await store.js.last(STATE, key):
            holder, is_recent = held.body.decode(), held.time > time.time() - _SUBMITTING_SECONDS
            if holder == run or is_recent or await is_accepted(store, holder):
                return holder
        await store.js.append(STATE, key, run.encode(), expected=held.sequence if held else 0)


async def continuation_at(store: Store, first_run: str, item: str, number: int) -> str:
    """The id that this continuation of the item has, or that `runs continue` would give it."""
    held = await store.js.last(STATE, _reservation_key(first_run, item, number))
    return held.body.decode() if held else continuation_id(first_run, item, number)


async def is_accepted(store: Store, run: str) -> bool:
    last = await store.read(JOURNAL, run_journal(run), EntryHead[RunHead])
    return bool(last and (last.value.head.kind or last.value.head.cleaned))


def _reservation_key(first_run: str, item: str, number: int) -> str:
    return f"continued.{first_run}.as.{continuation_id(first_run, item, number)}"


async def mark_continued(store: Store, earlier: str, later: str) -> None:
    await store.js.append(STATE, f"continued.{earlier}.{later}", b"")


async def continuations_of(store: Store, run: str) -> list[str]:
    """The runs that continue this run, and that are stored or being submitted."""
    found: dict[str, None] = {}
    after = 0
    while mark := await store.js.first(STATE, f"continued.{run}.*", after):
        after, later = mark.sequence, mark.key.rpartition(".")[2]
        last = await store.read(JOURNAL, run_journal(later), EntryHead[RunHead])
        if last and (last.value.head.kind or last.value.head.cleaned):
            is_needed = not last.value.head.cleaned
        else:
            is_needed = mark.time > time.time() - _SUBMITTING_SECONDS
        if is_needed:
            found[later] = None
    return list(found)
