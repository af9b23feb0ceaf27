"""Ceilings' periods, whom they bind, and what a loop does under them."""

from datetime import datetime
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from acpq.rules import ceilings
from acpq.rules.cost_sums import INTERVAL_SECONDS
from acpq.wire.ceilings import Ceiling
from acpq.wire.costs import CostLabels, LabelledUsage
from acpq.wire.outcomes import Usage
from tests.coordinator.loops import simulation
from tests.coordinator.loops.simulation import DAY, HOUR, MINUTE, START, Simulation

# Havana and Santiago change their clocks at midnight.
ZONES = ["UTC", "Asia/Kathmandu", "America/Havana", "America/Santiago", "Australia/Lord_Howe"]
DAILY = Ceiling("daily", 10, "UTC")


@given(st.sampled_from(["daily", "monthly"]), st.sampled_from(ZONES), st.integers(0, 20_000))
def test_periods_follow_each_other_and_begin_with_an_interval(period, zone, hours):
    ceiling, now = Ceiling(period, 1, zone), START + hours * HOUR
    start, end = ceilings.period_around(ceiling, now)
    assert start <= now < end
    assert start % INTERVAL_SECONDS == 0
    assert ceilings.period_around(ceiling, end)[0] == end
    form = "%Y-%m-%d" if period == "daily" else "%Y-%m"
    days = [f"{datetime.fromtimestamp(t, ZoneInfo(zone)):{form}}" for t in (start, end - 1, end)]
    assert days[0] == days[1] != days[2]


def use(ceiling, now=START, **costs):
    sums = [LabelledUsage(CostLabels(agent), Usage(cost=cost)) for agent, cost in costs.items()]
    return ceilings.use_of(ceiling, now, sums)


def test_a_turn_waits_for_the_last_of_the_spent_ceilings_that_bind_it():
    monthly = Ceiling("monthly", 6, "UTC", agent="claude")
    uses = [use(ceiling, claude=6, codex=3) for ceiling in (DAILY, monthly)]
    assert ceilings.spent_ceiling(uses, "codex", None) is None
    uses = [use(ceiling, claude=6, codex=4) for ceiling in (DAILY, monthly)]
    found = [ceilings.spent_ceiling(uses, agent, None).ceiling for agent in ("codex", "claude")]
    assert found == [DAILY, monthly]


def test_each_level_of_a_period_has_one_notification_key():
    assert ceilings.notification_of(use(DAILY, a=7.99)) is None
    cases = [(START, 8), (START + HOUR, 9), (START, 10), (START + HOUR, 12), (START + DAY, 10)]
    keys = [ceilings.notification_of(use(DAILY, now, a=cost)).key for now, cost in cases]
    assert [keys.index(key) for key in keys] == [0, 0, 2, 2, 4]


def test_an_agent_that_counts_no_tokens_goes_on_only_when_priced_at_zero():
    turn = CostLabels("fast-agent", "m")
    unknown = LabelledUsage(turn, Usage(turns_without_cost=1, unpriced="m"))
    uses = [ceilings.use_of(DAILY, START, [unknown])]
    prices = [{}, {"m": False}, {"m": True}]
    assert [ceilings.unpriced_name(uses, turn, each) for each in prices] == ["m", "m", None]
    assert ceilings.unpriced_name(uses, CostLabels("claude", "m"), {}) is None


def test_a_loop_skips_its_ticks_without_failing_or_spinning(monkeypatch):
    spent, decide = (
        [replace(DAILY, agent="another"), replace(DAILY, owner="bob")],
        simulation.decide,
    )
    monkeypatch.setattr(
        simulation,
        "decide",
        lambda state, sent, now: decide(state, replace(sent, spent_ceilings=tuple(spent)), now),
    )
    loop = Simulation(interval=1)
    spent.append(replace(DAILY, agent="first"))
    loop.wait(10 * MINUTE, each="ok")
    assert (len(loop.runs), loop.skips, loop.view.status) == (1, ["ceiling"] * 10, "active")
    spent.pop()
    loop.wait(MINUTE)
    assert len(loop.runs) == 2
