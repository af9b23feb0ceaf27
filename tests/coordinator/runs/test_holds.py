"""Steps on hold, one decision at a time."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from acpq.wire.graph import LimitRule, Node
from acpq.wire.holds import HeldSteps, Hold
from acpq.wire.jobs import JobResult
from acpq.wire.messages import CancelRun, JoinLane, LeaveLane, ReleaseHold, WatchHold
from acpq.wire.runs import InForkQueue, InLane, LaneGrant, OnHold, Working
from acpq_coordinator.monitoring.cluster_stats import ClusterStats
from acpq_coordinator.monitoring.metrics import CoordinatorMetrics
from tests.coordinator.runs.test_fork_rules import ForkedRun

LIMIT = Hold("limit", "it is at its limit", until=60.0, key="login.a", version=3)
CEILING = Hold("budget", "it is spent", until=900.0)
BUILD = [Node("build", "acp")]


def hold(run, branch, why=LIMIT):
    run.tell(JobResult(run.state.branches[branch].at.job, branch, "held", hold=why))


def sent(run, kind):
    return [message for message in run.sent if isinstance(message, kind)]


def test_held_steps_leave_their_fork_share_a_watch_and_come_back_within_its_limit():
    run = ForkedRun(5, BUILD, limit=2)
    for index in range(4):
        hold(run, f"0.{index}")
    assert (list(run.at(Working)), run.head.status) == (["0.4"], "running")
    hold(run, "0.4", CEILING)
    assert run.head.status == "waiting"
    assert run.head.holds == (HeldSteps(LIMIT, 4), HeldSteps(CEILING, 1))
    assert sent(run, WatchHold) == [WatchHold(LIMIT), WatchHold(CEILING)]

    run.tell(ReleaseHold(LIMIT))
    assert [len(run.at(kind)) for kind in (Working, InForkQueue, OnHold)] == [2, 2, 1]
    step = run.state.branches["0.0"].at.step
    assert (step.attempt, step.failed, step.lost) == (1, 0, 0)
    run.tell(ReleaseHold())
    run.work_until_only_people_can()
    assert (run.head.status, run.head.steps, run.head.holds) == ("completed", 7, ())


def test_a_cancel_ends_a_run_that_is_on_hold():
    run = ForkedRun(1, BUILD)
    hold(run, "0.0")
    run.tell(CancelRun("no"))
    assert (run.head.status, run.head.holds) == ("cancelled", ())


def test_a_held_step_gives_back_its_limit_and_joins_again_with_a_new_ticket():
    run = ForkedRun(1, [Node("build", "acp", limit=LimitRule("gpu", 1))])
    first = sent(run, JoinLane)[0].ticket.id
    run.tell(LaneGrant(first, "0.0", "lane", 1))
    hold(run, "0.0")
    assert [leave.ticket for leave in sent(run, LeaveLane)] == [first]
    run.tell(ReleaseHold(LIMIT))
    assert run.at(InLane)
    assert sent(run, JoinLane)[1].ticket.id != first


@pytest.mark.parametrize("seed", range(20))
def test_whatever_is_held_or_released_each_step_succeeds_once_within_the_forks_limit(seed):
    random, run, succeeded = Random(seed), ForkedRun(8, BUILD, limit=3), []
    while run.head.status != "completed":
        working, watches = sorted(run.at(Working)), sent(run, WatchHold)
        assert len(working) <= 3
        assert sum(held.count for held in run.head.holds) == len(run.at(OnHold))
        assert {WatchHold(held.hold) for held in run.head.holds} <= set(watches)
        assert (run.head.status == "waiting") == (not working)
        if watches and (not working or random.random() < 0.2):
            run.sent.remove(watch := random.choice(watches))  # A watch fires only once.
            run.tell(ReleaseHold(watch.hold))
        elif random.random() < 0.5:
            hold(run, random.choice(working), random.choice([LIMIT, CEILING]))
        else:
            succeeded.append(branch := random.choice(working))
            run.end(branch)
    assert sorted(succeeded) == ["", *(f"0.{index}" for index in range(8))]


def test_the_metrics_say_how_many_steps_wait_why_and_until_when():
    registry = CollectorRegistry()
    holds = [HeldSteps(LIMIT, 4), HeldSteps(replace(LIMIT, until=90.0), 1)]
    empty = {name: Counter() for name in ClusterStats._fields}
    stats = ClusterStats(**empty | {"holds": holds, "limit_bytes": None})
    CoordinatorMetrics(registry, None).cluster_stats = stats
    value = registry.get_sample_value
    assert [value("acpq_steps_on_hold", {"reason": r}) for r in ("limit", "login")] == [5, 0]
    assert value("acpq_hold_end_timestamp_seconds", {"reason": "limit"}) == 90
