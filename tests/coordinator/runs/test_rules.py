"""The rules of runs and lanes against a sequential interpreter, on seeded random flows."""

import os
from collections import Counter
from random import Random

import pytest

from acpq.bus.layout import JOURNAL
from acpq.client.runs.retry import check_fit, retried
from acpq.history.journal import walking_order
from acpq.wire.effects import JournalEntry
from acpq.wire.graph import ForkEdge
from acpq.wire.jobs import CheckpointAnswer
from acpq.wire.messages import CancelRun, SubmitRun, run_journal
from acpq.wire.options import Place, ResolvedOptions
from acpq.wire.runs import (
    BranchMoved,
    BranchStopping,
    Delayed,
    Forked,
    InForkQueue,
    InLane,
    RunHead,
    RunRecord,
    RunSpec,
    Working,
)
from acpq_coordinator.runs.state import child_id
from tests.coordinator.runs.random_flows import Behaviour, Interpreter, random_program
from tests.coordinator.runs.simulation import Simulation, finish

# Set ACPQ_TEST_SEEDS to search further.
SEEDS = range(int(os.environ.get("ACPQ_TEST_SEEDS", 50)))
OPTIONS = ResolvedOptions(Place("host", "h"), "/", "agent", attempts=1000)

seeded = pytest.mark.parametrize("seed", SEEDS)


class Case(Simulation):
    def __init__(self, seed, broken_share, wanted=lambda expected: True, min_oks=(0, 1, 1, 2)):
        random = Random(seed)
        super().__init__(random, Behaviour(broken_share))
        self.program = random_program(random, min_oks)
        while not (5 <= len((expected := self.expected()).possible) <= 60 and wanted(expected)):
            self.program = random_program(random, min_oks)

    def expected(self):
        return Interpreter(self.program, self.behaviour)

    def submit(self, run):
        for _ in range(2):
            self.post(run, SubmitRun(RunSpec("flow", "random", self.program, "{}", OPTIONS)))

    def retry(self, earlier, from_node=None):
        spec = retried(earlier, history := self.history(earlier), from_node)
        check_fit(history, spec.kept, self.program)
        self.post(run := f"{earlier}r", SubmitRun(spec))
        return run

    def cancel_soon(self, run):
        self.play(self.random.randrange(300))
        self.post(run, CancelRun("enough"))

    def status(self, run):
        self.assert_at_rest()
        return self.history(run).head.status

    def assert_as_interpreted(self, *runs):
        """The last of the runs ends as it must, and together they made each call once."""
        expected = self.expected()
        allowed = ("failed", "timed_out") if expected.ending.culprits else ("completed",)
        assert self.status(runs[-1]) in allowed
        if not expected.ending.culprits:
            assert self.history(runs[-1]).head.failed_branches == expected.ending.failed_branches
        assert expected.certain <= set().union(*(self.calls[run] for run in runs))
        assert self.calls[runs[-1]] <= expected.possible
        successes = sum((self.successes[run] for run in runs), Counter())
        assert [success for success, times in successes.items() if times > 1] == []
        self.assert_forks_kept_their_limits(runs[-1])

    def assert_forks_kept_their_limits(self, run):
        """After each decision, no fork has too many branches at work, or too few."""
        history, positions, stopping = self.history(run), {}, set()
        for entry in finish(
            self.store.read_all(JOURNAL, run_journal(run), JournalEntry[RunRecord, RunHead])
        ):
            for record in entry.value.records:
                if isinstance(record, BranchMoved):
                    positions[record.branch] = record.to
                elif isinstance(record, BranchStopping):
                    stopping.add(record.branch)
            for parent, at in positions.items():
                if not isinstance(at, Forked):
                    continue
                limit = history.node(parent, at.step.node).edge.limit or at.count
                children = [child_id(parent, at.step.ordinal, n) for n in range(at.opened)]
                below = [
                    [p for b, p in positions.items() if f"{b}/".startswith(f"{child}/")]
                    for child in children
                ]
                assert sum(any(map(is_at_work, each)) for each in below) <= limit
                if at.opened < at.count and not at.failure and parent not in stopping:
                    assert sum(any(map(takes_a_place, each)) for each in below) >= limit


