"""Starting, finding and stopping the dashboard. Each home has at most one."""

import errno
import fcntl
import json
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from acpq.cluster.local import POLL_SECONDS, LockFile, try_lock, write_pid, write_state
from acpq.config.home import Home, write_private
from acpq.errors import AcpqError, UsageError

PORT = 4800
HOST = "127.0.0.1"
WILDCARDS = ("0.0.0.0", "::")
SERVING = "serving"

_START_SECONDS = 900.0  # The local cluster may have to download its broker first.
_STOP_SECONDS = 10.0


class DashboardAddress(NamedTuple):
    host: str
    port: int
    token: str

    @property
    def url(self) -> str:
        """The token is in the fragment, which browsers never send, so it reaches no log."""
        host = "localhost" if self.host in WILDCARDS else self.host
        return f"http://{f'[{host}]' if ':' in host else host}:{self.port}/#token={self.token}"

    def __repr__(self) -> str:
        return f"DashboardAddress(host={self.host!r}, port={self.port}, token=...)"


class DashboardListener(NamedTuple):
    """The address, the listening socket and the lock that a running dashboard holds."""

    address: DashboardAddress
    listener: socket.socket
    lock: int


class DashboardFiles:
    def __init__(self, home: Home) -> None:
        directory = home.directory("dashboard")
        self.record = directory / "address.json"
        self.log = directory / "dashboard.log"
        self.server = LockFile(directory / "server.lock")
        self.change = LockFile(directory / "change.lock")  # held while starting or stopping

    def address(self) -> DashboardAddress:
        try:
            return DashboardAddress(**json.loads(self.record.read_bytes()))
        except (OSError, ValueError, TypeError):
            raise AcpqError(
                f"{self.record} is missing or damaged; run `acpq dashboard stop`, and start anew"
            ) from None


def status(home: Home) -> DashboardAddress | None:
    """Where the dashboard is, if one runs."""
    files = DashboardFiles(home)
    with files.change.held():
        return files.address() if files.server.owner() else None


def start(
    home: Home, cwd: Path, host: str | None = None, port: int | None = None
) -> tuple[DashboardAddress, bool]:
    """Start a dashboard in the background and wait until it serves. False if one already ran."""
    files = DashboardFiles(home)
    with claim_listener(home, host, port) as claimed:
        if isinstance(claimed, DashboardAddress):
            return claimed, False
        passed = (claimed.listener.fileno(), claimed.lock)
        with files.log.open("wb") as log:
            server = subprocess.Popen(
                [sys.executable, "-P", "-m", "acpq_cli.dashboard", *map(str, passed)],
                cwd=cwd,
                env={**os.environ, "ACPQ_HOME": str(home.path)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=passed,
                start_new_session=True,
            )
        write_pid(claimed.lock, server.pid)
    deadline = time.monotonic() + _START_SECONDS
    while files.server.state() != SERVING:
        if server.poll() is not None or time.monotonic() > deadline:
            server.kill()
            said = files.log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise AcpqError(said or f"the dashboard did not come up; see {files.log}")
        time.sleep(POLL_SECONDS)
    # A caller that lives long would otherwise keep a zombie.
    threading.Thread(target=server.wait, daemon=True).start()
    return claimed.address, True


def stop(home: Home) -> bool:
    """False if none was running."""
    files = DashboardFiles(home)
    with files.change.held():
        was_running = files.server.owner() is not None
        files.server.end_owner(_STOP_SECONDS)
        files.record.unlink(missing_ok=True)
    return was_running


@contextmanager
def claim_listener(
    home: Home, host: str | None, port: int | None
) -> Iterator[DashboardListener | DashboardAddress]:
    """Take the lock and bind the port, or else yield the running dashboard's address."""
    files = DashboardFiles(home)
    with files.server.opened() as lock:
        with files.change.held():
            if files.server.owner():
                claimed: DashboardListener | DashboardAddress = _agreeing(
                    files.address(), host, port
                )
            else:
                # A status check holds the lock for a moment.
                while not try_lock(lock, fcntl.LOCK_EX):
                    time.sleep(POLL_SECONDS)
                write_pid(lock, os.getpid())
                write_state(lock, "starting")
                listener = _listen(host or HOST, PORT if port is None else port)
                token = secrets.token_urlsafe(32)
                claimed = DashboardListener(
                    DashboardAddress(host or HOST, listener.getsockname()[1], token), listener, lock
                )
                write_private(files.record, json.dumps(claimed.address._asdict()).encode())
        try:
            yield claimed
        finally:
            if isinstance(claimed, DashboardListener):
                claimed.listener.close()


def _agreeing(running: DashboardAddress, host: str | None, port: int | None) -> DashboardAddress:
    if host not in (None, running.host) or port not in (None, 0, running.port):
        raise UsageError(
            f"the dashboard already runs on {running.host}, port {running.port}; "
            "stop it first with `acpq dashboard stop`"
        )
    return running


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise UsageError(f"{port} is not a port; give 1 to 65535, or 0 for any free one")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError, ValueError) as error:
        code = error.errno if isinstance(error, OSError) else None
        if code in (errno.EADDRINUSE, errno.EACCES):
            why = "in use" if code == errno.EADDRINUSE else "reserved"
            raise AcpqError(f"port {port} is {why}; choose another with --port") from None
        raise UsageError(f"{host!r} is not an address of this machine; check --host") from None
