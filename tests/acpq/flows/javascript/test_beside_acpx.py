"""The same files give the same outputs in acpx and in acpq."""

import json
import shlex
import subprocess

import pytest

from tests.acpq.flows.javascript.conftest import copy_example
from tests.rig import tools
from tests.rig.user import COMMAND_SECONDS, User

INPUT = json.dumps({"who": "Zoë", "queue": ["a", "b", "c"]})


def start_acpx(user, flow):
    agents = {"first": user.agent(), "other": user.agent("--option", "second=1")}
    settings = {"agents": {name: {"argv": shlex.split(line)} for name, line in agents.items()}}
    user.write(".acpx/config.json", json.dumps(settings | {"defaultAgent": "first"}))
    env = {"PATH": user.env["PATH"], "HOME": str(user.cwd)}
    env["NODE_COMPILE_CACHE"] = str(tools.tools_directory() / "node-compile-cache")
    argv = [*tools.acpx(), "--format", "json", "flow", "run", flow, "--input-json", INPUT]
    return subprocess.Popen(
        argv, cwd=user.cwd, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    )


@pytest.mark.timeout(240)
def test_every_part_of_the_format(user, tmp_path, esbuild):
    other = User(user.env, tmp_path / "acpx")
    with start_acpx(other, copy_example("everything", other.cwd)) as acpx:
        flow = copy_example("everything", user.cwd)
        agents = {"other": {"command": user.agent("--option", "second=1")}}
        user.write(".acpx/config.json", json.dumps({"agents": agents}))
        flags = ["--agent", user.agent(), "--format", "json", "--input-json", INPUT]
        ours = user("flow", "run", flow, *flags, env=esbuild | {"HOME": str(user.cwd)}).json
        said = acpx.communicate(timeout=COMMAND_SECONDS)[0].decode()
    assert acpx.returncode == 0, said
    theirs = json.loads(said.splitlines()[-1])
    assert ours["outputs"] == theirs["outputs"]
    assert ours["name"] == theirs["runTitle"] == "everything for Zoë"
    sessions = [ours["outputs"][name] for name in ("recall", "same", "alone")]
    assert sessions == ["forgotten", "remembered", ["forgotten", "lib", "alone"]]
    assert ours["outputs"]["report"]["abortedWith"] == "TimeoutError"
