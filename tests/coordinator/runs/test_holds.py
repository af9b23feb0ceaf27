"""Steps on hold, one decision at a time."""

from acpq.wire.graph import LimitRule, Node
from acpq.wire.holds import HeldSteps, Hold
from acpq.wire.jobs import JobResult
from acpq.wire.messages import CancelRun, JoinLane, LeaveLane, ReleaseHold, WatchHold
from acpq.wire.runs import InForkQueue, InLane, LaneGrant, OnHold, Working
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
