"""The rules of stages and waves, with no cluster."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from acpq.config.home import Home
from acpq.errors import UsageError
from acpq.flows.replies import final_object
from acpq.presets.engine import joins
from acpq.presets.engine.branch_results import BranchEnding, BranchJoin
from acpq.presets.loading.builder import load
from acpq.wire.outcomes import Failure
from acpq.wire.presets import BranchReport, PresetPlan, TurnReport
from acpq.wire.stages import FilesAt, ParallelStage
from tests.acpq.presets.cast import PANEL, WAVES
from tests.acpq.presets.test_engine import Loop

YES, NO = {"affirm": True}, {"affirm": False}
FAILED = BranchEnding("failed", failure=Failure("agent_error", "it broke"), cost=0.5)
LATE = BranchEnding("timed_out", failure=Failure("timeout", "too slow"))
INTERRUPTED = BranchEnding("failed", failure=Failure("interrupted", "stopped"))
VOTE = ParallelStage("vote", "go", ("a",) * 3, "majority-vote", 1, "passed", "blocked")


def said(answer="", reply="so", cost=0.0):
    turn = TurnReport(1, reply, 0, cost=cost)
    return BranchEnding("ok", BranchReport(turn, answer and json.dumps(answer), FilesAt("h", "d")))


class ParallelLoop(Loop):
    def __init__(self, directory, text, **settings):
        (directory / "p.toml").write_text(text)
        self.loaded = load("p.toml", Home(directory), directory, settings)
        super().__init__(PresetPlan("x", (self.loaded.preset,), "p"))

    def join(self, *endings):
        return self.step(
            BranchJoin(self.loaded.preset, self.state.parallel, endings).report("f")[0]
        )


@given(
    st.lists(st.sampled_from([True, False, "true", 1, None, "missing"]), min_size=1, max_size=9),
    st.sampled_from(["majority", "supermajority", "unanimous"]),
)
def test_a_vote_passes_on_the_share_of_all_branches_that_said_true(votes, threshold):
    stage = replace(VOTE, roles=("a",) * len(votes), vote_threshold=threshold)
    answers = [None if vote == "missing" else {"affirm": vote} for vote in votes]
    usable = [answer for answer in answers if not joins.fault_in(stage, answer)]
    yes, total = sum(vote is True for vote in votes), len(votes)
    expected = {
        "majority": 2 * yes > total,
        "supermajority": 3 * yes >= 2 * total,
        "unanimous": yes == total,
    }
    assert joins.join_stage(stage, usable).passed == expected[threshold]


@pytest.mark.parametrize(
    ("join", "count_min", "passed", "keys"),
    [
        ("concat", 1, True, [1, "1", 1, None, None]),
        ("dedup-by-key", 9, True, [1, "1", None, None]),
        ("count-threshold", 4, True, [1, "1", None, None]),
        ("count-threshold", 5, False, [1, "1", None, None]),
    ],
)
def test_items_are_joined(join, count_min, passed, keys):
    stage = replace(VOTE, join=join, count_min=count_min)
    answers = [{"items": [{"key": 1}, {"key": "1"}]}, {"items": [{"key": 1}, {}, {}]}]
    result = joins.join_stage(stage, answers)
    assert (result.passed, [item.get("key") for item in result.findings]) == (passed, keys)
    assert not joins.join_stage(replace(stage, quorum=3), answers).passed
    assert "no list of objects" in joins.fault_in(stage, {"findings": []})
    assert "lacks why" in joins.fault_in(replace(stage, requires=("why",)), {"why": " "})


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ('Fine.\n```json\n{"affirm": true}\n```\n', YES),
        ('```json\n{"affirm": true}\n```\nOn second thoughts: {"affirm": false}', NO),
        ('I cannot say {"affirm": true} here.', None),
        ('{"affirm": false, "quoted": {"affirm": true}', None),
        ('[{"affirm": true}]', None),
        ("", None),
    ],
)
def test_only_the_object_that_ends_a_reply_is_its_answer(reply, answer):
    assert final_object(reply) == answer


def test_a_stage_routes_by_its_vote_and_counts_every_branch_s_cost(tmp_path):
    loop = ParallelLoop(tmp_path, PANEL)
    assert loop.loaded.warnings == []
    assert loop.turn("task.complete", promised=True) == "maker"
    assert loop.turn(promised=True) == "maker"
    assert loop.turn("work.ready") == "loop.stage.vote"
    assert loop.join(said(YES), said(YES), INTERRUPTED) == "loop.stage.vote"
    assert loop.join(said(YES, cost=0.25), FAILED, said()) == "maker"
    assert (loop.state.event.topic, loop.state.cost) == ("vote.blocked", 0.75)
    assert "judge[1] does not count: it broke" in loop.state.event.payload
    loop.turn("work.ready")
    assert loop.join(said(YES), LATE, said(YES)) == "loop.finish"


def test_the_maker_mends_what_passed_the_vote_but_not_acceptance(tmp_path):
    loop = ParallelLoop(tmp_path, PANEL, **{"acceptance.verify_cmd": "false"})
    loop.turn("work.ready")
    assert loop.join(said(YES), said(YES), said(NO)) == "loop.accept"
    assert loop.step([{"what": "the tests failed", "output": ""}]) == "maker"


def test_a_synthesizer_gets_the_whole_answers(tmp_path):
    text = PANEL.replace('"majority-vote"', '"synthesize"\nsynthesizer_role = "judge"')
    loop = ParallelLoop(tmp_path, text.replace('on_pass = "task.complete"', ""))
    loop.turn("work.ready")
    assert loop.join(said({"idea": "é"}), said({"idea": "b"}), LATE) == "judge"
    assert '{"idea": "é"}\n{"idea": "b"}' in loop.state.event.payload


def test_waves_start_by_request_or_concurrency_and_hand_over(tmp_path):
    loop = ParallelLoop(tmp_path, WAVES)
    for wrong in ("explore.parallel a\nb", "explore.parallel " + "- a\n" * 4, "no.parallel - a"):
        assert loop.turn(wrong) == "lead"
    assert loop.turn("explore.parallel - a\n2. b") == "loop.wave.lead"
    assert [task.objective for task in loop.state.parallel.tasks] == ["a", "b"]
    assert loop.join(said(reply="found a"), said(reply="found b")) == "lead"
    assert "found b" in loop.state.event.payload
    assert loop.turn("plan.ready.parallel - a") == "loop.wave.writer"
    assert loop.join(said()) == "closer"
    assert loop.turn("plan.ready") == "loop.copies.writer"
    assert loop.join(said(reply="first"), FAILED) == "loop.stop"
    assert loop.step("retried") == "loop.copies.writer"
    assert len(loop.state.parallel.tasks) == 1
    assert loop.join(said(reply="second")) == "closer"
    assert all(word in loop.state.event.payload for word in ("first", "second"))


@pytest.mark.parametrize(
    ("mode", "endings", "following"),
    [
        ("wait_for_all", (said(), LATE), "loop.stop"),
        ("timeout", (said(), LATE), "closer"),
        ("timeout", (said(), FAILED), "loop.stop"),
        ("timeout", (LATE, LATE), "loop.stop"),
        ("first_success", (FAILED, said()), "closer"),
        ("first_success", (said(),), "closer"),
        ("first_success", (FAILED, LATE), "loop.stop"),
    ],
)
def test_a_wave_s_mode_says_which_branches_it_needs(tmp_path, mode, endings, following):
    loop = ParallelLoop(tmp_path, WAVES, **{"parallel.aggregate.mode": mode})
    loop.turn("plan.ready")
    assert loop.join(*endings) == following


def test_a_wave_is_no_way_around_a_stage_or_a_gate(tmp_path):
    loop = ParallelLoop(tmp_path, PANEL, **{"parallel.enabled": True})
    assert loop.turn("work.ready.parallel - a") == "maker"
    loop = ParallelLoop(tmp_path, WAVES + '[[gate]]\nevent = "plan.ready"\nrequires = ["tests"]')
    assert loop.turn("plan.ready.parallel - a") == "lead"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('role = "judge"', 'role = "jugde"', "did you mean 'judge'"),
        ("branches = 3", "", "has no branches"),
        ("branches = 3", "branches = 3000", "up to 64"),
        ("branches = 3", "branches = 3\nquorum = 4", "quorum of 4"),
        ("branches = 3", "branches = 3\nquorom = 2", "did you mean 'quorum'"),
        ("majority-vote", "majority", "did you mean 'majority-vote'"),
        ('trigger = "work.ready"', "", "has no trigger"),
        ('trigger = "work.ready"', 'trigger = "/(/"', "no regular expression"),
        ('trigger = "work.ready"', 'trigger = "task.complete"', "when the loop is over"),
    ],
)
def test_a_stage_that_cannot_work_is_refused(tmp_path, old, new, complaint):
    with pytest.raises(UsageError, match=complaint):
        ParallelLoop(tmp_path, PANEL.replace(old, new))
