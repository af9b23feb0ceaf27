"""The judgement itself, on facts made by hand."""

import pytest
from msgspec.structs import replace

from acpq.history.conditions import (
    ClusterFacts,
    LoopFacts,
    RunSummaryFacts,
    WorkerFacts,
    condition_of,
)
from acpq.history.views import HoldView, RunSummary, WorkerStep, moment
from acpq.rules.ceilings import CeilingUse
from acpq.wire.ceilings import Ceiling
from acpq.wire.loops import FinishedTick, Loop, LoopEnding
from acpq.wire.notifications import TargetStatus
from acpq.wire.outcomes import Usage
from acpq.wire.workers import WorkerHeartbeat
from tests.coordinator.loops.simulation import DAY, HOUR, START, plan_of

NOW = START + 2 * DAY
HEARTBEAT = WorkerHeartbeat("h-1-x", "desk", "1", 1, (), 8, 0, 30, START)


def run(status="running", age=1, obstacles=(), **fields):
    blank = dict.fromkeys(("ended_at", "error", "failure", "session_id", "retry_of"))
    known = {"run_id": "r", "kind": "exec", "name": "n", "agent": "a", "cwd": "/", "step_count": 1}
    summary = RunSummary(
        status=status, created_at=moment(NOW - age), usage=Usage(), **known | blank | fields
    )
    return replace(summary, condition=condition_of(RunSummaryFacts(summary, obstacles)))


def held(reason):
    hold = HoldView(reason=reason, message="held", until=None, approval=None, steps=1)
    return run("waiting", age=DAY, holds=[hold])


def loop(runs=(), durations=(), plan=None, **fields):
    state = Loop(plan or plan_of(interval=60), START, START, **fields)
    return condition_of(LoopFacts(state, NOW, runs, durations))


def tick(outcome, reason=None, **fields):
    finished = FinishedTick(1, START, "schedule", outcome, "r", reason, "why", **fields)
    return {"recent": (finished,), "last_run": None if outcome == "skipped" else finished}


def worker(*, is_alive=True, seen=NOW, steps=(), **fields):
    return condition_of(WorkerFacts(replace(HEARTBEAT, **fields), seen, is_alive, steps))


def cluster(workers=(), **facts):
    return condition_of(ClusterFacts(NOW, True, False, [worker(), *workers], **facts))


def codes(condition):
    return [finding.code for finding in condition.findings]


@pytest.mark.parametrize(
    ("condition", "level", "expected"),
    [
        (run("completed").condition, "ok", []),
        (run("cancelled").condition, "ok", []),
        (run("timed_out").condition, "problem", ["failed"]),
        (run("completed", failed_branches=2).condition, "warning", ["branches_failed"]),
        (run("queued", obstacles=["no worker"]).condition, "problem", ["cannot_run"]),
        (run("waiting").condition, "warning", ["needs_answer"]),
        (held("login").condition, "problem", ["needs_login"]),
        (held("budget").condition, "warning", ["budget_spent"]),
        (loop(**tick("completed")), "ok", []),
        (loop(paused="paused by ann"), "warning", ["paused"]),
        (loop(paused="5 failures", failures=5, **tick("failed")), "problem", ["stopped_itself"]),
        (loop(failures=1, **tick("failed")), "problem", ["failing"]),
        (loop(failures=1, **tick("failed", "quota")), "warning", ["out_of_quota"]),
        (loop(failures=1, **tick("skipped", "if")), "problem", ["command_failing"]),
        (loop(**tick("skipped", "if")), "ok", []),
        (loop(**tick("skipped", "ceiling")), "warning", ["budget_spent"]),
        (loop(**tick("completed", failed_branches=1)), "warning", ["branches_failed"]),
        (loop(timer=NOW - HOUR), "problem", ["overdue"]),
        (loop(ended=NOW, ending=LoopEnding("budget", "spent")), "warning", ["budget_spent"]),
        (loop([held("limit"), held("limit")], [1]), "warning", ["out_of_quota"]),
        (loop([run(age=59)], [1]), "ok", []),
        (loop([run(age=61)], [1]), "problem", ["running_long"]),
        (loop([run(age=399)], [1, 100]), "ok", []),
        (loop([run(age=HOUR - 1)]), "ok", []),
        (loop([run(age=HOUR + 1)]), "problem", ["running_long"]),
        # Items differ, and a poll that failed once is over when the next one works.
        (loop([run(age=HOUR - 1)], [1], plan_of(interval=60, each="ls")), "ok", []),
        (loop(plan=plan_of(interval=60, each="ls"), **tick("failed")), "ok", []),
        (loop(held_back="the ceiling is spent"), "warning", ["items_held"]),
        (cluster(), "ok", []),
        (cluster(questions=2), "warning", ["needs_answer"]),
        (cluster(targets=[TargetStatus("t", "chat", "w", NOW, "404")]), "problem", ["undelivered"]),
        (cluster([worker(is_alive=False)]), "warning", ["worker_lost"]),
        (cluster([worker(is_alive=False)] * 1000), "warning", ["worker_lost"]),
        (cluster([worker(is_alive=False, seen=START)]), "ok", []),
        (cluster(loops=[(loop(failures=1, **tick("failed")), moment(START))]), "ok", []),
        (
            cluster(ceilings=[CeilingUse(Ceiling("daily", 0, "UTC"), START, NOW, ())]),
            "warning",
            ["budget_spent"],
        ),
        (
            condition_of(ClusterFacts(NOW, False, False, [worker(state="draining")], questions=1)),
            "problem",
            ["no_coordinator", "no_worker", "needs_answer"],
        ),
    ],
)
def test_each_state_has_its_level_and_findings(condition, level, expected):
    assert (condition.level, codes(condition)) == (level, expected)


def test_a_stopped_worker_is_a_warning_only_if_steps_were_lost():
    def stopped(outcome):
        step = WorkerStep(run_id="r", name="n", outcome=outcome, run_status="running")
        return worker(is_alive=False, state="gone", was_stopped=True, jobs=("r.1",), steps=[step])

    assert (stopped("ok").level, stopped("ok").label) == ("ok", "stopped")
    assert codes(stopped("lost")) == ["worker_stopped"]
    assert worker(is_alive=False, state="gone").label == "drained"
