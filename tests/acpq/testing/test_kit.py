"""`acpq.testing`, and with it the examples."""

import os
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from acpq.errors import RunFailedError, UsageError
from acpq.testing import InTurn, Script, ScriptedCluster
from tests.acpq.flows.author import PREAMBLE
from tests.rig.user import clean_environment
from tests.rig.waiting import assert_no_process_left

EXAMPLES = Path(__file__).parents[3] / "examples"
REVIEW, FIX_TESTS = EXAMPLES / "review/flow.py", EXAMPLES / "fix_tests/flow.py"


@pytest.fixture(scope="module")
def kit(tmp_path_factory, nats_server):
    own = tmp_path_factory.mktemp("developer") / "home"
    # The developer's own cluster is set, and must be left alone.
    env = clean_environment(own, ACPQ_NATS_SERVER=str(nats_server), ACPQ_URL="not a url")
    with patch.dict(os.environ, env, clear=True), ScriptedCluster() as cluster:
        yield cluster
    assert not own.exists()
    assert_no_process_left(cluster._directory / "home")


def test_a_reply_stands_in_for_a_whole_role_loop(kit, tmp_path):
    (flow := tmp_path / "flow.py").write_text(
        PREAMBLE
        + """
@flow.preset("autocode", settings={"backend.command": "claude", "acceptance.verify_cmd": "false"})
def build(ctx): return "Build it"
"""
    )
    run = kit.run(flow, replies={"build": "it's built"}, cwd=tmp_path)
    assert run.outputs["build"]["summary"] == "it's built"
    run = kit.run(flow, cwd=tmp_path, check=False)
    assert "no reply is scripted for build" in run.error


def test_every_agent_is_scripted_by_node_or_pattern(kit, tmp_path):
    (flow := tmp_path / "flow.py").write_text(
        PREAMBLE
        + """
@flow.acp(agent="no-such-agent", model="opus", output=list[int])
def count(ctx): return "Count"
@flow.acp
def greet(ctx): return "GREET Ada"
@flow.checkpoint
def ask(ctx): ...
flow.edge(count, greet, ask)
"""
    )
    greeting = re.compile(r"greet (\w+)", re.IGNORECASE)
    replies = {"count": InTurn("several", [1, 2]), greeting: "Hi, {1}"}
    run = kit.run(flow, replies=replies, answers={"ask": {"a": 1}}, cwd=tmp_path)
    assert run.outputs == {"count": [1, 2], "greet": "Hi, Ada", "ask": {"a": 1}}
    assert run.steps[1].prompt == "GREET Ada"
    with pytest.raises(UsageError, match="waits at ask; add it to answers="):
        kit.run(flow, replies=replies, cwd=tmp_path)
    with pytest.raises(RunFailedError, match="no reply is scripted for count"):
        kit.run(flow, cwd=tmp_path)
    with pytest.raises(UsageError, match="did you mean 'greet'"):
        kit.run(flow, replies={"gret": ""})


def test_the_review_example_merges_three_reviews(kit, tmp_path):
    (tmp_path / "app.py").write_text("safe = True\n")
    subprocess.run(
        "git init -q && git add . && git commit -qm one", shell=True, cwd=tmp_path, check=True
    )
    assert kit.run(REVIEW, cwd=tmp_path).outputs["report"] == "Nothing has changed."
    (tmp_path / "app.py").write_text("safe = False\n")

    def found(*findings):
        fields = ("line", "severity", "problem")
        return {"findings": [dict(zip(fields, f, strict=True), file="app.py") for f in findings]}

    replies = {
        re.compile("for correctness"): found((1, "minor", "Odd."), (7, "minor", "Flipped.")),
        re.compile("for security"): found((7, "blocker", "Unsafe.")),
        re.compile("for tests"): found(),
    }
    run = kit.run(REVIEW, {"agents": {"security": "codex"}}, replies=replies, cwd=tmp_path)
    assert run.outputs["report"].splitlines() == [
        "- **blocker** `app.py:7`: Flipped. (correctness) Unsafe. (security)",
        "- **minor** `app.py:1`: Odd. (correctness)",
    ]
    assert ["+safe = False" in s.prompt for s in run.steps if s.node == "review"] == [True] * 3


def test_the_fix_tests_example_goes_on_until_they_pass_or_a_person_stops_it(kit, tmp_path):
    (tmp_path / "check.py").write_text("from sums import add\nassert add(2, 3) == 5, 'bad sum'\n")
    (tmp_path / "sums.py").write_text("def add(a, b): return a - b\n")
    given = {"command": [sys.executable, "-B", "check.py"], "rounds": 1}
    options = {"cwd": tmp_path, "replies": {"fix": "I looked."}, "answers": {"ask": "stop"}}
    stopped = kit.run(FIX_TESTS, given, check=False, **options)
    assert stopped.error == "give_up: RuntimeError: the tests still fail after 1 fixes"
    mend = Script({"write": "sums.py", "content": "def add(a, b): return a + b\n"}, "Mended.")
    options |= {"replies": {"fix": InTurn("I looked.", mend)}, "answers": {"ask": "continue"}}
    run = kit.run(FIX_TESTS, given, **options)
    assert run.outputs["done"] == {"fixes": 2}
    assert "bad sum" in next(step.prompt for step in run.steps if step.node == "fix")
