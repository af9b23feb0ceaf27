"""Outside tools at pinned versions, installed on first use into `.tools/`.

`python -m tests.rig.tools NAME...` installs ahead of time, which keeps the downloads out of a
test's time limit. `ACPQ_TEST_TOOLS` names another directory.
"""

import argparse
import contextlib
import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from acpq.cluster.packages import fetch_program, unpacked_package
from acpq.config.agents import AGENTS, npm_packages
from acpq.errors import AcpqError
from acpq.flows.javascript.programs import ESBUILD_VERSION, fetch_esbuild

NODE_MAJOR = 22
NODE = "node@22.22.3"
FAST_AGENT = f"fast-agent-acp=={AGENTS['fast-agent'].version}"
NPM_TOOLS = {
    "schema": ["@agentclientprotocol/sdk@2.12.1"],
    "github-graphql": ["@octokit/graphql-schema@16.0.0"],
    "acpx": ["acpx@0.19.1"],
    **{
        name: npm_packages(AGENTS[name]) for name in ("opencode", "codex", "claude", "gemini", "pi")
    },
}
CONDA_TOOLS = {
    "gitea": "gitea=1.25.5",
    "compose": "docker-compose=5.5.1",
    "temporal": "temporalio-cli=1.7.0",
}
PYTHON_TOOLS = {
    "engines": [
        "temporalio==1.38.0",
        "dbos==3.9.0",
        "langgraph==1.3.6",
        "langgraph-checkpoint-sqlite==3.1.2",
    ],
}
DEBIAN_TOOLS = {"nftables": "nft", "iproute2": "ip", "systemd": "systemd-analyze"}
NAMES = (
    *("node", "esbuild", "chromium", "prometheus", "fast-agent", "bubblewrap", "git-lfs"),
    *(NPM_TOOLS | CONDA_TOOLS | PYTHON_TOOLS | DEBIAN_TOOLS),
)
INSTALL_SECONDS = 900


class ToolMissing(Exception):
    """This machine lacks something that we cannot install. Tests turn it into a skip."""


def tools_directory() -> Path:
    default = Path(__file__).resolve().parents[2] / ".tools"
    return Path(os.environ.get("ACPQ_TEST_TOOLS") or default).resolve()


def install(name: str) -> Path:
    """Make sure that a tool is there, and return the directory of its executables."""
    if name == "node":
        return node().parent
    if name == "chromium":
        return chromium().parent
    if name == "esbuild":
        return esbuild().parent
    if name == "bubblewrap":
        return bubblewrap().parent
    if name == "git-lfs":
        return _packaged(name, name).parent
    if name == "fast-agent":
        return install_once(name, [FAST_AGENT], _install_fast_agent) / "venv/bin"
    if name == "prometheus":
        return install_once(name, [name], _unpack_prometheus)
    if pin := CONDA_TOOLS.get(name):
        return install_once(name, [pin], lambda into: _conda_install(into, pin)) / "env/bin"
    if pins := PYTHON_TOOLS.get(name):
        return install_once(name, pins, lambda into: _pip_install(into, pins)) / "venv/bin"
    if program := DEBIAN_TOOLS.get(name):
        if found := shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin"):
            return Path(found).parent
        return install_once(name, [name], lambda into: _debian_unpack(into, name, program))
    packages = NPM_TOOLS[name]
    # Install scripts and native modules must see the Node that will run them. The schema is data.
    first = [] if name == "schema" else [node().parent]
    home = install_once(name, packages, lambda into: _npm_install(into, packages, first))
    return home / "node_modules/.bin"


@cache
def node() -> Path:
    """A Node new enough for every agent: the one on PATH if it will do."""
    if found := shutil.which("node"):
        version = _run([found, "--version"])
        if int(version.removeprefix("v").split(".")[0]) >= NODE_MAJOR:
            return Path(found)
    home = install_once("node", [NODE], lambda into: _npm_install(into, [NODE], []))
    return home / "node_modules/node/bin/node"


def bubblewrap() -> Path:
    return _packaged("bubblewrap", "bwrap")


def _packaged(package: str, program: str) -> Path:
    """The installed program, or else the distribution's, fetched as acpq fetches it."""
    if found := shutil.which(program):
        return Path(found)
    try:
        return fetch_program(tools_directory() / package, package, program)
    except AcpqError as error:
        raise ToolMissing(f"{package} is needed: {error}") from error


def chromium() -> Path:
    """The one on PATH. It cannot run from another place, so root has it installed system-wide."""
    if not shutil.which("chromium"):
        if os.geteuid() or not shutil.which("apt-get"):
            raise ToolMissing("chromium is needed; install it")
        apt = ["apt-get", "-oDPkg::Lock::Timeout=300", "-y", "--no-install-recommends"]
        env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        _run(["apt-get", "update"], env)
        _run([*apt, "install", "chromium", "fonts-dejavu-core"], env)
    return Path(shutil.which("chromium"))


def acp_schema() -> Path:
    """The official JSON Schema of stable ACP v1."""
    return install("schema").parent / "@agentclientprotocol/sdk/schema/v1/schema.json"


def esbuild() -> Path:
    """Fetched as acpq fetches it."""
    home = install_once("esbuild", [ESBUILD_VERSION], lambda into: fetch_esbuild(into / "esbuild"))
    return home / "esbuild"


