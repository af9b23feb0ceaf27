"""The local cluster as a client sees it: attaching, reading its status, and stopping it.

Each of its processes locks a file while it lives. The kernel drops the lock however the process
ends, so the pid in a file is trusted only while the file is locked.
"""

import fcntl
import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from acpq.config.home import Home, cannot_write
from acpq.errors import AcpqError, NewerFormatError, StoreFullError, UsageError
from acpq.util.broker_versions import OLDEST_BROKER, is_older, release_numbers
from acpq.version import __version__

FORMAT = 1
# -P keeps files in the current directory from standing in for our modules.
UP_ARGV = (sys.executable, "-P", "-m", "acpq_cli.local.cluster")
# Lines with this prefix on the stderr of that process are shown at once. The last line without
# the prefix is taken as the error.
NOTICE_PREFIX = "note: "
POLL_SECONDS = 0.01
NODE_GRACE_SECONDS = 20.0
BROKER_GRACE_SECONDS = 10.0

_STOP_SECONDS = NODE_GRACE_SECONDS + BROKER_GRACE_SECONDS + 5
_KILL_SECONDS = 10.0
_START_SECONDS = 30.0
_LISTEN_SECONDS = 120.0
# The lock's holder may be downloading the broker.
_LOCK_SECONDS = 900.0
# Fixed-width fields are overwritten in place, which needs no rename and no free disk space.
_FIELD_BYTES = 16
_LEAST_ROOM_BYTES = 4 << 20


class Endpoint(NamedTuple):
    url: str
    token: str

    def __repr__(self) -> str:
        return f"Endpoint(url={self.url!r}, token=...)"


class SupervisorRecord(NamedTuple):
    """What the cluster was last started with."""

    port: int
    token: str
    version: str
    python_version: str
    python_prefix: str
    broker_binary: str
    broker_version: str
    syncs: bool

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(f"nats://127.0.0.1:{self.port}", self.token)


class LocalClusterStatus(NamedTuple):
    """`pids` has the live processes. The fields after `log` are set only while the cluster runs."""

    running: bool
    pids: dict[str, int]
    log: Path
    url: str | None = None
    version: str | None = None
    activity: str | None = None
    broker_binary: str | None = None
    broker_version: str | None = None
    syncs: bool | None = None


class LockFile:
    """A file to lock, which can also hold its owner's pid and a word about its state."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def opened(self) -> Iterator[int]:
        try:
            descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise cannot_write(self.path, error) from error
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    @contextmanager
    def held(self, mode: int = fcntl.LOCK_EX) -> Iterator[int]:
        """The locked descriptor. A child that inherits it keeps the lock after the block ends."""
        deadline = time.monotonic() + _LOCK_SECONDS
        with self.opened() as descriptor:
            while not try_lock(descriptor, mode):
                if time.monotonic() > deadline:
                    raise AcpqError(f"another process keeps {self.path} locked; end it and retry")
                time.sleep(POLL_SECONDS)
            yield descriptor

    def owner(self) -> tuple[int, str] | None:
        """The live owner's pid (0 until it has written one) and state, or None."""
        with self.opened() as descriptor:
            if try_lock(descriptor, fcntl.LOCK_SH):
                return None
            fields = os.pread(descriptor, 2 * _FIELD_BYTES, 0).decode(errors="replace")
        pid = fields[:_FIELD_BYTES].strip()
        return int(pid) if pid.isdecimal() else 0, fields[_FIELD_BYTES:].strip()

    def state(self) -> str | None:
        owner = self.owner()
        return owner[1] if owner else None

    def end_owner(self, grace: float) -> None:
        """Ask the owner to end, kill it after the grace, and wait until it is gone."""
        for request, seconds in ((signal.SIGTERM, grace), (signal.SIGKILL, _KILL_SECONDS)):
            deadline = time.monotonic() + seconds
            is_sent = False
            while time.monotonic() < deadline:
                if (owner := self.owner()) is None:
                    return
                if (pid := owner[0]) and not is_sent:
                    with suppress(ProcessLookupError, PermissionError):
                        os.kill(pid, request)
                        os.kill(pid, signal.SIGCONT)
                    is_sent = True
                time.sleep(POLL_SECONDS)
        raise AcpqError(f"the process that has {self.path} locked does not end; end it and retry")


