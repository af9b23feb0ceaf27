"""Restricted roles, played by real agents on the scripted model."""

import pytest

from tests.acpq.presets.cast import commit_all, git
from tests.rig.cluster import local_cluster
from tests.rig.mock_model import MockModel
from tests.rig.model_script import mock_script
from tests.rig.namespace import rerun_isolated
from tests.worker.steps.presets.test_real_agents import user_of

AGENTS = [
    "codex",
    *(pytest.param(n, marks=pytest.mark.opt_in) for n in ("claude", "opencode", "gemini", "pi")),
]
PRESET = """
review.enabled = false
handoff = {{"loop.start" = ["reader"], "read.done" = ["editor"]}}
[[role]]
id = "reader"
emits = ["read.done"]
read_only = true
prompt = '''{reader}'''
[[role]]
id = "editor"
emits = ["task.complete"]
disallowed_tools = ["Bash", "Task"]
prompt = '''{editor}'''
"""


@pytest.mark.timeout(600)
@pytest.mark.parametrize("agent", AGENTS)
def test_a_restricted_role_can_still_emit(agent, request, tmp_path, nats_server):
    if rerun_isolated(request, agent):
        return
    with MockModel() as model, local_cluster(tmp_path, nats_server) as env:
        user = user_of(agent, model, env, tmp_path)
        reader = mock_script(
            {"write": str(user.cwd / "written"), "content": "x"},
            {"shell": "touch touched", "escalate": True},
            {"shell": "{{TOOL_PATH}} emit read.done", "escalate": True},
            {"say": "Over."},
        )
        editor = mock_script(
            {"shell": "touch ran", "escalate": True},
            {"write": str(user.cwd / "edited"), "content": "x"},
            {
                "shell": "{{TOOL_PATH}} emit task.complete 'it is done, $0 spent...'",
                "escalate": True,
            },
            {"say": "Over."},
        )
        user.write("p.toml", PRESET.format(reader=reader, editor=editor))
        commit_all(user)
        ran = user("run", "p.toml", "x", "-a", agent, "--approve-all", "--format", "json").json
        assert ran["outputs"]["loop.finish"]["iterations"] == 2
        assert git(user, "status", "--porcelain") == "?? edited\n"
