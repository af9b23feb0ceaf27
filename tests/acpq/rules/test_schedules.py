from datetime import UTC, datetime
from itertools import islice, pairwise, takewhile
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acpq.errors import UsageError
from acpq.rules import schedules
from acpq.rules.triggers import trigger_of
from acpq.wire.loops import Schedule

HELSINKI = "Europe/Helsinki"
# Changes of an hour, of half an hour, of two hours, at midnight, and of a whole day.
CHANGES = [
    (HELSINKI, "2026-03-29T01:00Z"),
    (HELSINKI, "2026-10-25T01:00Z"),
    ("America/New_York", "2027-03-14T07:00Z"),
    ("America/New_York", "2027-11-07T06:00Z"),
    ("Australia/Lord_Howe", "2026-04-04T15:00Z"),
    ("Australia/Lord_Howe", "2026-10-03T15:30Z"),
    ("Antarctica/Troll", "2026-10-25T01:00Z"),
    ("America/Havana", "2026-03-08T05:00Z"),
    ("America/Havana", "2026-11-01T05:00Z"),
    ("Pacific/Apia", "2011-12-30T10:00Z"),
    ("Asia/Kathmandu", "2026-01-01T00:00Z"),
]


def instant(text):
    return datetime.fromisoformat(text).timestamp()


def first(cron, after, count, zone="UTC"):
    times = islice(schedules.firings(cron, zone, instant(after)), count)
    return [datetime.fromtimestamp(t, ZoneInfo(zone)).isoformat()[5:] for t in times]


def test_hourly_fires_in_both_folds_and_not_in_the_gap():
    assert first("30 * * * *", "2026-10-24T23:45Z", 3, HELSINKI) == [
        "10-25T03:30:00+03:00",
        "10-25T03:30:00+02:00",
        "10-25T04:30:00+02:00",
    ]
    assert first("30 * * * *", "2026-03-29T00:00Z", 2, HELSINKI) == [
        "03-29T02:30:00+02:00",
        "03-29T04:30:00+03:00",
    ]


@pytest.mark.parametrize("cron", ["30 3 * * *", "0 30 3 * * *"])
def test_daily_fires_once_on_each_day_that_the_clocks_change(cron):
    assert first(cron, "2026-10-24T12:00Z", 2, HELSINKI) == [
        "10-25T03:30:00+03:00",
        "10-26T03:30:00+02:00",
    ]
    assert first(cron, "2026-10-25T01:10Z", 1, HELSINKI) == ["10-26T03:30:00+02:00"]
    assert first(cron, "2026-03-28T12:00Z", 2, HELSINKI) == [
        "03-29T04:00:00+03:00",
        "03-30T03:30:00+03:00",
    ]


