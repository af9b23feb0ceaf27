"""The cluster's ceilings, all under one key, and how much of each is used."""

import math
import time
from collections.abc import Callable

from acpq.bus.layout import STATE
from acpq.bus.records import costs
from acpq.bus.store import Store, StoredValue
from acpq.rules.ceilings import CeilingUse, period_around, use_of
from acpq.rules.cost_sums import merged
from acpq.wire.ceilings import Ceiling
from acpq.wire.costs import CostTotals, LabelledUsage

KEY = "ceilings"
_JUST_NOW_SECONDS = 0.1


async def read_ceilings(store: Store) -> StoredValue[list[Ceiling]]:
    """Its sequence changes whenever a ceiling is set or removed."""
    return await store.read(STATE, KEY, list[Ceiling]) or StoredValue([], 0, 0)


async def change_ceilings(
    store: Store, change: Callable[[list[Ceiling]], list[Ceiling]]
) -> list[Ceiling]:
    """Returns the ceilings as they were. `change` may be applied to its own result again."""
    first = stored = await read_ceilings(store)
    while (changed := change(stored.value)) != stored.value:
        if await store.write(STATE, KEY, changed, KEY, stored.sequence):
            break
        stored = await read_ceilings(store)
    return first.value


async def read_uses(store: Store, now: float) -> list[CeilingUse]:
    """For a client, which writes no totals."""
    uses = []
    for ceiling in (await read_ceilings(store)).value:
        intervals = await costs.read_intervals(store, period_around(ceiling, now)[0])
        uses.append(use_of(ceiling, now, merged(s for each in intervals for s in each.sums)))
    return uses


class CeilingReader:
    """For a role that looks often. It keeps the sums of ended intervals, which never change."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._ended: dict[tuple[float, int], tuple[LabelledUsage, ...]] = {}
        self._found_none_at = -math.inf

    @property
    def just_found_none(self) -> bool:
        """Whether a read found no ceiling a moment ago. This must not admit a turn."""
        return time.monotonic() < self._found_none_at + _JUST_NOW_SECONDS

    async def read(self, now: float) -> tuple[list[CeilingUse], int]:
        """Each ceiling's use, and the sequence of the ceilings' record.

        This counts all that any worker has written so far, even while no coordinator runs.
        """
        ceilings, version, _ = await read_ceilings(self._store)
        self._found_none_at = -math.inf if ceilings else time.monotonic()
        if not ceilings:
            return [], version
        totals, uses = await costs.advance(self._store), []
        for ceiling in ceilings:
            start, _ = period_around(ceiling, now)
            latest = totals.latest.sums if totals.latest.start >= start else ()
            uses.append(use_of(ceiling, now, (*await self._ended_sums(totals, start), *latest)))
        return uses, version

    async def _ended_sums(self, totals: CostTotals, start: float) -> tuple[LabelledUsage, ...]:
        end = totals.latest.start
        if (sums := self._ended.get((start, end))) is None:
            intervals = await costs.ended_intervals(self._store, totals, start)
            sums = merged(each for interval in intervals for each in interval.sums)
            current = {span: kept for span, kept in self._ended.items() if span[1] == end}
            self._ended = current | {(start, end): sums}
        return sums
