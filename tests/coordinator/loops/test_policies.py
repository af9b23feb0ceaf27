"""Failures, quota, money and conditions, on a clock that is passed in."""

import json

import pytest

from acpq.wire.holds import Hold
from acpq.wire.loops import RunProgress
from acpq.wire.outcomes import Failure
from tests.coordinator.loops.simulation import DAY, HOUR, MINUTE, Simulation


def test_five_failures_in_a_row_pause_the_loop_and_a_success_resets_the_count():
    loop = Simulation(interval=10)
    for code in ["empty"] * 4 + ["ok"] + ["empty"] * 4:
        loop.end(code)
        loop.wait(10)
    assert loop.view.status == "active"
    loop.wait(DAY, each="empty")
    assert (loop.view.status, len(loop.runs)) == ("paused", 10)
    assert loop.view.message == "5 failures in a row, the last: it is empty"
    loop.steer("resume")
    loop.wait(DAY, each="empty")
    assert len(loop.runs) == 15


def test_a_foreground_loop_ends_where_a_detached_one_pauses():
    loop = Simulation(interval=1, lease=30, max_failures=2)
    loop.wait(10, each="empty")
    assert (len(loop.runs), loop.view.reason, loop.view.exit_code) == (2, "failures", 1)


def report_hold(loop, seconds, age=0):
    hold = seconds and Hold("limit", "it is at its limit", loop.now + seconds)
    loop.send(RunProgress(loop.going[0], hold=hold, time=loop.now - age))


def test_ticks_are_skipped_while_a_run_waits_at_a_limit_and_not_after():
    loop = Simulation(cron="1,2,20 0 * * *", overlap="allow", fallback="second", backoff=600)
    loop.wait(MINUTE)
    report_hold(loop, 600)
    report_hold(loop, None, age=1)  # An older report that comes late.
    loop.wait(10 * MINUTE)
    assert loop.view.backing_off_until.timestamp() == loop.now
    assert loop.noted("loop_backing_off") == [{"seconds": 600}]
    report_hold(loop, None)
    loop.wait(HOUR)
    assert (loop.started(), loop.skips) == ([30, 1170], ["quota"])
    assert {(r.may_hold, r.options.fallback, r.options.backoff) for r in loop.runs} == {
        (True, "second", 600)
    }


def test_a_run_that_timed_out_while_it_waited_is_no_failure():
    loop = Simulation(interval=10, max_failures=1)
    report_hold(loop, HOUR)
    loop.send(RunProgress(loop.going.pop(), status="timed_out", failure=Failure("timeout", "")))
    assert loop.view.status == "active"


def test_a_run_that_waits_for_the_old_agent_makes_way_for_the_new():
    loop = Simulation(interval=10)
    report_hold(loop, DAY)
    loop.define(interval=10, run={"agent": "second"})
    assert loop.cancelled == loop.going


def test_a_run_gets_what_is_left_of_the_budgets():
    loop = Simulation(interval=0, budget=5.0, run={"budget": 2.0})
    for _ in range(3):
        loop.end(cost=2.0)
    assert [spec.options.budget for spec in loop.runs] == [2, 2, 1]
    assert (loop.view.reason, loop.view.exit_code, loop.view.cost) == ("budget", 1, 6)


@pytest.mark.parametrize(
    ("schedule", "skips"), [({"interval": HOUR}, 1), ({"cron": "30 * * * *"}, 19)]
)
def test_a_daily_budget_lasts_until_midnight_in_the_loops_zone(schedule, skips):
    loop = Simulation(**schedule, zone="Europe/Helsinki", daily_budget=2.0)
    while len(loop.runs) < 3:
        loop.wait(MINUTE)
        if loop.going:
            loop.end(cost=1.0)
    assert 21 * HOUR - MINUTE < loop.started()[2] < 21.5 * HOUR
    assert (loop.skips, loop.view.cost_today) == (["daily_budget"] * skips, 1)


def test_runs_that_overlap_share_the_budget_as_they_spend():
    loop = Simulation(cron="* * * * *", overlap="allow", budget=3.0)
    loop.wait(2 * MINUTE)
    first, second = loop.going
    for run, cost in ((first, 2.0), (first, 1.0), (first, 2.0), (second, 0.5)):
        loop.send(RunProgress(run, cost))
    assert (loop.view.cost, loop.turns_stopped) == (2.5, [])
    loop.send(RunProgress(second, 1.0))
    loop.send(RunProgress(second, 1.5))
    assert (loop.turns_stopped, loop.cancelled) == ([first, second], [])


