"""The rules of a role loop, with no cluster and a clock that is passed in."""

import json
import subprocess
import tempfile
from contextlib import nullcontext
from pathlib import Path
from random import Random

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpq.config.home import Home
from acpq.errors import UsageError
from acpq.presets.engine import gates, graph, prompts
from acpq.presets.engine.router import EndedStep, PresetRouter
from acpq.presets.engine.state import first_state
from acpq.presets.loading.builder import load
from acpq.presets.tool.files import TOOL, ToolFiles, TurnInput, state_directory
from acpq.wire.outcomes import Failure
from acpq.wire.presets import (
    AddTask,
    EditTask,
    EmitEvent,
    Evidence,
    Gate,
    GiveGuidance,
    PresetPlan,
    PresetState,
    PresetTask,
    TurnReport,
)
from tests.acpq.presets.cast import PAIR
from tests.worker.worktrees.repos import files_in


def plan_of(name="autocode", **settings):
    settings = {key.replace("__", "."): value for key, value in settings.items()}
    with tempfile.TemporaryDirectory() as directory:
        return PresetPlan(
            "x", (load(name, Home(Path(directory)), Path(directory), settings).preset,), "p"
        )


class Loop:
    def __init__(self, plan):
        self.plan, self.state = plan, first_state("r", 0)
        self.nodes = graph.compile_plan(plan).graphs["preset"].nodes
        self.step()

    def step(self, output=None, failure=None, messages=()):
        stored = msgspec.json.decode(msgspec.json.encode(self.state), type=PresetState)
        ended = EndedStep(msgspec.to_builtins(output), failure)
        self.state = PresetRouter(self.plan, stored, "r", 0).advance(ended, messages)
        assert self.state.next in self.nodes
        return self.state.next

    def turn(self, *acts, messages=(), reply="", **facts):
        acts = tuple(EmitEvent(*act.split(" ", 1)) if isinstance(act, str) else act for act in acts)
        facts = {"signature": str(self.state.iteration)} | facts
        return self.step(
            TurnReport(0, reply, self.state.messages_read, acts, **facts), messages=messages
        )

    def reach_finalizer(self):
        for event in ("tasks.ready", "review.ready", "review.passed tests=passed"):
            self.turn(event)
        return self


def test_a_gate_routes_missing_and_failing_evidence_apart():
    loop = Loop(plan_of())
    loop.turn("tasks.ready")
    loop.turn("review.ready")
    assert loop.turn("review.passed tests: passed") == "critic"
    assert loop.state.event.topic == "review.evidence.blocked"
    assert loop.turn("review.passed tests=failed") == "builder"
    assert loop.state.seen == []


@pytest.mark.parametrize(
    ("payload", "event"),
    [
        ("tests=passed coverage=80%", None),
        ('tests="12 passed, 0 failed" coverage=n/a', None),
        ('{"tests": {"status": "ok"}, "coverage": 91.5}', None),
        ('tests="11 passed, 1 failed" coverage=90', "failed"),
        ('{"tests": false, "coverage": 90}', "failed"),
        ("tests=passed coverage=79.9", "failed"),
        ("tests=failed", "blocked"),
        ("unit-tests=passed coverage=90", "blocked"),
    ],
)
def test_evidence(payload, event):
    wanted = Evidence("tests", "test"), Evidence("coverage", "coverage", 80)
    found = gates.gate_failure(Gate("e", wanted, "blocked", "failed"), payload)
    assert (found and found.event) == event


def test_the_promise_counts_only_when_nothing_else_is_wanting():
    assert Loop(plan_of()).turn(promised=True) == "planner"
    loop = Loop(plan_of()).reach_finalizer()
    assert loop.turn("no.such", promised=True) == "finalizer"
    assert loop.turn(AddTask(PresetTask("", "more")), promised=True) == "finalizer"
    assert loop.turn(EditTask("complete", "task-1")) == "finalizer"
    assert loop.turn(promised=True) == graph.FINISH
    assert loop.state.reason == "completion_promise"