def try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise AcpqError(
            f"cannot lock a file in ACPQ_HOME: {error.strerror}; put it on a local disk"
        ) from error
    return True


def write_pid(descriptor: int, pid: int) -> None:
    os.pwrite(descriptor, str(pid).encode().ljust(_FIELD_BYTES), 0)


def write_state(descriptor: int, state: str) -> None:
    os.pwrite(descriptor, state.encode().ljust(_FIELD_BYTES), _FIELD_BYTES)


class LocalClusterFiles:
    """Everything that the local cluster keeps under the home."""

    def __init__(self, home: Home) -> None:
        self.directory = directory = home.directory("local")
        self.record = directory / "cluster.json"
        self.store = directory / "store"
        self.worker_args = directory / "worker-args.json"
        self.log = directory / "cluster.log"
        # The last error of a node that keeps crashing. A node that starts well removes the file.
        self.node_failure = directory / "node-failure"
        # Its state is "starting", "listening" or "stopping".
        self.supervisor = LockFile(directory / "supervisor.lock")
        self.broker = LockFile(directory / "store.lock")
        # Its state is "busy", "scheduled" or "idle".
        self.node = LockFile(directory / "node.lock")
        # Shared by clients, and taken exclusively to stop a cluster that nobody uses.
        self.clients = LockFile(directory / "clients.lock")
        # Held while starting or stopping.
        self.change = LockFile(directory / "change.lock")
        # When several clients find no cluster, the client that holds this lock starts it.
        self.launch = LockFile(directory / "launch.lock")

    def read_record(self) -> SupervisorRecord | None:
        try:
            stored = json.loads(self.record.read_bytes())
            if stored["format"] > FORMAT:
                raise NewerFormatError(f"{self.record} was written by a newer acpq; upgrade acpq")
            return SupervisorRecord(*(stored[field] for field in SupervisorRecord._fields))
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def has_just_started(self) -> bool:
        """On a loaded machine the coordinator comes up many seconds after the broker."""
        try:
            return 0 <= time.time() - self.record.stat().st_mtime < _START_SECONDS
        except OSError:
            return False

    def check_room(self) -> None:
        """Raise if the disk is full, because the broker is then not started."""
        with suppress(OSError):
            disk = os.statvfs(self.directory)
            if disk.f_blocks and disk.f_bavail * disk.f_frsize < _LEAST_ROOM_BYTES:
                raise StoreFullError(
                    f"the disk of {self.directory} is full; "
                    "free some space, and accepted work goes on"
                )

    def node_trouble(self) -> str | None:
        """An error message if the coordinator and the worker crash at every start."""
        try:
            cause = self.node_failure.read_text(encoding="utf-8", errors="replace")
        except OSError:
            return None
        return (
            f"the local coordinator and worker crash at every start ({cause}); "
            "see `acpq logs`, mend that, then run `acpq down`"
        )

    def wait_until_listening(self) -> SupervisorRecord | None:
        """The record, once the broker listens. None if no supervisor runs, or it ends first."""
        deadline = time.monotonic() + _LISTEN_SECONDS
        while (state := self.supervisor.state()) is not None:
            if state == "listening" and self.broker.owner():
                if record := self.read_record():
                    return record
                raise AcpqError(f"{self.record} is missing or damaged; run `acpq down` and retry")
            self.check_room()
            if time.monotonic() > deadline:
                raise AcpqError(f"the local broker does not come up; see {self.log}")
            time.sleep(POLL_SECONDS)
        return None

    def stop_processes(self) -> None:
        """Stop the supervisor, the node and the broker. The caller holds the `change` lock."""
        self.supervisor.end_owner(_STOP_SECONDS)
        self.node.end_owner(NODE_GRACE_SECONDS)
        self.broker.end_owner(BROKER_GRACE_SECONDS)
        self.node_failure.unlink(missing_ok=True)


