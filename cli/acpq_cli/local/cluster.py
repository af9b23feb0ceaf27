"""What a client runs when it finds no local cluster: `acpq up` with no flags, in fewer steps.

This process loads no parser, and forks the supervisor, which saves a start of Python.
"""

import os
import sys
from typing import NoReturn

from acpq.config.home import Home
from acpq.config.timing import Timing
from acpq_cli.local import start, supervisor
from acpq_cli.local.supervisor import SupervisorSettings


def _fork_supervisor(home: Home, settings: SupervisorSettings) -> str:
    reader, writer = os.pipe()
    if not (child := os.fork()):
        _become_supervisor(home, settings, stderr=writer)
    os.close(writer)
    with open(reader, errors="replace") as pipe:
        said = pipe.read()
    os.waitpid(child, 0)
    return said


def _become_supervisor(home: Home, settings: SupervisorSettings, stderr: int) -> NoReturn:
    """Never returns, because the callers would release and close locks that are not this copy's."""
    try:
        os.setsid()
        os.chdir("/")
        os.dup2(stderr, 2)
        # The lock on changes is among these, and `acpq down` would wait for it forever.
        for descriptor in map(int, os.listdir("/dev/fd")):
            if descriptor > 2 and descriptor != settings.lock:
                os.closerange(descriptor, descriptor + 1)
        supervisor.supervise(home, settings)
    except BaseException as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(0)


def main() -> None:
    try:
        Timing.from_environment()
        start.up(Home.current(), [], run_supervisor=_fork_supervisor)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as raised:
        from acpq_cli.main import explained

        print(error := explained(raised), file=sys.stderr)
        sys.exit(error.exit_code)
    os._exit(0)  # The client is waiting, and tearing down the interpreter takes time.


if __name__ == "__main__":
    main()
