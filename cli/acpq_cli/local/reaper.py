"""Ends the node and the broker, in that order, after their supervisor was killed."""

import subprocess
import sys
from pathlib import Path

from acpq.cluster.local import LocalClusterFiles
from acpq.config.home import Home


def start(home: Home, supervisor_gone: int, outputs: list[int]) -> subprocess.Popen[bytes]:
    """Start a shell that waits for the supervisor's pipe to close, and then runs this module.

    The shell keeps the broker's and the node's output pipes open, so that they can still log while
    they shut down.
    """
    reap = [sys.executable, "-P", "-m", "acpq_cli.local.reaper", str(home.path)]
    return subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _; exec "$@"', "acpq-reaper", *reap],
        stdin=supervisor_gone,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=outputs,
    )


def _reap(home_path: Path) -> None:
    if not home_path.exists():
        return
    files = LocalClusterFiles(Home(home_path))
    with files.change.held():
        # A new supervisor has already stopped the old processes and started its own.
        if not files.supervisor.owner():
            files.stop_processes()


if __name__ == "__main__":
    _reap(Path(sys.argv[1]))