def acpx() -> list[str]:
    """The command that runs acpx."""
    return [str(node()), str((install("acpx") / "acpx").resolve())]


def install_once(name: str, pins: list[str], fill: Callable[[Path], None]) -> Path:
    # The pins are in the name, so checkouts that share the directory never replace each other's.
    digest = hashlib.sha256(" ".join(pins).encode()).hexdigest()[:8]
    home = tools_directory() / f"{name}-{digest}"
    finished = home / ".installed"
    if finished.exists():
        return home
    home.parent.mkdir(parents=True, exist_ok=True)
    with home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            shutil.rmtree(home, ignore_errors=True)  # what an interrupted install left
            home.mkdir()
            fill(home)
            finished.write_text("\n".join(pins) + "\n")
    return home


def _npm_install(into: Path, packages: list[str], first_on_path: list[Path]) -> None:
    npm = shutil.which("npm")
    if npm is None:
        raise ToolMissing(f"npm is needed to install {' and '.join(packages)}")
    (into / "package.json").write_text('{"private": true}\n')
    path = os.pathsep.join([*map(str, first_on_path), os.environ["PATH"]])
    options = ["--prefix", str(into), "--save-exact", "--no-audit", "--no-fund"]
    _run([npm, "install", *options, *packages], env=os.environ | {"PATH": path})


def _conda_install(into: Path, pin: str) -> None:
    micromamba = shutil.which("micromamba")
    if micromamba is None:
        raise ToolMissing(f"micromamba is needed to install {pin}")
    _run([micromamba, "create", "--yes", "-p", str(into / "env"), "-c", "conda-forge", pin])


def _debian_unpack(into: Path, package: str, program: str) -> None:
    """Unpack a package and what the system lacks for it, and write a script that runs it."""
    if shutil.which("apt-get") is None:
        raise ToolMissing(f"{program} is needed; install {package}")
    apt, root = into / "apt", into / "root"
    for needed in ("lists/partial", "archives/partial"):
        (apt / needed).mkdir(parents=True)
    private = [f"-oDir::State::lists={apt}/lists", f"-oDir::Cache={apt}", "-oDebug::NoLocking=1"]
    _run(["apt-get", *private, "update"])
    _run(["apt-get", *private, "install", "-y", "-d", "--no-install-recommends", package])
    for archive in apt.glob("archives/*.deb"):
        _run(["dpkg-deb", "-x", str(archive), str(root)])
    shutil.rmtree(apt)
    libraries = ":".join({str(library.parent) for library in root.rglob("*.so*")})
    binary = next(root.glob(f"**/*bin/{program}"))
    run = shlex.join(["env", f"LD_LIBRARY_PATH={libraries}", str(binary)])
    (into / program).write_text(f'#!/bin/sh\nexec {run} "$@"\n')
    (into / program).chmod(0o755)


def _unpack_prometheus(into: Path) -> None:
    """Only the two programs, since the package depends on much that its web pages alone need."""
    if shutil.which("apt-get") is None:
        raise ToolMissing("apt is needed to unpack prometheus")
    # Debian 13 gave promtool a package of its own.
    for program in ("prometheus", "promtool"):
        if not (into / program).exists():
            with unpacked_package(program) as root:
                shutil.copytree(root / "usr/bin", into, dirs_exist_ok=True)


def _install_fast_agent(into: Path) -> None:
    _pip_install(into, [FAST_AGENT], _python_3_12(into))


def _pip_install(into: Path, pins: list[str], python: str = sys.executable) -> None:
    _run([python, "-m", "venv", str(into / "venv")])
    _run([str(into / "venv/bin/python"), "-m", "pip", "install", "--quiet", *pins])


def _python_3_12(scratch: Path) -> str:
    if sys.version_info >= (3, 12):
        return sys.executable
    for version in ("3.12", "3.13"):
        # A pyenv shim is on PATH even when its version is not selected, and then fails.
        with contextlib.suppress(OSError, RuntimeError):
            locate = [f"python{version}", "-c", "import sys; print(sys.executable)"]
            return _run(locate, env=os.environ | {"PYENV_VERSION": version}).strip()
    micromamba = shutil.which("micromamba")
    if micromamba is None:
        raise ToolMissing("fast-agent needs Python 3.12 or newer, or micromamba to install it")
    prefix = scratch / "python"
    _run([micromamba, "create", "--yes", "-p", str(prefix), "-c", "conda-forge", "python=3.12"])
    return str(prefix / "bin/python")


def _run(argv: list[str], env: dict[str, str] | None = None) -> str:
    done = subprocess.run(
        argv,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=INSTALL_SECONDS,
    )
    if done.returncode:
        output = (done.stdout + done.stderr)[-3000:]
        raise RuntimeError(f"{' '.join(argv)} exited with {done.returncode}:\n{output}")
    return done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.rig.tools", description=__doc__)
    parser.add_argument("names", nargs="+", choices=NAMES)
    try:
        for name in parser.parse_args().names:
            print(f"{name}: {install(name)}", flush=True)
    except ToolMissing as missing:
        sys.exit(str(missing))


if __name__ == "__main__":
    main()