def is_at_work(position):
    return isinstance(position, Working) and not isinstance(
        position.step.step_input, CheckpointAnswer
    )


def takes_a_place(position):
    return is_at_work(position) or isinstance(position, Delayed | InLane | InForkQueue)


@seeded
def test_two_runs_that_share_lanes_end_as_the_interpreter_does(seed):
    case = Case(seed, broken_share=0.06)
    case.submit("a")
    case.submit("b")
    case.assert_as_interpreted("a")
    case.assert_as_interpreted("b")


@seeded
def test_a_cancel_at_any_point_ends_the_run_and_a_retry_finishes_it(seed):
    case = Case(f"cancel {seed}", 0.06, lambda expected: not expected.ending.culprits)
    case.submit("a")
    runs = ["a"]
    for _ in range(3):
        case.cancel_soon(runs[-1])
        if case.status(runs[-1]) == "completed":
            break
        assert case.status(runs[-1]) == "cancelled"
        runs.append(case.retry(runs[-1]))
    case.assert_as_interpreted(*runs)


@seeded
def test_retries_go_on_from_each_failure_and_repeat_no_success(seed):
    case = Case(f"retry {seed}", 0.15, lambda expected: expected.ending.culprits)
    case.submit("a")
    runs = ["a"]
    while case.status(runs[-1]) != "completed" and len(runs) < 5:
        case.assert_as_interpreted(*runs)
        case.behaviour.mended.add(min(case.expected().ending.culprits))
        runs.append(case.retry(runs[-1]))
    case.assert_as_interpreted(*runs)


@seeded
def test_going_back_to_a_node_repeats_it_and_all_after_it_but_nothing_before(seed):
    case = Case(f"from {seed}", 0.06, lambda expected: not expected.ending.culprits)
    case.submit("a")
    case.assert_as_interpreted("a")
    steps = [f.step for f in case.history("a").finished if f.final and f.result.outcome == "ok"]
    steps = [step for step in steps if any(c.node == step.node for c in case.expected().certain)]
    node = case.random.choice(steps or [case.history("a").finished[0].step]).node
    lap = max(
        walking_order(f.step.branch, f.step.ordinal)[0]
        for f in case.history("a").finished
        if f.step.node == node
    )
    assert case.status(run := case.retry("a", node)) == "completed"
    assert case.calls[run] <= case.expected().possible
    assert case.expected().certain <= case.calls["a"] | case.calls[run]

    def laps(of):
        return {s: walking_order(s.branch, s.ordinal)[0] for s in case.successes[of]}

    assert all(each >= lap for each in laps(run).values())
    later = {success.call for success, each in laps("a").items() if each > lap}
    assert later & case.expected().certain <= case.calls[run]
    assert node in {call.node for call in case.calls[run]} or case.expected().certain != (
        case.expected().possible
    )


@seeded
def test_retrying_a_completed_run_redoes_the_branches_that_it_collected_as_failed(seed):
    case = Case(f"collect {seed}", 0.0, min_oks=[0])  # No fork fails, so the run completes.
    starts = {
        node.edge.to[0]
        for graph in case.program.graphs.values()
        for node in graph.nodes.values()
        if isinstance(node.edge, ForkEdge) and node.edge.on_error == "collect"
        if getattr(graph.nodes[node.edge.to[0]].edge, "on", "") != "$result.outcome"
    }
    sound = case.expected()
    broken = sorted(call for call in sound.certain if call.node in starts)[:1]
    case.behaviour.fault = lambda node, call: "failed" if call in broken else None
    case.submit("a")
    case.assert_as_interpreted("a")
    if broken:
        failed = [f.step for f in case.history("a").finished if f.final and f.result.failure]
        (place,) = {walking_order(s.branch, s.ordinal) for s in failed if s.node == broken[0].node}
        broken.clear()
        assert case.status(run := case.retry("a")) == "completed"
        assert case.calls[run] <= sound.certain <= case.calls["a"] | case.calls[run]
        assert all(walking_order(s.branch, s.ordinal) >= place for s in case.successes[run])
