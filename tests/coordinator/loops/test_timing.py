"""When ticks come, on a clock that is passed in."""

from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acpq.wire.loops import ClientHeartbeat, DefineLoop, LoopControl, LoopTimer, RunProgress
from tests.coordinator.loops.simulation import DAY, HOUR, MINUTE, START, Simulation, plan_of

EACH_MINUTE = "* * * * *"


def test_an_interval_starts_at_once_and_counts_from_the_end_of_a_run():
    loop = Simulation(interval=100, max_runs=2)
    loop.wait(250)
    loop.end()
    loop.wait(100)
    loop.end()
    assert loop.started() == [0, 350]
    assert (loop.view.status, loop.view.reason, loop.view.exit_code) == ("ended", "max", 0)


def test_600_hours_are_600_hours():
    loop = Simulation(interval=600 * HOUR)
    loop.wait(1199 * HOUR, each="ok")
    assert loop.started() == [0, 600 * HOUR]


def test_cron_waits_for_its_first_match():
    loop = Simulation(cron=EACH_MINUTE)
    loop.wait(2 * MINUTE, each="ok")
    assert loop.started() == [30, 90]


def test_one_time_fires_once_even_if_it_was_slept_through():
    loop = Simulation(at=START + HOUR)
    loop.sleep(DAY)
    loop.wait(DAY, each="ok")
    assert (loop.started(), loop.view.reason, loop.view.exit_code) == ([DAY], "once", 0)


def test_jitter_delays_each_tick_and_loses_none():
    loop = Simulation(cron=EACH_MINUTE, jitter=HOUR)
    loop.wait(30 + 50 * MINUTE - 0.001, each="ok")
    delays = [at - 30 - number * MINUTE for number, at in enumerate(loop.started())]
    assert len(set(delays)) == 50
    assert all(0 <= delay < MINUTE for delay in delays)


def test_misfire_one_ran_one_is_paused_one_missed_five():
    ran, paused, missed = (Simulation(cron=cron) for cron in ("1 0 * * *", "@hourly", "@hourly"))
    ran.wait(MINUTE, each="ok")
    paused.steer("pause")
    for loop in (ran, paused, missed):
        loop.sleep(5.5 * HOUR)
    assert [len(loop.runs) for loop in (ran, paused, missed)] == [1, 0, 1]
    assert missed.skips == ["missed"] * 4
    assert missed.noted("tick_started")[0]["due"] == START - 30 + 5 * HOUR
    paused.steer("resume")
    assert (paused.runs, paused.skips) == ([], ["paused"] * 5)
    paused.wait(HOUR)
    assert len(paused.runs) == 1


@pytest.mark.parametrize(("catch_up", "runs"), [(0, 0), (3, 3), (9, 5)])
def test_missed_ticks_are_made_up_for_one_after_the_other(catch_up, runs):
    loop = Simulation(cron="@hourly", catch_up=catch_up, overlap="allow")
    loop.sleep(5.5 * HOUR)
    assert len(loop.going) == min(runs, 1)
    loop.wait(0, each="ok")
    assert (len(loop.runs), loop.skips) == (runs, ["missed"] * (5 - runs))


def test_without_catch_up_a_tick_that_is_a_little_late_still_runs():
    loop = Simulation(cron="@hourly", catch_up=0)
    loop.sleep(HOUR + 30)
    assert (len(loop.runs), loop.skips) == (1, [])


def test_a_long_outage_is_counted_exactly_and_recorded_briefly():
    loop = Simulation(cron="* * * * * *")
    loop.sleep(2 * HOUR)
    assert (len(loop.runs), len(loop.skips)) == (1, 2 * HOUR - 1)
    assert len(loop.noted("tick_skipped")) < 20


@pytest.mark.parametrize(
    ("day", "cron", "count"),
    [
        ("2026-10-24T21:00Z", "30 * * * *", 25),
        ("2026-03-28T22:00Z", "30 * * * *", 23),
        ("2026-10-24T21:00Z", "30 3 * * *", 1),
        ("2026-03-28T22:00Z", "30 3 * * *", 1),
    ],
)
def test_a_day_on_which_the_clocks_change(day, cron, count):
    start = datetime.fromisoformat(day).astimezone(UTC).timestamp()
    loop = Simulation(start, cron=cron, zone="Europe/Helsinki")
    loop.wait((25 if day.startswith("2026-10") else 23) * HOUR, each="ok")
    assert loop.started() == sorted(set(loop.started()))
    assert (len(loop.runs), loop.skips) == (count, [])


@pytest.mark.parametrize(
    ("overlap", "runs", "skips"), [("skip", 0, 8), ("queue", 1, 7), ("replace", 1, 7)]
)
def test_a_run_that_stalls_for_two_hours_is_followed_by_no_burst(overlap, runs, skips):
    loop = Simulation(cron="*/15 * * * *", overlap=overlap)
    loop.wait(15 * MINUTE + 2 * HOUR)
    assert len(loop.runs) == 1
    assert loop.cancelled == (loop.going if overlap == "replace" else [])
    loop.wait(0, each="ok")
    assert len(loop.runs) == 1 + runs
    assert loop.skips == ["replaced" if overlap == "replace" else "overlap"] * skips


