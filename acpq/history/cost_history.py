"""The stored sums of cost, for a reader that looks often."""

import math

from acpq.bus.records import costs
from acpq.bus.store import Store
from acpq.rules.cost_sums import interval_start
from acpq.wire.costs import CostInterval


class CostHistory:
    """An interval that has ended never changes, so each is read only once."""

    def __init__(self) -> None:
        self._since = math.inf
        self._intervals: dict[int, CostInterval] = {}

    async def read(self, store: Store, since: float) -> list[CostInterval]:
        """From the interval that `since` is in, until now."""
        start = interval_start(since)
        unread = start if start < self._since else max(self._intervals, default=self._since)
        self._intervals |= {each.start: each for each in await costs.read_intervals(store, unread)}
        self._since = min(self._since, start)
        return [each for key, each in sorted(self._intervals.items()) if key >= start]
