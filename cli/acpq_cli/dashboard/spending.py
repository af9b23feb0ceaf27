"""What the page shows of money, summed from the stored totals as `acpq cost` sums them. No I/O."""

from collections.abc import Mapping, Sequence
from datetime import datetime, time
from typing import Any
from zoneinfo import ZoneInfo

from acpq.client.budget import ceiling_view
from acpq.client.costs import CostGrouping, sum_costs
from acpq.rules.ceilings import CeilingUse
from acpq.rules.cost_sums import merged
from acpq.wire.costs import CostInterval
from acpq.wire.outcomes import NO_USAGE

SUMMED_SECONDS = 32 * 86400  # covers the longest month, and the plot's 30 days

_GROUPINGS: tuple[CostGrouping, ...] = ("loop", "agent", "owner")


def spending(
    intervals: Sequence[CostInterval], uses: Sequence[CeilingUse], zone: ZoneInfo, now: float
) -> dict[str, Any]:
    today = datetime.fromtimestamp(now, zone).date()
    periods = {}
    for name, first in (("today", today), ("month", today.replace(day=1))):
        start = datetime.combine(first, time(), zone).timestamp()
        sums = merged(sums for each in intervals if each.start >= start for sums in each.sums)
        whole = [CostInterval(int(start), sums)]
        periods[name] = {by: sum_costs(whole, start, by, zone) for by in _GROUPINGS}
    ceilings = [
        {"ceiling": ceiling_view(use), "isSpent": use.is_spent, "isNear": use.is_near}
        for use in uses
    ]
    return {**periods, "ceilings": ceilings, "timeZone": zone.key}


def buckets(
    intervals: Sequence[CostInterval],
    completed: Mapping[int, int],
    failed: Mapping[int, int],
    since: float,
) -> list[list[float]]:
    """One row per quarter of an hour, of which every time zone's hours and days are made.

    The columns are: start, cost, completed runs, failed runs, turns of unknown cost, and the
    estimated part of the cost.
    """
    usages = {each.start: sum((s.usage for s in each.sums), NO_USAGE) for each in intervals}
    rows = []
    for start in sorted(start for start in {*usages, *completed} if start >= since):
        usage, ended = usages.get(start, NO_USAGE), (completed.get(start, 0), failed.get(start, 0))
        unknown, estimated = usage.turns_without_cost, usage.estimated_cost or 0
        rows.append([start, usage.cost or 0, *ended, unknown, estimated])
    return rows
