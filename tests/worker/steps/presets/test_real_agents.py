"""Real agents on the scripted model, using the tool from their own shells."""

import json
import os
import signal
import sys
from contextlib import suppress

import pytest

from acpq.cluster import local
from acpq.config.home import Home
from tests.acpq.presets.cast import commit_all, git
from tests.rig import real_agents
from tests.rig.cluster import local_cluster
from tests.rig.mock_model import MockModel
from tests.rig.model_script import mock_script
from tests.rig.namespace import rerun_isolated
from tests.rig.user import User
from tests.rig.waiting import assert_no_process_left, wait_until

CHECK = f"{sys.executable} -B -c 'from stats import mean; assert mean([1, 2, 6]) == 3'"
# The model keeps no state and has one script, so each role's part is in this file.
PARTS = f"""
tool=$(echo .acpq/runs/*/tool)
role=$(grep -o '"next":"[a-z]*"' .acpq/runs/*/.turn/briefing.json | cut -d'"' -f4)
echo $role >> ../played
case $role in
diagnoser) {CHECK} || $tool emit cause.found "mean divides by one too many";;
fixer) sed -i 's/(len(numbers) + 1)/len(numbers)/' stats.py; $tool emit fix.applied "the divisor";;
verifier)
    until test -e ../gate; do sleep 0.1; done
    $tool emit fix.verified "looks fine" 2>> ../refusals
    {CHECK} && $tool emit fix.verified tests=passed;;
closer) $tool emit task.complete "mean is mended";;
esac
"""


def user_of(name, model, env, directory, **settings):
    launch = real_agents.AGENTS[name](model.url, directory / "agent-home")
    user = User(env | launch.env | settings, directory)
    user.home.mkdir(mode=0o700, exist_ok=True)
    (user.home / "config.json").write_text(json.dumps({"agents": {name: {"argv": launch.argv}}}))
    return user


@pytest.mark.timeout(600)
@pytest.mark.opt_in
def test_autofix_mends_a_bug_through_opencode_with_the_cluster_killed_halfway(
    request, tmp_path, nats_server
):
    if rerun_isolated(request, "opencode"):
        return
    with MockModel() as model, local_cluster(tmp_path, nats_server, ACPQ_LEASE="6s") as env:
        user, played = user_of("opencode", model, env, tmp_path), tmp_path / "played"
        user.write("stats.py", "def mean(numbers):\n    return sum(numbers) / (len(numbers) + 1)\n")
        user.write("parts.sh", PARTS)
        commit_all(user)
        played.touch()
        objective = "mean() is wrong. " + mock_script({"shell": "sh parts.sh"}, {"say": "Over."})
        flags = ("-b", "opencode", "--approve-all", "--set", f"acceptance.verify_cmd={CHECK}")
        run = user("run", "autofix", objective, *flags, "--no-wait").stdout.strip()
        wait_until(lambda: "verifier" in played.read_text(), "the third iteration", seconds=240)
        pids = local.status(Home(user.home)).pids
        for part in ("supervisor", "node", "broker"):
            with suppress(ProcessLookupError):
                os.kill(pids[part], signal.SIGKILL)
        assert_no_process_left(user.home)
        (tmp_path / "gate").touch()
        finished = user("runs", "wait", run, "--format", "json").json
        assert played.read_text().split() == [
            "diagnoser",
            "fixer",
            "verifier",
            "verifier",
            "closer",
        ]
        assert finished["outputs"]["loop.finish"]["iterations"] == 4
        assert [s["node"] for s in finished["steps"] if s["outcome"] == "lost"] == ["verifier"]
        assert "needs evidence" in (tmp_path / "refusals").read_text()
        assert git(user, "status", "--porcelain") == " M stats.py\n"
        assert "sum(numbers) / len(numbers)" in (user.cwd / "stats.py").read_text()


@pytest.mark.timeout(600)
def test_the_tool_works_inside_the_sandbox_of_codex(request, tmp_path, nats_server):
    if rerun_isolated(request, "codex"):
        return
    with MockModel() as model, local_cluster(tmp_path, nats_server) as env:
        user = user_of("codex", model, env, tmp_path, INITIAL_AGENT_MODE="agent")
        steps = mock_script(
            {"shell": "{{TOOL_PATH}} emit wrong.event 2> refusal"},
            {"shell": "test -w /usr; echo $? > confined"},
            {"shell": "{{TOOL_PATH}} emit task.complete from-within"},
            {"say": "Over."},
        )
        role = f"[[role]]\nid = 'one'\nemits = ['task.complete']\nprompt = '''{steps}'''"
        user.write("one.toml", f"event_loop.max_iterations = 1\n{role}")
        ran = user("run", "one.toml", "x", "-a", "codex", "--approve-all", "--format", "json").json
        assert ran["outputs"]["loop.finish"]["summary"] == "from-within"
        assert sum(step["granted"] for step in ran["steps"]) == 0
        assert (user.cwd / "confined").read_text() == "1\n"
        assert "not allowed" in (user.cwd / "refusal").read_text()
