"""Real agents still work in the sandbox, and it stops what they were allowed to do outside it."""

from pathlib import Path

import pytest

from tests.rig import real_agents
from tests.rig.cluster import local_cluster
from tests.rig.mock_model import MockModel
from tests.rig.model_script import mock_script
from tests.rig.namespace import rerun_isolated
from tests.rig.user import User
from tests.worker.worktrees.repos import files_in, git, make_repository

ON_REQUEST = ("opencode", "claude", "gemini", "pi")
AGENTS = ["codex", *(pytest.param(name, marks=pytest.mark.opt_in) for name in ON_REQUEST)]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("name", AGENTS)
def test_a_real_agent_works_in_a_worktree(request, name, tmp_path, nats_server):
    if rerun_isolated(request, name, "bubblewrap"):
        return
    with MockModel() as model, local_cluster(tmp_path, nats_server) as env:
        launch = real_agents.AGENTS[name](model.url, tmp_path / "agent-home")
        user = User(env | launch.env, tmp_path)
        before = files_in(make_repository(user.cwd))
        for mode in ("strict", "auto"):
            at_home = Path(user.env["HOME"], mode)
            work = f"touch new; git add new; git commit -qm {mode}; git branch {mode}"
            steps = mock_script(
                {"shell": "expr 6 '*' 7"},  # Codex runs this in a sandbox of its own, within ours.
                {"shell": f"{work}; touch '{user.cwd}/stray' {at_home}; true", "escalate": True},
                {"say": "All done."},
            )
            shown = user(name, "--approve-all", "--worktree", f"--sandbox={mode}", "exec", steps)
            assert "\n  42\n" in shown.stdout
            assert git(user.cwd, "log", "-1", "--format=%s", mode) == mode
            assert files_in(user.cwd) == before
            assert at_home.exists() == (mode == "auto")
