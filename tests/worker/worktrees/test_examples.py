"""The triage example, and a real agent in worktrees."""

import json
import shlex
from pathlib import Path

import pytest

from tests.rig import real_agents
from tests.rig.mock_model import MockModel
from tests.rig.model_script import mock_script
from tests.rig.namespace import rerun_isolated
from tests.worker.worktrees.repos import files_in, git, make_repository

TRIAGE = Path(__file__).parents[3] / "examples/triage"

FIVE = """
    import json, os
    from acpq import Flow
    flow = Flow("five")
    @flow.compute
    def names(ctx):
        return list(range(5))
    @flow.acp
    def edit(ctx):
        steps = [{"write": os.path.abspath("b.txt"), "content": f"agent {ctx.item}\\n"}]
        return f"MOCK<<{json.dumps([*steps, {'say': 'edited'}])}>>"
    @flow.compute
    def done(ctx):
        return ctx.branches
    flow.fan_out(names, to=edit, join=done, worktree=True)
"""


def test_triage_lands_only_what_was_approved(user, repo):
    def fix(match, path, content):
        finding = {"say": {"verdict": "fixed", "explanation": "Done."}}
        return {"match": match, "steps": [{"write": path, "content": content}, finding]}

    user.write("README.md", "pip instal stats\n")
    rules = [
        fix("misspells", "README.md", "pip install stats\n"),
        {"match": "slow", "steps": [{"error": -32603}]},
        fix("crashes", "stats.py", "def mean(values): ...\n"),
        fix("pipx", "README.md", "pipx install stats\n"),
    ]
    agent = user.agent("--rules", user.write("../rules.json", json.dumps(rules)))
    before = files_in(repo)
    flags = ("--input-file", TRIAGE / "issues.json", "--agent", agent, "--approve-all")

    run = user("submit", TRIAGE / "flow.py", *flags, "--format", "json", code=6).json

    assert files_in(repo) == before
    assert "2. Empty input crashes: fixed (stats.py)" in run["approvals"][0]["summary"]
    assert "1. It is slow: failed (no changes)" in run["approvals"][0]["summary"]
    ended = user("runs", "resume", run["runId"], "--input-json", "[0, 3]", "--format", "json").json
    assert ended["outputs"]["land"] == {"landed": [0], "conflicts": {"3": ["README.md"]}}
    assert files_in(repo) == before | {"README.md": (b"pip install stats\n", False)}
    assert [worktree["applied"] for worktree in ended["worktrees"]] == [True, False, False, False]


@pytest.mark.timeout(600)
@pytest.mark.opt_in
def test_opencode_edits_one_file_in_five_worktrees(request, sole_user, tmp_path):
    if rerun_isolated(request, "opencode"):
        return
    user = sole_user
    repo = make_repository(user.cwd)
    with MockModel() as model:
        agent = shlex.join(real_agents.opencode(model.url, tmp_path / "agent-home").cleared_argv())
        flags = ("--agent", agent, "--approve-all", "--format", "json")
        run = user("submit", user.write("../five.py", FIVE), *flags).json
    assert run["outputs"]["done"] == ["edited"] * 5
    diffs = user("runs", "diff", run["runId"], "--format", "json").json
    assert [diff["patch"].splitlines()[-2:] for diff in diffs] == [
        ["-b", f"+agent {n}"] for n in range(5)
    ]
    assert git(repo, "status", "--porcelain") == ""


@pytest.mark.timeout(600)
@pytest.mark.opt_in
def test_opencode_finishes_a_worktree_run_whose_change_applies(request, sole_user, tmp_path):
    if rerun_isolated(request, "opencode"):
        return
    user = sole_user
    repo = make_repository(user.cwd)
    git(repo, "branch", "acpq")
    git(repo, "sparse-checkout", "set", "app")
    edit = "echo mended > b.txt; mkdir notes; echo new > notes/new.txt"
    with MockModel() as model:
        agent = shlex.join(real_agents.opencode(model.url, tmp_path / "agent-home").cleared_argv())
        flags = ("--agent", agent, "--approve-all", "--worktree", "--no-wait")
        run = user(*flags, "exec", mock_script({"shell": edit}, {"say": "Done."})).stdout.strip()
        user("runs", "wait", run)
    assert git(repo, "status", "--porcelain") == ""
    assert user("runs", "apply", run).stdout == "b.txt\nnotes/new.txt\n"
    assert (repo / "b.txt").read_text() + (repo / "notes/new.txt").read_text() == "mended\nnew\n"
