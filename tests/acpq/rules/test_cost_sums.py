"""The totals are the same whoever adds the entries, and in whatever batches."""

from hypothesis import given
from hypothesis import strategies as st

from acpq.rules.cost_sums import INTERVAL_SECONDS, add_entries, growth
from acpq.wire.costs import CostEntry, CostLabels, CostTotals
from acpq.wire.outcomes import NO_USAGE, Usage

START = 2_000_000 * INTERVAL_SECONDS
USAGES = st.builds(
    Usage,
    total_tokens=st.none() | st.integers(1, 99),
    cost=st.none() | st.integers(1, 500).map(lambda cents: cents / 100),
    turns_without_cost=st.integers(0, 1),
)


# The times are in any order, because a broker's clock can be set back.
@given(st.lists(st.tuples(st.sampled_from("ab"), USAGES, st.integers(0, 4000))), st.integers(0, 9))
def test_each_entry_is_counted_once_however_they_are_split(spent, split):
    entries = [
        (CostEntry(CostLabels(agent), usage), sequence, START + seconds)
        for sequence, (agent, usage, seconds) in enumerate(spent, 1)
    ]
    totals, ended = add_entries(CostTotals(), entries)
    halfway, early = add_entries(CostTotals(), entries[:split])
    resumed, late = add_entries(halfway, entries[split:])
    assert (resumed, early + late) == (totals, ended)
    starts = [interval.start for interval in (*ended, totals.latest)]
    assert (starts, totals.first_start) == (sorted(set(starts)), starts[0])
    sums = [each for interval in (*ended, totals.latest) for each in interval.sums]
    for agent in "ab":
        counted = sum((each.usage for each in sums if each.labels.agent == agent), NO_USAGE)
        assert counted == sum((usage for name, usage, _ in spent if name == agent), NO_USAGE)


@given(USAGES, USAGES)
def test_growth_is_what_was_added(before, added):
    assert growth(before, before + added) == added