def test_a_role_that_may_not_complete_cannot_do_so_by_the_promise():
    loop = Loop(plan_of("autofix"))
    loop.turn("cause.found")
    assert loop.turn(promised=True) == "fixer"


def test_the_promise_is_no_way_around_a_gate_on_completion(tmp_path):
    preset = tmp_path / "gated.toml"
    preset.write_text(PAIR + '[[gate]]\nevent = "task.complete"\nrequires = ["tests"]')
    loop = Loop(plan_of(str(preset)))
    loop.turn("work.ready")
    assert loop.turn(promised=True) == "judge"
    assert loop.turn("task.complete tests=passed") == graph.FINISH


@pytest.mark.parametrize(("must_be_last", "following"), [(False, graph.FINISH), (True, "closer")])
def test_an_early_claim_holds_once_the_required_event_comes(must_be_last, following):
    settings = {
        "event_loop__required_events": "fix.verified",
        "event_loop__completion_must_be_last": must_be_last,
    }
    loop = Loop(plan_of("autofix", **settings))
    assert loop.turn("task.complete") == "diagnoser"
    assert "fix.verified has not been emitted" in loop.state.feedback
    assert loop.turn("fix.verified tests=passed") == following


def test_a_stall_with_work_left_is_nudged_once():
    loop = Loop(plan_of())
    assert [loop.turn(signature="same") for _ in range(6)] == ["planner"] * 5 + [graph.STOP]
    assert loop.state.failure.code == "premature_quit"


def test_two_roles_that_only_repeat_themselves_stall():
    loop = Loop(plan_of("autofix"))
    for event in ("cause.found", "fix.blocked") * 2:
        loop.turn(event, signature=event)
    assert loop.state.failure.code == "stalled"


def test_a_task_from_a_person_keeps_its_id_and_holds_a_completion_in_the_same_turn():
    loop = Loop(plan_of()).reach_finalizer()
    own = AddTask(PresetTask("task-1", "the agent's")), EditTask("complete", "task-1")
    assert (
        loop.turn(*own, "task.complete", messages=[AddTask(PresetTask("", "mine"))]) == "finalizer"
    )
    assert [(t.text, t.done) for t in loop.state.tasks] == [("mine", False), ("the agent's", True)]


def test_an_event_from_a_person_overrules_a_completion_in_the_same_turn():
    loop = Loop(plan_of()).reach_finalizer()
    assert loop.turn("task.complete", messages=[EmitEvent("review.rejected", "no")]) == "builder"


def test_a_hook_that_suspends_runs_again_when_the_loop_is_resumed():
    loop = Loop(plan_of(hooks__pre_iteration="x"))
    assert loop.step([{"what": "failed", "output": "", "on_error": "suspend"}]) == graph.PAUSE
    assert loop.step("resume") == graph.HOOKS
    assert loop.step([]) == "planner"


@pytest.mark.parametrize(
    ("answer", "on_error", "following"),
    [
        ({"verdict": "CONTINUE", "confidence": 1}, "hold", "builder"),
        ({"verdict": "EXIT", "confidence": 0.9}, "hold", graph.ACCEPT),
        ({"verdict": "EXIT", "confidence": 0.4}, "continue", "builder"),
        ({"verdict": "GIVE_UP", "confidence": 1}, "continue", graph.STOP),
        ({"verdict": ["?"]}, "hold", graph.STOP),
        (None, "exit", graph.STOP),
    ],
)
def test_verdicts(answer, on_error, following):
    settings = {"review__adversarial_first": True, "acceptance__verify_cmd": "true"}
    loop = Loop(plan_of(review__on_error=on_error, **settings))
    assert loop.turn("tasks.ready") == graph.REVIEW
    assert loop.turn(reply=f"So:\n```json\n{json.dumps(answer)}\n```") == following


def test_neither_the_state_nor_the_prompt_grows_with_the_run():
    loop, sizes = Loop(plan_of(event_loop__max_iterations=999, review__enabled=False)), []
    for _ in range(300):
        loop.turn(reply="a long reply\n" * 500)
        prompt = prompts.role_prompt(loop.plan, loop.state, [], Path("/d"))
        sizes.append(len(msgspec.json.encode(loop.state)) + len(prompt))
    assert sizes[-1] < sizes[99] * 1.01


