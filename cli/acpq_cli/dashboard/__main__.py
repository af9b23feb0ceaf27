"""The dashboard in the background. Its arguments are the descriptors of its socket and its lock."""

import os
import socket
import sys
from pathlib import Path

import anyio

from acpq.config.home import Home
from acpq.errors import AcpqError
from acpq_cli.dashboard.control import DashboardFiles, DashboardListener
from acpq_cli.dashboard.server import serve


def main() -> None:
    listener, lock = map(int, sys.argv[1:])
    for descriptor in (listener, lock):
        os.set_inheritable(descriptor, False)
    try:
        home = Home.current()
        claimed = DashboardListener(
            DashboardFiles(home).address(), socket.socket(fileno=listener), lock
        )
        anyio.run(serve, claimed, home, Path.cwd())
    except AcpqError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
