"""What a coordinator remembers of a journal, when others have written to it since."""

import time
from types import SimpleNamespace

import pytest

from acpq.bus.records.inbox import result_envelope
from acpq.history.journal import read_history
from acpq.wire.graph import Graph, NextEdge, Node, Program
from acpq.wire.jobs import JobResult
from acpq.wire.messages import Envelope, SubmitRun, run_journal
from acpq.wire.options import Place, ResolvedOptions
from acpq.wire.runs import RunSpec
from acpq_coordinator import journals
from tests.coordinator.runs.simulation import MemoryStore, finish

NODES = {"a": Node("a", "action", NextEdge("b")), "b": Node("b", "action")}
PROGRAM = Program("f", {"f": Graph("f", "a", NODES)})
SPEC = RunSpec("flow", "f", PROGRAM, "{}", ResolvedOptions(Place("host", "h"), "/", "agent"))


@pytest.mark.parametrize("steps_seen", [1, 2])
def test_a_key_that_is_used_again_does_not_lose_its_results_as_repeats(monkeypatch, steps_seen):
    store, key = MemoryStore(), run_journal("r")
    results = [result_envelope(JobResult(f"r.{n}", "", "ok", "1")) for n in (1, 2)]
    ours = journals.Journal(store, key, max_age=60)
    for envelope in (Envelope("first", key, SubmitRun(SPEC)), *results[:steps_seen]):
        finish(ours.handle(envelope))
    assert [ours.has_handled(each.id) for each in results] == [True, steps_seen == 2]

    # Another coordinator ends the run, removes it, and much later accepts the same key.
    store.subjects.clear()
    monkeypatch.setattr(journals, "time", SimpleNamespace(time=lambda: time.time() + 120))
    finish(journals.Journal(store, key).handle(Envelope("second", key, SubmitRun(SPEC))))

    assert not ours.has_handled(results[0].id)
    for envelope in results:
        finish(ours.handle(envelope))
    assert len(finish(read_history(store, "r")).finished) == 2
