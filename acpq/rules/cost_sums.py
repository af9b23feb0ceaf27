"""Adding up cost entries. No I/O."""

from collections.abc import Iterable
from itertools import groupby

from acpq.wire.costs import CostEntry, CostInterval, CostLabels, CostTotals, LabelledUsage
from acpq.wire.outcomes import NO_USAGE, Usage

# In every time zone a day begins at a multiple of this, so the sums need no zone of their own.
INTERVAL_SECONDS = 900


def interval_start(instant: float) -> int:
    return int(instant // INTERVAL_SECONDS) * INTERVAL_SECONDS


def merged(sums: Iterable[LabelledUsage]) -> tuple[LabelledUsage, ...]:
    """One sum for each set of labels."""
    by_labels: dict[CostLabels, Usage] = {}
    for each in sums:
        by_labels[each.labels] = by_labels.get(each.labels, NO_USAGE) + each.usage
    return tuple(LabelledUsage(*pair) for pair in by_labels.items())


def add_entries(
    totals: CostTotals, entries: list[tuple[CostEntry, int, float]]
) -> tuple[CostTotals, list[CostInterval]]:
    """The totals after these entries, and the intervals that the entries have ended.

    Each entry comes with its sequence and its time. An entry from a clock that was set back goes
    into the latest interval, so an interval that has ended never changes.
    """
    latest, first_start, ended = totals.latest, totals.first_start, []
    spending = (each for each in entries if each[0].added != NO_USAGE)
    for start, group in groupby(spending, lambda each: interval_start(each[2])):
        first_start = first_start or start
        if start > latest.start:
            ended += [latest] if latest.sums else []
            latest = CostInterval(start)
        added = (LabelledUsage(entry.labels, entry.added) for entry, _, _ in group)
        latest = CostInterval(latest.start, merged([*latest.sums, *added]))
    return CostTotals(entries[-1][1] if entries else totals.through, first_start, latest), ended


def growth(before: Usage, after: Usage) -> Usage:
    """The usage that, added to `before`, gives `after`."""
    unknown = after.turns_without_cost - before.turns_without_cost
    return Usage(
        _more_tokens(before.input_tokens, after.input_tokens),
        _more_tokens(before.output_tokens, after.output_tokens),
        _more_tokens(before.total_tokens, after.total_tokens),
        _more_dollars(before.cost, after.cost),
        _more_dollars(before.estimated_cost, after.estimated_cost),
        unknown,
        after.unpriced if unknown else None,
    )


def _more_tokens(before: int | None, after: int | None) -> int | None:
    return None if after in (None, before) else (after or 0) - (before or 0)


def _more_dollars(before: float | None, after: float | None) -> float | None:
    return None if after in (None, before) else round((after or 0) - (before or 0), 9)
