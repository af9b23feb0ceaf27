"""Fair turns between runs, with the real decisions and one queue that is first in, first out."""

from collections import Counter, deque
from random import Random

import pytest

from acpq.wire.effects import DispatchJob, JournalEntry, SendMessage
from acpq.wire.graph import FlowCode, ForkEdge, Graph, Node, Program
from acpq.wire.jobs import EdgeValue, JobResult
from acpq.wire.messages import CancelRun, Envelope, JobTaken, SubmitRun, WatchJob
from acpq.wire.options import Place, ResolvedOptions
from acpq.wire.runs import RunSpec
from acpq.wire.values import Blob
from acpq_coordinator.runs.decide import RunRules
from acpq_coordinator.runs.pacing import BATCH

NODES = [
    Node("items", "acp", ForkEdge(["work"], "join", "$")),
    Node("work", "acp"),
    Node("join", "acp"),
]
GRAPH = Graph("main", "items", {node.name: node for node in NODES})
PROGRAM = Program("main", {"main": GRAPH}, FlowCode(Blob("", "", 0), "", "", ""))
SPEC = RunSpec("flow", "test", PROGRAM, "{}", ResolvedOptions(Place("host", "h"), "/", "agent"))


class SharedSlots:
    def __init__(self, slots, loses_reports=False):
        self.slots, self.loses_reports = slots, loses_reports
        self.states, self.heads, self.watches = {}, {}, []
        self.queue, self.running, self.started = deque(), [], []

    def tell(self, run, message):
        rules = RunRules()
        state = self.states.get(run) or rules.empty(run)
        decision = rules.decide(state, Envelope("m", f"run.{run}", message), 0.0)
        if decision.head:
            self.heads[run] = decision.head
            entry = JournalEntry(1, "m", 0.0, decision.head, decision.records)
            self.states[run] = rules.apply(state, entry)
        for effect in decision.effects:
            if isinstance(effect, DispatchJob) and effect.job.step.branch:
                self.queue.append(effect.job)
            elif isinstance(effect, SendMessage) and isinstance(effect.body, WatchJob):
                self.watches.append(effect.body)

    def fork(self, run, count):
        self.tell(run, SubmitRun(SPEC))
        items = EdgeValue("$", items="[]", count=count)
        self.tell(run, JobResult(f"{run}.1", "", "ok", output="1", edge_value=items))
        self.fill()

    def fill(self):
        while self.queue and len(self.running) < self.slots:
            self.running.append(job := self.queue.popleft())
            self.started.append(job)
            if job.is_awaited and not self.loses_reports:
                self.tell(job.run, JobTaken(job.id, job.step.branch))

    def finish(self, position=0, seconds=60):
        job = self.running.pop(position)
        self.tell(
            job.run,
            JobResult(job.id, job.step.branch, "ok", output="1", started=1, ended=1 + seconds),
        )
        self.fill()

    def next_starts(self, count):
        before = len(self.started)
        for _ in range(count):
            self.finish()
        return Counter(job.run for job in self.started[before:])


@pytest.mark.parametrize("slots", [1, 2, 3, 4, 7, 100, 400])
def test_a_wide_fork_fills_every_slot_and_lets_a_later_fork_in(slots):
    cluster = SharedSlots(slots)
    cluster.fork("wide", 1000)
    assert len(cluster.running) == slots
    assert cluster.heads["wide"].deferred == {"host-h-bulk": 500 - slots - len(cluster.queue)}
    cluster.fork("narrow", 4)
    assert cluster.next_starts(BATCH + 1 + 4)["narrow"] == 4
    assert len(cluster.running) == slots


def test_quick_steps_go_in_large_batches_until_one_is_slow():
    cluster = SharedSlots(2)
    cluster.fork("wide", 300)
    for _ in range(100):
        cluster.finish(seconds=0.01)
    assert sum(job.is_awaited for job in cluster.started[-64:]) == 2
    cluster.next_starts(33)
    assert len(cluster.queue) <= BATCH + 1


def test_wide_forks_share_equally():
    cluster = SharedSlots(10)
    for run, count in {"a": 1000, "b": 60, "c": 300}.items():
        cluster.fork(run, count)
    assert all(abs(count - 40) <= BATCH for count in cluster.next_starts(120).values())


@pytest.mark.parametrize("seed", range(20))
def test_every_branch_starts_once_and_no_slot_idles(seed):
    random = Random(seed)
    cluster = SharedSlots(random.randint(1, 12), loses_reports=seed % 4 == 0)
    counts = {run: random.randint(1, 30) for run in "abc"}
    for run, count in counts.items():
        cluster.fork(run, count)
    while cluster.running:
        if len(cluster.started) < sum(counts.values()) and not cluster.loses_reports:
            assert len(cluster.running) == cluster.slots
        cluster.finish(random.randrange(len(cluster.running)))
    assert len({job.id for job in cluster.started}) == len(cluster.started)
    assert Counter(job.run for job in cluster.started) == counts


def test_a_cancel_ends_deferred_jobs_without_sending_them():
    cluster = SharedSlots(2)
    cluster.fork("wide", 30)
    queued = list(cluster.queue)
    cluster.tell("wide", CancelRun("enough"))
    for watch in list(cluster.watches):
        cluster.tell("wide", JobResult(watch.job, watch.branch, "cancelled"))
    assert (cluster.heads["wide"].status, list(cluster.queue)) == ("cancelled", queued)
