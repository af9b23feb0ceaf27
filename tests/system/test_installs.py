"""acpq as users install it, outside the checkout.

`make test-install` tries each source with each installer, and downloads the dependencies. The
suite tries one pair, which takes its dependencies from this environment.
"""

import json
import os
import shutil
import subprocess
import sys
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

import pytest
from uv import find_uv_bin

from tests.acpq.flows.test_packages import FLOW, write_wheel
from tests.rig import tools
from tests.system.test_example import ROOT, call, install

STATIC = ROOT / "cli/acpq_cli/dashboard/static"
TYPESCRIPT_FLOW = """\
import { acp, defineFlow } from "acpx/flows";

const prompt: string = "hello";
export default defineFlow({
  name: "greet",
  startAt: "ask",
  nodes: { ask: acp({ prompt: () => prompt }) },
  edges: [],
});
"""
PAIRS = [("wheel", "borrowed")]
if os.environ.get("ACPQ_TEST_INSTALLS") == "all":
    PAIRS = [(source, tool) for tool in ("uv", "pipx", "pip") for source in ("wheel", "git")]


def wheel(directory):
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory, cwd=ROOT)
    return next(directory.glob("*.whl"))


def git_url(directory):
    """A clone, and so only what is committed."""
    call("git", "clone", "--quiet", ROOT, directory)
    return f"git+{directory.as_uri()}"


def install_with(installer, source, directory):
    if installer == "borrowed":
        return install(source, directory)
    if installer == "pip":
        call(sys.executable, "-m", "venv", "--without-pip", directory)
    command = {
        "pip": [sys.executable, "-m", "pip", "--python", directory, "install", "--no-compile"],
        "pipx": [sys.executable, "-m", "pipx", "install", "--pip-args=--no-compile"],
        "uv": [find_uv_bin(), "tool", "install", "--python", sys.executable],
    }[installer]
    places = {name: directory / name for name in ("PIPX_HOME", "PIPX_MAN_DIR", "UV_TOOL_DIR")}
    places |= dict.fromkeys(("PIPX_BIN_DIR", "UV_TOOL_BIN_DIR"), directory / "bin")
    call(*command, source, cwd=directory.parent, env=os.environ | places)
    return directory / "bin/acpq"


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("source", "installer"), PAIRS)
def test_an_installed_copy_runs_the_demo_flows_and_the_dashboard(
    sole_user, tmp_path, source, installer
):
    made = {"wheel": wheel, "git": git_url}[source](tmp_path / "source")
    program = install_with(installer, made, tmp_path / "installed")
    shutil.rmtree(tmp_path / "source")
    write_wheel(tmp_path / "wheels", "tiny_words", "1.0")
    (tmp_path / "uv.toml").write_text(f"no-index = true\nfind-links = ['{tmp_path}/wheels']\n")
    # Neither the checkout's acpq nor a uv is on this PATH.
    (program.parent / "node").symlink_to(tools.node())
    cwd = sole_user.cwd
    env = sole_user.env | {
        "PATH": f"{program.parent}:/usr/bin:/bin",
        "TMPDIR": str(tmp_path),
        "ACPQ_ESBUILD": str(tools.esbuild()),
        "UV_CONFIG_FILE": str(tmp_path / "uv.toml"),
    }

    def acpq(*arguments):
        return call(program, *arguments, cwd=cwd, env=env)

    try:
        example = shutil.copytree(ROOT / "examples/tickets", tmp_path / "example")
        call("sh", example / "demo.sh", cwd=cwd, env=env)
        (project,) = tmp_path.glob("acpq-demo.*")
        branches = call("git", "branch", "--list", "acpq/todo/*", cwd=project).split()
        assert sum("acpq/todo/" in name for name in branches) == len(os.listdir(example / "todo"))

        assert acpq("backlog", "--print-flow") == (ROOT / "acpq/backlog/flow.py").read_text()

        (cwd / "greet.flow.ts").write_text(TYPESCRIPT_FLOW)
        run = json.loads(acpq("submit", "greet.flow.ts", "-a", "demo", "--json"))
        assert (run["status"], bool(run["outputs"]["ask"])) == ("completed", True)

        (cwd / "packaged.py").write_text(FLOW.format(requirement="tiny-words"))
        run = json.loads(acpq("submit", "packaged.py", "-a", "demo", "--json"))
        assert run["outputs"]["look"][0] == "word 1.0"

        check_dashboard(json.loads(acpq("dashboard", "start", "--port", "0", "--json"))["url"])
    finally:
        for line in (["dashboard", "stop"], ["down"]):
            subprocess.run([program, *line], cwd=cwd, env=env, capture_output=True)


def check_dashboard(link):
    files = [path for path in STATIC.rglob("*") if path.suffix in (".js", ".css", ".svg")]
    assert STATIC / "main.js" in files
    for path in files:
        url = urljoin(link, f"/static/{path.relative_to(STATIC)}")
        with build_opener(ProxyHandler({})).open(url, timeout=30) as response:
            assert response.read() == path.read_bytes()