@contextmanager
def attach(home: Home) -> Iterator[Endpoint]:
    """Use the local cluster, starting it if need be. Meanwhile it is not stopped or upgraded."""
    files = LocalClusterFiles(home)
    if _is_outdated(files.read_record()):
        _upgrade_if_unused(home, files)
    with files.clients.held(fcntl.LOCK_SH) as lock:
        record = files.wait_until_listening() or _launch(home, files)
        try:
            yield record.endpoint
        finally:
            # The supervisor polls the lock. The file's time tells it of clients that came and went.
            with suppress(OSError):
                os.utime(lock)


def status(home: Home) -> LocalClusterStatus:
    files = LocalClusterFiles(home)
    parts = {"supervisor": files.supervisor, "broker": files.broker, "node": files.node}
    pids = {name: owner[0] for name, lock in parts.items() if (owner := lock.owner()) and owner[0]}
    if "supervisor" not in pids or (record := files.read_record()) is None:
        return LocalClusterStatus(running="supervisor" in pids, pids=pids, log=files.log)
    return LocalClusterStatus(
        running=True,
        pids=pids,
        log=files.log,
        url=record.endpoint.url,
        version=record.version,
        activity=files.node.state(),
        broker_binary=record.broker_binary,
        broker_version=record.broker_version,
        syncs=record.syncs,
    )


def stop(home: Home) -> bool:
    """Stop the cluster and forget the worker's flags. False if no part of it was running."""
    files = LocalClusterFiles(home)
    with files.change.held():
        was_running = any(lock.owner() for lock in (files.supervisor, files.node, files.broker))
        files.stop_processes()
        files.worker_args.unlink(missing_ok=True)
    return was_running


def python_version() -> str:
    return ".".join(map(str, sys.version_info[:3]))


def _is_outdated(record: SupervisorRecord | None) -> bool:
    if record is None:
        return False
    if is_older(record.broker_version, OLDEST_BROKER):
        return True
    # Compare prefixes, since one Python installation has several executable names.
    ours = (__version__, python_version(), sys.prefix)
    theirs = (record.version, record.python_version, record.python_prefix)
    if ours == theirs:
        return False
    return [*map(release_numbers, ours[:2])] >= [*map(release_numbers, theirs[:2])]


def _upgrade_if_unused(home: Home, files: LocalClusterFiles) -> None:
    with files.clients.opened() as lock:
        if not try_lock(lock, fcntl.LOCK_EX):
            return
        with files.change.held():
            if not files.supervisor.owner() or files.node.state() == "busy":
                return
            if not _is_outdated(files.read_record()):
                return
            files.stop_processes()
        _launch(home, files)


def _launch(home: Home, files: LocalClusterFiles) -> SupervisorRecord:
    with files.launch.held():
        if record := files.wait_until_listening():
            return record
        _run_up(home)
        if record := files.wait_until_listening():
            return record
    raise AcpqError(f"the local cluster stopped as soon as it had started; see {files.log}")


def _run_up(home: Home) -> None:
    import subprocess  # Slow to import, and not needed once the cluster runs.

    complaint = ""
    with subprocess.Popen(
        UP_ARGV,
        env={**os.environ, "ACPQ_HOME": str(home.path)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
    ) as up:
        for line in up.stderr or ():
            if line.startswith(NOTICE_PREFIX):
                print(line, end="", file=sys.stderr, flush=True)
            else:
                complaint = line.strip() or complaint
    if up.returncode:
        kind = UsageError if up.returncode == UsageError.exit_code else AcpqError
        unexplained = f"the local cluster's start ended with status {up.returncode}; try `acpq up`"
        raise kind(complaint or unexplained)