PLAN = plan_of(
    event_loop__max_iterations=12,
    review__every_iterations=5,
    acceptance__verify_cmd="true",
    hooks__post_run="true",
    hooks__pre_iteration="true",
)
EVENTS = sorted({e for role in PLAN.presets[0].roles for e in role.emits} | {"human.ask", "odd"})


@given(st.integers().map(Random))
def test_whatever_happens_a_loop_ends_and_completes_only_when_it_may(random):
    loop, reviewed, accepted = Loop(PLAN), False, False
    for _ in range(400):
        state, messages = loop.state, [GiveGuidance("hm")] * random.randrange(2)
        if state.doing in ("stop", "finish"):
            break
        if random.random() < 0.03:
            accepted &= state.doing != "accept"
            loop.step(failure=Failure(random.choice(["quota", "timeout"]), "no"))
        elif state.doing == "turn":
            role = next(role for role in PLAN.presets[0].roles if role.id == state.next)
            events = random.choices([*role.emits * 9, *EVENTS], k=random.choice([0, 1, 1, 1, 2]))
            reviewed |= role.id == "critic" and "review.passed" in events
            accepted = False
            loop.turn(*(f"{event} tests=passed" for event in events), messages=messages)
        elif state.doing == "review":
            loop.turn()
        elif state.doing == "accept":
            accepted = random.random() < 0.6
            loop.step([] if accepted else [{"what": "failed", "output": ""}])
        else:
            loop.step("resume" if state.doing in ("ask", "pause") else [], messages=messages)
    assert loop.state.iteration <= 12
    assert loop.state.doing == ("finish" if loop.state.failure is None else "stop")
    assert loop.state.doing == "stop" or (reviewed and accepted)


@pytest.mark.parametrize("depth", range(5))
def test_the_worker_follows_no_link_in_the_state_directory(tmp_path, depth):
    (tmp_path / "project").mkdir()
    (cwd := tmp_path / "the user's link").symlink_to("project")
    tool_files, loop = ToolFiles(state_directory(cwd, "r")), Loop(plan_of())
    turn_input = TurnInput(loop.plan.presets[0], loop.state, [])
    tool_files.open_turn(turn_input)
    tool_files.record(EmitEvent("work.ready", ""))
    assert len(tool_files.acts()) == 1
    acts = tool_files.directory / ".turn/acts.jsonl"
    link = [acts, *acts.parents][depth]
    (outside := tmp_path / "outside").mkdir()
    link.symlink_to(link.rename(outside / "moved"))
    before = files_in(outside)

    assert tool_files.acts() == []
    tool_files.close_turn()
    tool_files.keep("output", 1, "reply")
    with pytest.raises(UsageError, match="is a symbolic link") if depth else nullcontext():
        tool_files.open_turn(turn_input)
    assert files_in(outside) == before


def test_the_tool_needs_no_environment_and_serves_commands_that_race(tmp_path):
    tool_files, loop = ToolFiles(tmp_path / "it's $here" / "runs" / "r"), Loop(plan_of())
    preset = loop.plan.presets[0]
    tool_files.open_turn(TurnInput(preset, loop.state, []))
    line = [tool_files.directory / TOOL, "task", "add", "x"]
    racing = [subprocess.Popen(line, env={}, cwd="/", stdout=subprocess.PIPE) for _ in range(3)]
    assert sorted(each.communicate()[0] for each in racing) == [b"task-%d\n" % n for n in (1, 2, 3)]
    for quoted in ("{{TOOL_PATH}}", '"{{TOOL_PATH}}"', "'{{STATE_DIR}}/tool'"):
        command = prompts.expand(f"{quoted} task", preset, tool_files.directory, for_shell=True)
        assert b"task-3" in subprocess.run(command, shell=True, capture_output=True).stdout
    tool_files.close_turn()
    late = subprocess.run(line, capture_output=True, text=True)
    assert late.returncode == 2
    assert "no turn is under way" in late.stderr
