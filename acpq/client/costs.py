"""Reporting the cluster's stored totals."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal, get_args
from zoneinfo import ZoneInfo

from acpq.bus.records import costs
from acpq.bus.store import Store
from acpq.errors import UsageError, suggest
from acpq.history.views import View
from acpq.rules.cost_sums import interval_start
from acpq.rules.schedules import check_zone
from acpq.wire.costs import CostInterval
from acpq.wire.outcomes import NO_USAGE, Usage

CostGrouping = Literal["day", "agent", "model", "owner", "loop", "name"]

_DEFAULT_DAYS = 30


class CostRow(View, frozen=True, kw_only=True):
    key: str  # "" for what has no such label, such as the runs outside any loop
    usage: Usage


class CostReport(View, frozen=True, kw_only=True):
    since: datetime
    by: CostGrouping
    time_zone: str
    total: Usage
    rows: list[CostRow]  # days in order, and anything else dearest first


async def report_cost(
    store: Store, since: date | None, by: CostGrouping, tz: str | None
) -> CostReport:
    if by not in get_args(CostGrouping):
        raise UsageError(f"--by cannot be {by!r}; {suggest(str(by), get_args(CostGrouping))}")
    zone = ZoneInfo(check_zone(tz))
    start = interval_start(_instant(since, zone))
    return sum_costs(await costs.read_intervals(store, start), start, by, zone)


def sum_costs(
    intervals: Iterable[CostInterval], start: float, by: CostGrouping, zone: ZoneInfo
) -> CostReport:
    groups: dict[str, Usage] = {}
    for interval in (each for each in intervals if each.start >= start):
        day = datetime.fromtimestamp(interval.start, zone).date().isoformat()
        for each in interval.sums:
            key = day if by == "day" else getattr(each.labels, by)
            groups[key] = groups.get(key, NO_USAGE) + each.usage
    rows = [CostRow(key=key, usage=usage) for key, usage in sorted(groups.items())]
    if by != "day":
        rows.sort(key=lambda row: -(row.usage.cost or 0))
    return CostReport(
        since=datetime.fromtimestamp(start, UTC),
        by=by,
        time_zone=zone.key,
        total=sum(groups.values(), Usage(cost=0.0)),
        rows=rows,
    )


def _instant(since: date | None, zone: ZoneInfo) -> float:
    since = since or datetime.now(zone).date() - timedelta(days=_DEFAULT_DAYS - 1)
    if not isinstance(since, date):
        raise UsageError(f"since= cannot be {since!r}; give a date or a datetime")
    moment = since if isinstance(since, datetime) else datetime.combine(since, time())
    return max(moment.replace(tzinfo=moment.tzinfo or zone).timestamp(), 0)