@settings(max_examples=settings().max_examples * 3 // 2)
@given(
    change=st.sampled_from(CHANGES),
    lead=st.integers(-2 * 3600, 8 * 3600),
    minutes=st.none() | st.sets(st.sampled_from(range(0, 60, 5)), min_size=1, max_size=3),
    hours=st.none() | st.sets(st.sampled_from([0, 1, 2, 3, 4, 23]), min_size=1, max_size=3),
)
def test_firings_are_those_of_someone_who_watches_the_clock(change, lead, minutes, hours):
    zone, after = ZoneInfo(change[0]), int(instant(change[1])) - lead
    end = after + 30 * 3600
    fields = [",".join(map(str, f)) if f else star for f, star in ((minutes, "*/5"), (hours, "*"))]
    schedule = Schedule(change[0], cron=f"{fields[0]} {fields[1]} * * *")

    def wall(at):
        return int(datetime.fromtimestamp(at, zone).replace(tzinfo=UTC).timestamp())

    def matches(reading):
        hour, minute = divmod(reading % 86400 // 60, 60)
        return (not minutes or minute in minutes) and (not hours or hour in hours)

    expected, begin = [], after - after % 300 - 4 * 3600
    latest = wall(begin)
    for at in range(begin + 300, end + 1, 300):
        # A fixed time fires when the clock first reaches or passes it; others whenever it shows.
        is_fixed = minutes and hours
        readings = range(latest + 300, wall(at) + 1, 300) if is_fixed else [wall(at)]
        latest = max(latest, wall(at))
        if at > after and any(map(matches, readings)):
            expected.append(at)
    assert list(takewhile(lambda t: t <= end, trigger_of(schedule).times_after(after))) == expected
    for earlier, later in pairwise(expected[:40]):
        assert next(trigger_of(schedule).times_after(earlier)) == later


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("*/20 * * * * *", "06-01T00:00:20"),
        ("0 9 * jul mon-wed", "07-01T09:00:00"),
        ("0 0 L * ?", "06-30T00:00:00"),
        ("0 0 LW 10 *", "10-30T00:00:00"),
        ("0 0 ? * 5#2", "06-12T00:00:00"),
        ("0 0 * * 5L", "06-26T00:00:00"),
        ("0 0 * * 7", "06-07T00:00:00"),
        ("0 0 * * SAT-SUN", "06-06T00:00:00"),
        ("0 0 20 * WED", "06-03T00:00:00"),
        ("0 0 31 2 WED", "02-03T00:00:00"),
        ("@DAILY", "06-02T00:00:00"),
        ("@hourly", "06-01T01:00:00"),
        ("@weekly", "06-07T00:00:00"),
        ("@monthly", "07-01T00:00:00"),
        ("@yearly", "01-01T00:00:00"),
    ],
)
def test_the_dialect(cron, expected):
    assert first(schedules.check_cron(f" {cron} ", 0), "2026-06-01T00:00Z", 1) == [
        f"{expected}+00:00"
    ]


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        ("0 0 31 2 *", "never comes"),
        ("0 0 */20 * 1#2", "never comes"),
        ("61 * * * *", "its minute"),
        ("*/0 * * * *", "its minute"),
        ("0 0 * * FUNDAY", "its day-of-week"),
        ("* * *", "five fields"),
        ("", "five fields"),
        ("0 0 0 1 1 * 2031", "year field"),
        ("0 0 15W * *", "nearest weekday"),
        ("0 0 1 * +MON", r"\+, for both"),
        ("0 0 * * 5#L", "5L"),
        ("2031-01-01T09:00:00", "--at"),
        ("@dayly", "@daily"),
        ("@reboot", "@hourly"),
    ],
)
def test_what_is_wrong_or_not_supported_is_named(cron, cause):
    with pytest.raises(UsageError, match=cause):
        schedules.check_cron(cron, instant("2026-06-01T00:00Z"))


@given(st.lists(st.text("0123459*/,-L#?W+", min_size=1, max_size=4), min_size=2, max_size=2))
def test_any_day_fields_are_taken_or_refused(days):
    try:
        cron = schedules.check_cron(f"0 0 {days[0]} * {days[1]}", 0)
    except UsageError:
        return
    assert first(cron, "2026-06-01T00:00Z", 1)


def test_jitter_spreads_ticks_and_keeps_them_in_order():
    schedule, due = Schedule("UTC", cron="* * * * *", jitter=3600), instant("2026-06-01T00:00Z")
    delays = [trigger_of(schedule).jittered(str(loop), due) - due for loop in range(100)]
    assert 0 <= min(delays) < 10 < 50 < max(delays) < 60
    assert trigger_of(schedule).jittered("0", due) - due == delays[0]


@pytest.mark.parametrize(
    ("at", "expected"),
    [
        ("14:00", "2026-06-01T11:00Z"),
        ("9:30", "2026-06-02T06:30Z"),
        ("2031-01-01 09:00", "2031-01-01T07:00Z"),
        ("2031-01-01T09:00Z", "2031-01-01T09:00Z"),
    ],
)
def test_one_time(at, expected):
    assert schedules.parse_at(at, HELSINKI, instant("2026-06-01T10:00Z")) == instant(expected)


@pytest.mark.parametrize("at", ["25:00", "2031-02-31T09:00", "tomorrow", "9999-12-31T23:59"])
def test_a_bad_time(at):
    with pytest.raises(UsageError, match="--at cannot be"):
        schedules.parse_at(at, HELSINKI, 0)


@pytest.mark.parametrize("zone", ["Europe/Helsinky", "", "Europe", "../zone", "zone.tab", "+02:00"])
def test_an_unknown_zone(zone):
    with pytest.raises(UsageError, match="there is no time zone"):
        schedules.check_zone(zone)
