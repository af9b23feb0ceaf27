"""The decisions behind a sandbox, with no process."""

import json
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpq import Flow
from acpq.config.agents import AGENTS
from acpq.config.home import Home
from acpq.config.settings import SANDBOX_MODES, SandboxSettings, load_settings, trust
from acpq.errors import FlowError, UsageError
from acpq.wire.options import PermissionOptions, Policy
from acpq_worker.sandbox.confinement import access_to
from acpq_worker.sandbox.jobs import mode_in_force, refuses_all_changes
from acpq_worker.sandbox.rules import (
    PathRules,
    SandboxRequest,
    WorktreePaths,
    expand,
    hidden_cloud_logins,
)

PATHS = st.lists(st.sampled_from(["/", "~", "~/.ssh", "é x"]), max_size=2, unique=True)
SETTING = st.sampled_from(SANDBOX_MODES) | st.fixed_dictionaries(
    {}, optional={"mode": st.sampled_from(SANDBOX_MODES), "write": PATHS, "hide": PATHS}
)


def settings_with(directory, user, project=None):
    home = Home(directory / "home")
    (home.path / "config.json").write_text(json.dumps({"sandbox": user}))
    (directory / ".acpqrc.json").write_text(json.dumps({"sandbox": project}))
    return load_settings(home, directory).settings.sandbox


@given(SETTING, SETTING)
def test_an_untrusted_project_can_only_tighten_the_sandbox(tmp_path_factory, user, project):
    directory = tmp_path_factory.mktemp("project")
    own, merged = settings_with(directory, user), settings_with(directory, user, project)
    asked = project if isinstance(project, str) else project.get("mode", "off")
    assert merged.mode == max(own.mode, asked, key=SANDBOX_MODES.index)
    assert (merged.write, merged.hide) == (own.write, own.hide)


def test_a_trusted_project_adds_to_the_paths(tmp_path):
    settings_with(tmp_path, {"hide": ["a"]}, {"mode": "off", "hide": ["b"], "write": ["c"]})
    trust(home := Home(tmp_path / "home"), tmp_path / ".acpqrc.json")
    assert load_settings(home, tmp_path).settings.sandbox == SandboxSettings(
        "off", ("c",), ("a", "b")
    )


@pytest.mark.parametrize("bad", ["on", True, {"hidden": ["a"]}, {"hide": "a"}, {"write": [""]}])
def test_a_bad_setting_is_refused(tmp_path, bad):
    with pytest.raises(UsageError, match="sandbox"):
        settings_with(tmp_path, bad)


def test_a_bad_node_option_is_refused():
    with pytest.raises(FlowError, match="did you mean 'strict'"):
        Flow("test").compute(sandbox="strikt")(test_a_bad_node_option_is_refused)


def test_nothing_loosens_a_strict_run_or_a_strict_worker():
    for mode, node in product(SANDBOX_MODES, (None, *SANDBOX_MODES)):
        assert mode_in_force("strict", node, mode) == "strict"
        assert mode_in_force(mode, node, "strict") == "strict"
    assert mode_in_force("auto", "off", "off") == "off"
    assert mode_in_force("auto", "off", "auto") == "auto"


@pytest.mark.parametrize(
    ("policy", "is_read_only"),
    [
        (Policy(auto_approve=("read", "fetch:https://example.org/*"), auto_deny=("edit",)), True),
        (Policy(auto_approve=("edit:docs/**",)), False),
        (Policy(escalate=("execute",)), False),
        (Policy(default_action="approve"), False),
    ],
)
def test_deny_all_is_read_only_unless_a_policy_can_allow_a_change(policy, is_read_only):
    assert refuses_all_changes(PermissionOptions("deny-all", policy)) == is_read_only


def test_state_folders_follow_the_environment():
    codex = "${CODEX_HOME:-~/.codex}/"
    assert expand(codex, {"HOME": "/h"}) == Path("/h/.codex")
    assert expand(codex, {"HOME": "/h", "CODEX_HOME": "/c d"}) == Path("/c d")
    assert expand("${XDG_CONFIG_HOME:-}/gh", {}) is None


@pytest.mark.parametrize(
    ("uses", "shown", "is_named"), [("1", (), True), ("1", ("~/.aws",), False), ("0", (), False)]
)
def test_a_hidden_login_that_the_agent_is_set_to_use_is_named(tmp_path, uses, shown, is_named):
    (login := tmp_path / ".aws").mkdir()
    variables, cwd = {"HOME": str(tmp_path), "CLAUDE_CODE_USE_BEDROCK": uses}, tmp_path / "project"
    settings = SandboxSettings(write=shown)
    request = SandboxRequest(False, cwd, cwd, False, None, variables, settings, hidden_logins="all")
    rules = dict(PathRules(request).build())
    assert hidden_cloud_logins(AGENTS["claude"], variables, rules) == [login] * is_named


def test_a_link_in_a_writable_folder_opens_nothing_up(tmp_path):
    home, project = tmp_path / "home", tmp_path / "project"
    for folder in (home / ".pi", project):
        folder.mkdir(parents=True)
    (project / "build").symlink_to(home)
    (home / ".pi/agent").symlink_to(home)
    settings, state = SandboxSettings(write=("build",)), ("~/.pi/", "~/.pi/agent/")
    request = SandboxRequest(
        True, project, project, False, None, {"HOME": str(home)}, settings, state
    )
    rules = dict(PathRules(request).build())
    assert (access_to(home / ".pi/x", rules), access_to(home / "x", rules)) == ("write", "read")


@pytest.mark.parametrize("is_strict", [False, True])
def test_hooks_are_read_only_in_submodules_and_linked_checkouts_too(tmp_path, is_strict):
    main, linked, directory = (tmp_path / name for name in ("main", "linked", "run"))
    shared = main / ".git"
    mine, own = shared / "worktrees/linked", shared / "worktrees/run"
    inner = [shared / "modules/a/b", shared / "modules/a/b/modules/c", mine / "modules/a"]
    for git_dir in (*inner, mine, own):
        for folder in ("hooks", "objects"):
            (git_dir / folder).mkdir(parents=True)
        (git_dir / "HEAD").write_text("ref: refs/heads/main\n")
    for folder in (linked, directory):
        folder.mkdir()
    (linked / ".git").write_text(f"gitdir: {mine}\n")

    def writable(paths, cwd, worktree=None):
        variables = {"HOME": str(tmp_path / "home")}
        request = SandboxRequest(is_strict, cwd, cwd, False, worktree, variables, SandboxSettings())
        rules = dict(PathRules(request).build())
        return [path for path in paths if access_to(path, rules) == "write"]

    hooks = [git_dir / "hooks/pre-commit" for git_dir in (*inner, shared)]
    paths = [*hooks, mine / "HEAD", inner[0] / "HEAD", own / "modules/a/HEAD"]
    assert writable(paths, directory, WorktreePaths(directory, own, (linked,))) == paths[-1:]
    if is_strict:
        assert writable(hooks[:2], main) == []
