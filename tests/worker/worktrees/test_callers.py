"""A run that is started from a git hook, or from inside another agent."""

import json
import shlex

from acpq.config.environment import without_caller
from tests.acpq.presets.cast import git as git_as_user
from tests.rig.user import ACPQ, script
from tests.worker.worktrees.repos import git

NESTING = ("CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT", "CODEX_THREAD_ID", "GEMINI_CLI", "OPENCODE")

FLOW = """
    import os
    from acpq import Flow
    flow = Flow("callers")
    @flow.compute
    def code(ctx):
        return list(os.environ)
    @flow.shell
    def command(ctx):
        return ["env"]
    @flow.acp
    def agent(ctx):
        return ctx.input
    flow.edge(code, command)
    flow.edge(command, agent)
"""


def test_all_of_gits_local_variables_go_and_the_users_own_settings_stay(repo):
    own = {"GIT_CONFIG_COUNT": "0", "GIT_AUTHOR_NAME": "me", "CLAUDE_CODE_OAUTH_TOKEN": "dummy"}
    local = dict.fromkeys(git(repo, "rev-parse", "--local-env-vars").split(), "x")
    assert without_caller(local | own) == own


def test_a_run_from_a_commit_hook_inside_an_agent_inherits_neither(user, repo, tmp_path):
    prompt = tmp_path / "prompt.json"
    prompt.write_text(json.dumps(script({"shell": "env"})))
    flags = ("--input-file", prompt, "--agent", user.agent(), "--approve-all", "--format", "json")
    submit = shlex.join(map(str, (*ACPQ, "submit", user.write("../flow.py", FLOW), *flags)))
    hook = user.write(".git/hooks/pre-commit", f"#!/bin/sh\n{submit} > ../ran.json\n")
    hook.chmod(0o755)
    user.env = user.env | dict.fromkeys(NESTING, "1")

    git_as_user(user, "--git-dir=.git", "-c", "a.b=c", "commit", "--allow-empty", "-m", "second")

    outputs = json.loads((tmp_path / "ran.json").read_text())["outputs"]
    from_git = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_CONFIG_PARAMETERS", "GIT_AUTHOR_DATE")
    for step in ("code", "command", "agent"):
        seen = str(outputs[step])
        assert "GIT_AUTHOR_NAME" in seen
        assert [name for name in (*NESTING, *from_git) if name in seen] == []