def test_allowed_overlap_is_bounded():
    loop = Simulation(cron=EACH_MINUTE, overlap="allow")
    loop.wait(110 * MINUTE)
    assert (len(loop.going), loop.skips) == (100, ["overlap"] * 10)


def test_a_timeout_ends_a_wait_on_time():
    loop = Simulation(interval=HOUR, timeout=10)
    loop.wait(DAY, each="ok")
    assert (loop.loop.ended - START, loop.view.reason, loop.view.exit_code) == (10, "timeout", 0)


def test_at_the_timeout_a_run_may_finish_but_not_hang():
    loop = Simulation(interval=1, timeout=HOUR)
    bounded = Simulation(interval=1, timeout=HOUR, run={"timeout": DAY})
    loop.wait(HOUR + 5 * MINUTE)
    assert not loop.cancelled
    loop.wait(MINUTE)
    bounded.wait(5 * HOUR)
    assert (loop.cancelled, bounded.cancelled) == (loop.going, [])
    loop.end("cancelled")
    assert (loop.view.reason, loop.view.exit_code) == ("timeout", 1)


def test_a_loop_whose_client_is_gone_starts_nothing_more():
    loop = Simulation(interval=7, lease=30)
    loop.wait(HOUR, each="ok")
    assert (loop.started(), loop.view.reason) == ([0, 7, 14, 21, 28], "abandoned")


def test_a_client_that_slept_along_with_the_cluster_keeps_its_loop():
    loop = Simulation(cron="@hourly", lease=30)
    loop.sleep(5.5 * HOUR)
    assert loop.runs == []
    loop.send(ClientHeartbeat())
    assert (len(loop.runs), loop.view.status) == (1, "active")


def test_an_update_keeps_the_phase_unless_the_schedule_changes():
    loop = Simulation(interval=100)
    loop.wait(50, each="ok")
    loop.define(interval=100, until="x")
    loop.wait(60, each="no")
    loop.define(interval=30)
    loop.wait(25)
    assert loop.started() == [0, 100, 130]


def test_a_command_that_comes_again_late_undoes_nothing():
    loop = Simulation(cron="@daily", overlap="allow")
    early = [
        DefineLoop("a", plan_of(cron="@hourly")),
        LoopControl("b", "trigger", ""),
        LoopControl("c", "pause", "p"),
    ]
    receipts = [loop.send(command) for command in early]
    loop.steer("resume")
    loop.define(cron="@weekly", overlap="allow")
    assert [loop.send(command) for command in early] == receipts
    assert (len(loop.runs), loop.view.status, loop.view.schedule) == (1, "active", "@weekly (UTC)")


def test_the_state_does_not_grow():
    loop = Simulation(interval=1)
    loop.wait(20, each="ok")
    young = len(msgspec.json.encode(loop.loop))
    loop.wait(10_000, each="ok")
    assert len(msgspec.json.encode(loop.loop)) < young + 100
    assert len(loop.timers) == 1


MOVES = st.one_of(
    st.tuples(st.sampled_from(["wait", "sleep"]), st.integers(0, 300)),
    st.tuples(st.just("end"), st.sampled_from(["ok", "ok", "no", "quota", "empty", "cancelled"])),
    st.tuples(st.just("steer"), st.sampled_from(["pause", "resume", "trigger"])),
    st.tuples(st.just("repeat"), st.integers(0, 100)),
)
POLICIES = st.fixed_dictionaries(
    {"overlap": st.sampled_from(["skip", "queue", "replace", "allow"])},
    optional={
        "catch_up": st.integers(0, 3),
        "if_cmd": st.just("c"),
        "until": st.just("x"),
        "on_failure": st.just("c"),
        "fallback": st.just("second"),
        "max_runs": st.integers(1, 6),
        "daily_budget": st.just(3.0),
        "jitter": st.just(20),
    },
)


@settings(max_examples=settings().max_examples * 2)
@given(st.booleans(), POLICIES, st.lists(MOVES, min_size=10, max_size=40))
def test_whatever_happens_each_tick_has_one_run_or_one_skip(is_cron, policies, moves):
    loop = Simulation(**{"cron": EACH_MINUTE} if is_cron else {"interval": 45}, **policies)
    said = [LoopTimer()]
    for move, argument in moves:
        if move == "repeat":
            before = loop.loop
            loop.send(said[argument % len(said)])
            assert loop.loop == before
        elif move != "end":
            getattr(loop, move)(argument)
        elif loop.going:
            ended = loop.end(argument, cost=1.0, index=-1)
            said += [ended, RunProgress(ended.run, 0.5)]
        loop.wait(0)
        running = [run for run in loop.going if loop.specs[run].kind != "check"]
        assert len(running) <= 1 or policies["overlap"] == "allow"
        assert loop.going or loop.timers or loop.view.status != "active", "nothing would wake it"
    loop.steer("cancel")
    loop.wait(0, each="cancelled")
    assert loop.view.status == "ended"
    over = loop.noted("tick_finished") + loop.noted("tick_skipped")
    numbers = sorted(note["tick"] + n for note in over for n in range(note.get("count", 1)))
    assert numbers == list(range(1, loop.view.ticks + 1))
    assert len(loop.runs) == len(loop.noted("tick_finished")) == loop.view.runs
    assert loop.view.runs - loop.loop.handed_over <= policies.get("max_runs", 1000)
    assert loop.view.cost == sum(note.get("cost", 0) for note in over)
