"""Writing what an attempt uses to the cluster's totals (`acpq.bus.records.costs`)."""

from functools import partial

import anyio

from acpq.bus.records import costs
from acpq.bus.store import Store
from acpq.rules.cost_sums import growth
from acpq.util import crashpoints
from acpq.wire.costs import CostEntry, CostLabels
from acpq.wire.jobs import SessionTotal
from acpq.wire.outcomes import Usage
from acpq_worker.jobs.event_writer import when_there_is_room


class CostWriter:
    def __init__(self, store: Store, job: str) -> None:
        self.is_closed = False  # the job has been reported as lost, or its run has been cleaned
        self.labels = CostLabels()  # of the latest turn
        self._store = store
        self._job = job
        self._lock = anyio.Lock(fast_acquire=True)
        self._last = CostEntry(self.labels)
        self._sequence = 0

    async def write(
        self,
        usage: Usage,
        session_total: SessionTotal | None,
        *,
        awaits_cost: bool | None = None,
    ) -> None:
        """`usage` is all that the attempt has used so far.

        While `awaits_cost` holds, a turn counts as unknown if this worker is lost. By default it
        holds on until the usage grows.
        """
        store, job = self._store, self._job
        async with self._lock:
            while not self.is_closed:
                if usage == self._last.usage and awaits_cost in (None, self._last.awaits_cost):
                    return
                added = growth(self._last.usage, usage)
                entry = CostEntry(self.labels, added, usage, session_total, bool(awaits_cost))
                append = partial(costs.append_entry, store, job, entry, self._sequence)
                if sequence := await when_there_is_room(append):
                    self._last, self._sequence = entry, sequence
                    crashpoints.passed("worker.counted")
                    return
                # An earlier write of ours took effect unnoticed, or the entries have been closed.
                found = await costs.last_entry(store, job)
                self.is_closed = found is None or found.value.is_closed
                if found:
                    self._last, self._sequence = found.value, found.sequence
