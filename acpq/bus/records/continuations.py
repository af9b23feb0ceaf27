"""The marks that say which runs continue a run, and so still need what that run has stored."""

import time

from acpq.bus.layout import JOURNAL, STATE
from acpq.bus.store import Store
from acpq.wire.effects import JournalEntry
from acpq.wire.messages import run_journal
from acpq.wire.runs import RunHead

# A mark is written before its run is submitted. After this long, the submitter has given up.
_SUBMITTING_SECONDS = 3600.0


async def mark_continued(store: Store, earlier: str, later: str) -> None:
    await store.js.append(STATE, f"continued.{earlier}.{later}", b"")


async def continuations_of(store: Store, run: str) -> list[str]:
    """The runs that continue this run, and that are stored or being submitted."""
    found: dict[str, None] = {}
    after = 0
    while mark := await store.js.first(STATE, f"continued.{run}.*", after):
        after, later = mark.sequence, mark.key.rpartition(".")[2]
        last = await store.read(JOURNAL, run_journal(later), JournalEntry[object, RunHead])
        if last and (last.value.head.kind or last.value.head.cleaned):
            is_needed = not last.value.head.cleaned
        else:
            is_needed = mark.time > time.time() - _SUBMITTING_SECONDS
        if is_needed:
            found[later] = None
    return list(found)
