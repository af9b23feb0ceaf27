"""Ends the node and the broker, in that order, after their supervisor was killed."""

import subprocess
import sys
from pathlib import Path

from acpq.cluster.local import LocalClusterFiles
from acpq.config.home import Home


def post(home: Home, supervisor_gone: int, outputs: list[int]) -> subprocess.Popen[bytes]:
    """Start a process that sweeps once the pipe closes. Until then it is only a small shell.

    It keeps the parts' output pipes open, so that logging does not break their orderly end.
    """
    sweep = [sys.executable, "-P", "-m", "acpq_cli.local.reaper", str(home.path)]
    return subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _; exec "$@"', "acpq-sweeper", *sweep],
        stdin=supervisor_gone,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=outputs,
    )


def _sweep(home_path: Path) -> None:
    if not home_path.exists():
        return
    files = LocalClusterFiles(Home(home_path))
    with files.change.held():
        # A new supervisor has swept already, and the parts are now its own.
        if not files.supervisor.owner():
            files.end_parts()


if __name__ == "__main__":
    _sweep(Path(sys.argv[1]))
