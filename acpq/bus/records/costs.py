"""Counting each dollar exactly once, when it is spent.

A worker appends to its job's entries in COSTS by compare-and-set, so a repeated write adds nothing.
Whoever reports the job as lost closes those entries and puts their sum in the result. The run and
the next attempt therefore go on from exactly what was counted here.

The totals in STATE record the last entry that they include and advance by compare-and-set, so any
process may count, or die, at any time.
"""

from datetime import UTC, datetime

from msgspec.structs import replace

from acpq.bus.layout import COSTS, STATE
from acpq.bus.store import Store, StoredValue
from acpq.bus.sweeping import stored_messages
from acpq.rules.cost_sums import add_entries, interval_start
from acpq.wire.costs import CostEntry, CostInterval, CostTotals
from acpq.wire.jobs import JobResult, run_of
from acpq.wire.outcomes import NO_USAGE, Usage

_KEY = "costs"
# Beyond this many entries, one reader is quicker than a request for each.
_SINGLE_READS = 8


async def last_entry(store: Store, job: str) -> StoredValue[CostEntry] | None:
    return await store.read(COSTS, job, CostEntry)


async def append_entry(store: Store, job: str, entry: CostEntry, expected: int) -> int | None:
    return await store.write(COSTS, job, entry, run_of(job), expected)


async def close_if_lost(store: Store, result: JobResult) -> JobResult:
    """If the job's worker never reported its end, the result with what the worker had counted."""
    if result.outcome != "lost" or result.ended is not None:
        return result
    while found := await last_entry(store, result.job):
        last = found.value
        if last.is_closed:
            return replace(result, usage=last.usage, session_total=last.session_total)
        added = Usage(turns_without_cost=1) if last.awaits_cost else NO_USAGE
        closing = replace(last, added=added, usage=last.usage + added, is_closed=True)
        await append_entry(store, result.job, closing, found.sequence)
    return result


async def advance(store: Store) -> CostTotals:
    """Store the totals with every entry so far, and return them."""
    stored, totals, ended = await _read(store)
    for interval in ended:
        # Everybody works out the same sums for an interval, so the first write stands.
        key = f"{_KEY}.{_month_of(interval.start)}.{interval.start}"
        await store.write(STATE, key, interval, _KEY, expected=0)
    while stored.value.through < totals.through:
        if await store.write(STATE, _KEY, totals, _KEY, stored.sequence):
            break
        stored = await _stored_totals(store)
    return totals


async def read_intervals(store: Store, since: float) -> list[CostInterval]:
    """From the interval that `since` is in, until now. This writes nothing."""
    stored, totals, ended = await _read(store)
    recent = [each for each in (*ended, totals.latest) if each.start >= interval_start(since)]
    return [*await ended_intervals(store, stored.value, since), *recent]


async def ended_intervals(store: Store, totals: CostTotals, since: float) -> list[CostInterval]:
    """From the interval that `since` is in, to the one before `totals.latest`."""
    start, end = max(interval_start(since), totals.first_start), totals.latest.start
    if start >= end:
        return []
    return [
        await store.decode(stored, CostInterval)
        for month in range(_month_of(start), _month_of(end) + 1)
        for stored in await stored_messages(store, STATE, f"{_KEY}.{month}.*")
        if start <= int(stored.key.rpartition(".")[2]) < end
    ]


async def forget_entries(store: Store, run: str) -> None:
    """Delete a run's entries, once the totals have them."""
    if last := await store.js.last(COSTS, f"{run}.*"):
        await advance(store)
        which = {"filter": COSTS.subject(f"{run}.*"), "seq": last.sequence + 1}
        await store.js.call(f"STREAM.PURGE.{COSTS.name}", which)


async def _stored_totals(store: Store) -> StoredValue[CostTotals]:
    return await store.read(STATE, _KEY, CostTotals) or StoredValue(CostTotals(), 0, 0)


async def _read(store: Store) -> tuple[StoredValue[CostTotals], CostTotals, list[CostInterval]]:
    """The stored totals, the totals with the newer entries, and the intervals that those end."""
    stored = await _stored_totals(store)
    while True:
        entries = await _entries_after(store, stored.value.through)
        # Cleaning stores newer totals and then deletes entries, perhaps while they were being read.
        if not entries or entries[-1][1] - stored.value.through > len(entries):
            earlier, stored = stored, await _stored_totals(store)
            if stored.sequence != earlier.sequence:
                continue
        return stored, *add_entries(stored.value, entries)


async def _entries_after(store: Store, after: int) -> list[tuple[CostEntry, int, float]]:
    entries: list[tuple[CostEntry, int, float]] = []
    while stored := await store.js.first(COSTS, ">", after):
        entries.append((await store.decode(stored, CostEntry), stored.sequence, stored.time))
        after = stored.sequence
        if len(entries) == _SINGLE_READS:
            return [*entries, *await store.read_all(COSTS, ">", CostEntry, after)]
    return entries


def _month_of(instant: float) -> int:
    day = datetime.fromtimestamp(instant, UTC)
    return day.year * 12 + day.month - 1
