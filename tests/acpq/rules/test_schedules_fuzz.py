"""Cron expressions, times and time zones."""

from contextlib import suppress
from itertools import islice

from hypothesis import given
from hypothesis import strategies as st

from acpq.errors import UsageError
from acpq.rules import schedules
from acpq.rules.triggers import trigger_of
from acpq.wire.loops import Schedule
from tests.rig.fuzz_inputs import spliced

NOW = 1_780_000_000
ZONES = st.sampled_from(["UTC", "Australia/Lord_Howe", "Pacific/Kiritimati", "America/Adak"])
PIECES = ("*", "0", "1", "7", "31", "/", ",", "-", "L", "W", "#", "?", "SUN", "feb", "²", "٣", "ß")
fields = st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join)


@given(st.integers(5, 6), st.dictionaries(st.integers(0, 5), fields, max_size=2), ZONES)
def test_an_expression_that_is_taken_fires_in_order(count, changed, zone):
    with suppress(UsageError):
        cron = schedules.check_cron(" ".join(changed.get(n, "*") for n in range(count)), NOW)
        first, second = islice(schedules.firings(cron, zone, NOW), 2)
        assert NOW < first < second


@given(
    spliced("0001-01-01", "2031-03-01", "8999-12-31", "T", "00:00", "23:59", ":60", "Z", "+", "-"),
    ZONES,
)
def test_a_time_that_is_taken_can_be_shown(at, zone):
    with suppress(UsageError):
        assert zone in trigger_of(Schedule(zone, at=schedules.parse_at(at, zone, NOW))).describe()


@given(spliced("Europe", "/", "Helsinki", "UTC", "tzdata.zi", "__init__.py"))
def test_a_zone_that_is_taken_has_a_midnight(name):
    with suppress(UsageError):
        assert schedules.next_midnight(Schedule(schedules.check_zone(name)), NOW) > NOW