def test_a_retry_spends_from_the_loops_budgets_however_its_reports_arrive():
    loop = Simulation(interval=MINUTE, budget=5.0)
    loop.end("broken", cost=1.0)
    ended = RunProgress("retry", 2.0, "completed", is_retry=True)
    for report in (RunProgress("retry", 0.5, is_retry=True), ended, ended):
        loop.send(report)
    loop.send(RunProgress("retry", 1.0, is_retry=True))
    loop.wait(MINUTE)
    assert (loop.view.cost, loop.view.cost_today, loop.runs[1].options.budget) == (3, 3, 2)
    loop.send(RunProgress("another", 2.0, is_retry=True))
    assert loop.turns_stopped == [*loop.going, "another"]


@pytest.mark.parametrize("budget", [{"budget": 9.0}, {"daily_budget": 9.0}, {"run": {"budget": 9}}])
def test_an_unknown_cost_stops_a_loop_that_has_a_budget(budget):
    detached, attended = (
        Simulation(interval=1, **budget),
        Simulation(interval=1, lease=DAY, **budget),
    )
    free = Simulation(interval=1)
    for loop in (detached, attended, free):
        loop.end(turns_without_cost=1, unpriced="some-model")
        loop.wait(1)
        assert loop.view.cost is loop.view.last_run.cost is None
    assert [len(loop.runs) for loop in (detached, attended, free)] == [1, 1, 2]
    assert (detached.view.status, attended.view.exit_code) == ("paused", 1)
    assert '"prices": {"some-model"' in detached.view.message


def test_a_no_from_if_is_a_skip_that_counts_for_nothing():
    loop = Simulation(interval=1, if_cmd="check", max_runs=1)
    loop.wait(9, each="no")
    assert (loop.runs, loop.skips, loop.view.status) == ([], ["if"] * 10, "active")
    loop.wait(1, each="ok")
    assert (len(loop.runs), loop.view.exit_code) == (1, 0)


def test_a_run_is_replaced_only_by_a_tick_that_passes_its_if():
    loop = Simulation(cron="* * * * *", overlap="replace", if_cmd="check")
    loop.wait(MINUTE)
    loop.end()
    loop.wait(MINUTE)
    loop.end("no", index=1)
    assert loop.cancelled == []
    loop.wait(MINUTE)
    loop.end(index=1)
    assert (loop.cancelled, len(loop.runs)) == (loop.going, 1)


@pytest.mark.parametrize("condition", ["if_cmd", "until_regex"])
def test_a_condition_that_cannot_be_tested_pauses_the_loop(condition):
    loop = Simulation(interval=0, max_failures=3, **{condition: "x"})
    while loop.going:
        loop.end("timeout" if loop.specs[loop.going[0]].kind == "check" else "ok")
    assert (loop.view.status, loop.view.ticks) == ("paused", 3)


@pytest.mark.parametrize(
    ("endings", "code"),
    [
        (["ok", "ok"], 0),
        (["empty", "ok", "ok"], 0),
        (["ok", "no", "ok", "no"], 3),
        (["ok", "no", "empty"], 3),
        (["empty", "empty"], 1),
    ],
)
def test_the_exit_code_tells_met_from_gave_up_from_all_failed(endings, code):
    loop = Simulation(interval=0, until="x", max_runs=2)
    for ending in endings:
        loop.end(ending)
    assert (loop.going, loop.view.exit_code) == ([], code)


def test_the_loop_ends_after_its_hook_which_knows_why():
    loop = Simulation(interval=0, until="x", on_done="tell")
    loop.end()
    loop.end()
    variables = json.loads(loop.specs[loop.going[0]].input)["variables"]
    assert (variables["ACPQ_LOOP_STATUS"], variables["ACPQ_LOOP_REASON"]) == ("ended", "until")
    assert loop.view.exit_code is None
    loop.end("no")
    assert (loop.view.exit_code, len(loop.noted("hook_failed"))) == (0, 1)


@pytest.mark.parametrize(("action", "status"), [("pause", "paused"), ("remove", "removed")])
@pytest.mark.parametrize("ending", ["ok", "quota", "empty"])
def test_paused_or_removed_during_a_run_it_stays_so(action, status, ending):
    loop = Simulation(cron="* * * * *", overlap="queue", fallback="second")
    loop.wait(2 * MINUTE)
    loop.steer(action)
    loop.wait(DAY, each=ending)
    assert (loop.view.status, len(loop.runs), loop.cancelled) == (status, 1, [])


def test_a_removed_loop_cannot_be_brought_back():
    loop = Simulation(cron="@daily")
    loop.steer("remove")
    for receipt in (loop.define(interval=1), loop.steer("trigger"), loop.steer("resume")):
        assert receipt.failure.code == "no_loop"
    assert loop.runs == []


def test_a_loop_that_ended_starts_afresh_and_keeps_its_history():
    loop = Simulation(interval=HOUR, max_runs=2)
    loop.wait(DAY, each="ok")
    assert loop.steer("trigger").failure.code == "loop_ended"
    loop.define(interval=HOUR, max_runs=2)
    loop.wait(DAY, each="empty")
    assert (loop.view.runs, len(loop.view.history), loop.view.exit_code) == (4, 4, 1)
