"""A fork's `min_ok` and `limit`, one decision at a time."""

from collections import deque

import msgspec
import pytest

from acpq.wire.effects import JournalEntry, SendMessage
from acpq.wire.graph import FlowCode, ForkEdge, Graph, LimitRule, NextEdge, Node, Program
from acpq.wire.jobs import CheckpointAnswer, EdgeValue, JobResult
from acpq.wire.messages import AnswerCheckpoint, CancelRun, Envelope, JoinLane, LeaveLane, SubmitRun
from acpq.wire.options import Place, ResolvedOptions
from acpq.wire.outcomes import Failure
from acpq.wire.runs import AtCheckpoint, InForkQueue, LaneGrant, RunSpec, Working
from acpq.wire.values import Blob
from acpq_coordinator.runs.decide import RunRules

OPTIONS = ResolvedOptions(Place("host", "h"), "/", "agent")
TICKET = [
    Node("plan", "acp", NextEdge("review")),
    Node("review", "checkpoint", NextEdge("build")),
    Node("build", "acp"),
]


def graph(name, *nodes):
    return Graph(name, nodes[0].name, {node.name: node for node in nodes})


class ForkedRun:
    """A run that fans out over `count` items, with a test for its workers."""

    def __init__(self, count, body=TICKET, subflow=TICKET, **options):
        items = Node("items", "acp", ForkEdge([body[0].name], "join", "$", **options))
        graphs = [graph("main", items, *body, Node("join", "acp")), graph("sub", *subflow)]
        program = Program(
            "main", {g.name: g for g in graphs}, FlowCode(Blob("", "", 0), "", "", "")
        )
        self.state, self.sent = RunRules().empty("r"), deque()
        self.tell(SubmitRun(RunSpec("flow", "test", program, "{}", OPTIONS)))
        self.end("", edge_value=EdgeValue("$", items="[]", count=count))

    def tell(self, message):
        decision = RunRules().decide(self.state, Envelope("m", "run.r", message), 0.0)
        self.sent += [effect.body for effect in decision.effects if isinstance(effect, SendMessage)]
        self.head = decision.head or self.head
        self.state = RunRules().apply(
            self.state, JournalEntry(1, "m", 0.0, self.head, decision.records)
        )

    def at(self, kind):
        """The node of each branch that is in such a position."""
        found = {key: branch.at for key, branch in self.state.branches.items()}
        return {key: at.step.node for key, at in found.items() if isinstance(at, kind)}

    def end(self, branch, code=None, **more):
        job = self.state.branches[branch].at.job
        if code:
            return self.tell(JobResult(job, branch, "failed", failure=Failure(code, f"no {code}")))
        return self.tell(JobResult(job, branch, "ok", output="1", **more))

    def work_until_only_people_can(self):
        while working := self.at(Working):
            self.end(min(working))

    def answer(self, branch):
        question = self.state.branches[branch].at.step.question
        self.tell(AnswerCheckpoint(question.id, branch, "1", "answer", "me"))
        assert isinstance(self.state.branches[branch].at.step.step_input, CheckpointAnswer)
        self.end(branch)


@pytest.mark.parametrize("body", [TICKET, [Node("call", "subflow", subflow="sub")]])
def test_waiting_takes_no_place_and_answers_wait_for_one(body):
    run = ForkedRun(8, body, limit=2)
    run.work_until_only_people_can()
    asking = list(run.at(AtCheckpoint))
    assert (len(asking), run.head.status) == (8, "waiting")
    for branch in reversed(asking):
        run.answer(branch)
    assert run.at(Working) == dict.fromkeys(asking[-2:], "build")
    assert (len(run.at(InForkQueue)), run.head.status) == (6, "running")
    order = []
    while working := run.at(Working):
        assert len(working) <= 2
        order += [branch for branch, node in reversed(working.items()) if node == "build"]
        run.end(max(working))
    assert list(dict.fromkeys(order)) == asking[::-1]
    assert run.head.status == "completed"


def test_an_answered_branch_goes_before_one_that_has_not_begun():
    run = ForkedRun(3, limit=1)
    run.end("0.0")
    run.end("0.0")
    run.answer("0.0")
    assert (run.at(Working), run.at(InForkQueue)) == ({"0.1": "plan"}, {"0.0": "build"})
    run.end("0.1")
    run.end("0.1")
    assert run.at(Working) == {"0.0": "build"}
    run.answer("0.1")
    run.tell(CancelRun("enough"))
    run.end("0.0")
    assert run.head.status == "cancelled"


def test_waiting_takes_no_place_in_the_widest_fork():
    run = ForkedRun(501, TICKET[1:])
    assert len(run.at(Working)) == 500
    run.end("0.0")
    assert len(run.at(Working)) == 500


def test_a_branch_that_holds_a_lane_is_not_kept_out_by_one_that_waits_for_that_lane():
    call = Node("call", "subflow", subflow="sub", limit=LimitRule("deploy", 1))
    run = ForkedRun(2, [call], limit=1)
    (join,) = [each for each in run.sent if isinstance(each, JoinLane)]
    run.tell(LaneGrant(join.ticket.id, "0.0", "deploy", 1))
    run.work_until_only_people_can()
    assert len([each for each in run.sent if isinstance(each, JoinLane)]) == 2
    run.answer("0.0/0.0")
    run.work_until_only_people_can()
    assert any(isinstance(each, LeaveLane) for each in run.sent)


@pytest.mark.parametrize(
    ("codes", "options", "ending"),
    [
        (["callback", "quota", "quota"], {}, "quota"),
        (["quota", "quota"], {"min_ok": 0}, 2),
        (["quota", None, "quota"], {}, 2),
        (["quota", None, "quota"], {"min_ok": 2}, "quota"),
        ([None, None], {"min_ok": 2}, 0),
        ([], {"min_ok": 2}, 0),
    ],
)
def test_a_fork_fails_below_min_ok_and_else_counts_its_failures(codes, options, ending):
    run = ForkedRun(len(codes), [Node("work", "acp")], on_error="collect", **options)
    for index, code in enumerate(codes):
        run.end(f"0.{index}", code)
    run.work_until_only_people_can()
    if isinstance(ending, int):
        assert (run.head.status, run.head.failed_branches) == ("completed", ending)
    else:
        assert (run.head.status, run.head.failure.code) == ("failed", ending)
        assert f"({codes.count(None)} of 3 branches succeeded" in run.head.failure.message


def test_a_list_that_is_too_short_for_min_ok_is_not_paid_for():
    run = ForkedRun(2, on_error="collect", min_ok=3)
    assert (run.head.status, run.head.failure.code, run.head.steps) == ("failed", "min_ok", 1)


def test_a_fork_stored_without_min_ok_needs_one_success():
    stored = b'{"type": "Fork", "to": ["a"], "join": "b", "on_error": "collect"}'
    assert msgspec.json.decode(stored, type=ForkEdge).min_ok == 1
