"""What follows from the entries that this coordinator appends: log lines, and the totals."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import anyio

from acpq.bus.records import totals
from acpq.bus.store import Store
from acpq.errors import AcpqError
from acpq.wire.effects import JournalEntry
from acpq.wire.jobs import JobResult
from acpq.wire.outcomes import FINAL
from acpq.wire.runs import AttemptFinished, RunHead
from acpq_coordinator.spending import CostKeeper

EntryObserver = Callable[[str, JournalEntry[Any, Any]], None]

# One write of the totals covers all the runs that end in this time.
_GATHER_SECONDS = 0.5

log = logging.getLogger("acpq.coordinator")


class RunObserver:
    def __init__(self, store: Store, observer: EntryObserver | None) -> None:
        self._store = store
        self._observer = observer
        self._has_ending = anyio.Event()
        self.costs = CostKeeper(store)

    def observe(self, name: str, entry: JournalEntry[Any, Any]) -> None:
        self.costs.observe(entry)
        for result in lost_attempts(entry):
            log.warning("an attempt was lost", extra={"run": name, "job": result.job})
        if is_ending(entry):
            self._has_ending.set()
            facts = {"run": name, "status": entry.head.status, "loop": entry.head.loop}
            log.info("a run ended", extra=facts)
        if self._observer:
            self._observer(name, entry)

    async def keep_totals(self) -> None:
        """Count ended runs, even with no metrics port, so that a first scrape has no backlog."""
        while True:
            await self._has_ending.wait()
            await anyio.sleep(_GATHER_SECONDS)
            self._has_ending = anyio.Event()
            try:
                await totals.advance(self._store)
            except AcpqError as error:
                log.warning("could not count the runs that ended: %s", error)


def is_ending(entry: JournalEntry[Any, Any]) -> bool:
    head = entry.head
    return isinstance(head, RunHead) and head.status in FINAL and not head.cleaned


def lost_attempts(entry: JournalEntry[Any, Any]) -> Iterator[JobResult]:
    for record in entry.records:
        # The last attempt that a step is allowed counts as failed, and keeps only the code.
        is_failure = (
            isinstance(record, AttemptFinished) and not record.kept and record.result.failure
        )
        if is_failure and record.result.failure.code == "lost" and record.result.job:
            yield record.result
