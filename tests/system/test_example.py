"""`examples/briefs` from end to end: on real agents, and from installed copies of acpq."""

import json
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.rig import real_agents
from tests.rig.mock_model import MockModel
from tests.rig.namespace import rerun_isolated

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/briefs"


def check_briefs(directory):
    repos = json.loads((directory / "briefs/repos.json").read_text())
    assert [repo["status"] for repo in repos] == [3] * 10
    for name in [repo["name"] for repo in repos]:
        original = (EXAMPLE / f"upstream/{name}.md").read_text()
        assert (directory / f"briefs/{name}/README.md").read_text() == original
        brief = (directory / f"briefs/{name}/BRIEF.md").read_text()
        assert brief.splitlines()[0] == original.splitlines()[0]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", ["opencode", "codex"])
@pytest.mark.opt_in
def test_a_real_agent_writes_the_briefs(request, sole_user, tmp_path, name):
    if rerun_isolated(request, name):
        return
    user = sole_user
    with MockModel() as model:
        launch = real_agents.AGENTS[name](model.url, tmp_path / "agent-home")
        agent = shlex.join(launch.cleared_argv())
        line = (
            "submit",
            EXAMPLE / "flow.py",
            "--agent",
            agent,
            "--approve-all",
            "--format",
            "json",
        )
        stdout, stderr = user.start(*line).communicate()
    run = json.loads(stdout)
    assert run["status"] == "completed", stderr
    assert [step["granted"] for step in run["steps"] if step["kind"] == "acp"] == [1] * 20
    check_briefs(user.cwd)


def call(*argv, **how):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(source, directory):
    """A virtual environment that sees our dependencies, but not the checkout."""
    venv.create(directory, symlinks=True)
    (packages,) = directory.glob("lib/*/site-packages")
    pip("install", "--ignore-installed", "--no-compile", "--target", packages, source)
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    script = (packages / "bin/acpq").read_text().partition("\n")[2]
    (directory / "bin/acpq").write_text(f"#!{directory}/bin/python\n{script}")
    (directory / "bin/acpq").chmod(0o755)
    where = call(directory / "bin/python", "-P", "-c", "import acpq; print(acpq.__file__)")
    assert where.startswith(str(packages))
    return directory / "bin/acpq"


def pip(verb, *arguments):
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
    call(sys.executable, "-m", "pip", verb, *offline, *arguments)


def test_the_example_runs_from_a_git_url(sole_user, tmp_path):
    """`test_installs.py` tries a wheel."""
    user, clone = sole_user, tmp_path / "clone"
    left_out = (".*", "__pycache__", "node_modules", "tests")
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(*left_out))
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        call("git", *command, cwd=clone, env=user.env)
    acpq = install(f"git+{clone.as_uri()}", tmp_path / "from-git")
    shutil.rmtree(clone)
    shutil.copytree(EXAMPLE, user.cwd / "example")
    line = ("submit", "example/flow.py", "-a", "demo", "--approve-all", "--format", "json")
    run = json.loads(call(acpq, *line, cwd=user.cwd, env=user.env))
    assert sum(step["kind"] == "acp" for step in run["steps"]) == 20
    check_briefs(user.cwd)
    call(acpq, "down", env=user.env)
