"""Runs a command, or one test, in a fresh network namespace where only loopback is up.

A real agent in there can reach nothing but what the test starts. Loopback is the namespace's own,
so the broker and the model must start inside too, and downloads must come first.
From a shell: `python -m tests.rig.namespace COMMAND...`.
"""

import os
import signal
import subprocess
import sys
from functools import cache
from xml.etree import ElementTree

import pytest

from tests.rig import tools

INSIDE = "ACPQ_TEST_IN_NAMESPACE"
TEARDOWN_SECONDS = 20
SIOCSIFFLAGS = 0x8914
IFF_UP = 1
# Done by ioctl because `ip` is missing from many container images.
_RAISE_LOOPBACK = f"""
import fcntl, os, socket, struct, sys
with socket.socket() as handle:
    fcntl.ioctl(handle, {SIOCSIFFLAGS}, struct.pack("16sH22x", b"lo", {IFF_UP}))
os.execvpe(sys.argv[1], sys.argv[1:], os.environ | {{"{INSIDE}": "1"}})
"""


def isolated(argv):
    """The command that runs `argv` in a new namespace. Raises ToolMissing if none can be made."""
    return [*_launcher(), *map(str, argv)]


def rerun_isolated(request, *tool_names):
    """Install the tools, then run the calling test again inside a namespace.

    Start a test with `if rerun_isolated(request, "codex"): return`. Outside, this fails or skips
    as the inner run does, and else returns True. Inside, it returns False and the test goes on.
    The test's fixtures are set up in both runs.
    """
    if os.environ.get(INSIDE):
        return False
    scratch = request.getfixturevalue("tmp_path_factory").mktemp("isolated")
    report = scratch / "report.xml"
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={scratch}/t", f"--junitxml={report}"]
    try:
        command = isolated([sys.executable, "-m", "pytest", *options, request.node.nodeid])
        for name in tool_names:
            tools.install(name)
    except tools.ToolMissing as missing:
        pytest.skip(str(missing))
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # Compiling Hypothesis again takes seconds.
    output = scratch / "output.txt"  # A pipe would stay open while any descendant lived.
    status = _run_to_end(command, request.config.rootpath, env, output)
    if status:
        pytest.fail(f"In the namespace:\n{output.read_text(errors='replace')}", pytrace=False)
    if (skipped := ElementTree.parse(report).find(".//skipped")) is not None:
        pytest.skip(skipped.get("message"))
    return True


def _run_to_end(command, cwd, env, output):
    with output.open("wb") as file:
        inner = subprocess.Popen(command, cwd=cwd, env=env, stdout=file, stderr=file)
    try:
        return inner.wait()
    finally:
        # After a timeout out here, an interrupt lets the inner run's fixtures end their processes.
        inner.send_signal(signal.SIGINT)
        try:
            inner.wait(TEARDOWN_SECONDS)
        finally:
            inner.kill()


@cache
def _launcher():
    as_user = [] if os.geteuid() == 0 else ["--map-root-user"]
    launcher = ["unshare", "--net", *as_user, sys.executable, "-c", _RAISE_LOOPBACK]
    try:
        subprocess.run([*launcher, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise tools.ToolMissing("`unshare --net` cannot make a network namespace here") from error
    return launcher


if __name__ == "__main__":
    try:
        os.execvp("unshare", isolated(sys.argv[1:] or ["sh"]))
    except tools.ToolMissing as missing:
        sys.exit(str(missing))
