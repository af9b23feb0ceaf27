"""The page's sums of money."""

from datetime import datetime
from zoneinfo import ZoneInfo

from acpq.wire.costs import CostInterval, CostLabels, LabelledUsage
from acpq.wire.outcomes import Usage
from acpq_cli.dashboard.spending import spending

ZONE = ZoneInfo("Asia/Kathmandu")


def at(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=ZONE).timestamp())


def test_today_and_this_month_begin_at_local_midnights():
    times = ("2031-02-28 23:45", "2031-03-01 00:00", "2031-03-09 23:45", "2031-03-10 00:00")
    intervals = [
        CostInterval(at(time), (LabelledUsage(CostLabels(owner=owner), Usage(cost=cost)),))
        for time, owner, cost in zip(times, "aaba", (8, 4, 2, 1), strict=True)
    ]
    shown = spending(intervals, [], ZONE, at("2031-03-10 09:00"))
    rows = {
        period: [(row.key, row.usage.cost) for row in shown[period]["owner"].rows]
        for period in ("today", "month")
    }
    assert rows == {"today": [("a", 1)], "month": [("a", 5), ("b", 2)]}
