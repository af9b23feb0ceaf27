"""Keeps the broker and the node running, and stops them after a long time without use.

The supervisor uses the standard library only, to stay small. `start.up` passes it a locked
descriptor and its settings. Its stderr closes once the broker listens, or else carries the
reason for the failure.
"""

import fcntl
import json
import os
import select
import signal
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from acpq.cluster.local import (
    BROKER_GRACE_SECONDS,
    FORMAT,
    NODE_GRACE_SECONDS,
    LocalClusterFiles,
    SupervisorRecord,
    python_version,
    try_lock,
    write_pid,
    write_state,
)
from acpq.config.home import Home, write_private
from acpq.errors import AcpqError, StoreFullError
from acpq.version import __version__
from acpq_cli.local import binary, broker, log, reaper, supervisor_pipe
from acpq_cli.local.probe import BrokerProbe
from acpq_cli.local.supervised_process import SupervisedProcess

_FIRST_LISTEN_SECONDS = 110.0
_LONGEST_SLEEP_SECONDS = 5.0
_FULL_DISK_SECONDS = 0.5
_CRASHES_TO_REPORT = 3
_CAUSE_CHARACTERS = 400


class SupervisorSettings(NamedTuple):
    lock: int
    broker_binary: str
    broker_version: str
    node_argv: list[str]
    idle_seconds: float


class Supervisor:
    def __init__(self, home: Home, settings: SupervisorSettings) -> None:
        self._home = home
        self._settings = settings
        self._files = files = LocalClusterFiles(home)
        self._record = files.read_record()
        self._broker = SupervisedProcess("broker", files.broker, files.log)
        self._probe: BrokerProbe | None = None
        self._node = SupervisedProcess("node", files.node, files.log)
        # Nothing is ever written: the pipe closes when this process ends.
        self._pipe, self._pipe_writer = os.pipe()
        self._signals = _watch_signals()
        self._until_stopped = ExitStack()
        self._has_listened = False
        self._is_stopping = False
        self._started_at = self._used_at = time.monotonic()
        self._last_use: tuple[int, int] | None = None

    def run(self) -> None:
        outputs = [self._broker.output, self._node.output]
        reaper_process = reaper.start(self._home, self._pipe, outputs)
        try:
            while not self._is_stopping:
                self._check_processes()
        finally:
            self._stop_processes()
            reaper_process.kill()
            reaper_process.wait()

    def _check_processes(self) -> None:
        if self._has_lost_home():
            self._is_stopping = True
            return
        if self._broker.has_just_ended():
            self._set_state("starting")
            self._end_probe()
            # At first start, the only failure worth a retry is losing a race for the port.
            if not self._has_listened and "address already in use" not in self._broker.last_line:
                cause = self._broker.last_line.rpartition("[FTL] ")[2] or "it gave no reason"
                raise AcpqError(f"nats-server did not start ({cause}); see {self._files.log}")
        if self._node.has_just_ended() and self._node.crashes >= _CRASHES_TO_REPORT:
            cause = self._node.last_line.strip(" |")[:_CAUSE_CHARACTERS] or "it gave no reason"
            with suppress(AcpqError, OSError):
                write_private(self._files.node_failure, cause.encode())
        if not self._has_listened and time.monotonic() - self._started_at > _FIRST_LISTEN_SECONDS:
            raise AcpqError(f"nats-server did not start in time; see {self._files.log}")
        if self._probe and self._probe.is_hung():
            self._broker.note("does not answer, and is restarted")
            self._broker.send(signal.SIGKILL)
            self._end_probe()
        self._start_due_processes()
        if self._has_listened and self._claim_if_unused():
            self._begin_stopping("it was not used")
            return
        due = [child.start_at for child in (self._broker, self._node) if not child.process]
        if self._probe:
            due.append(self._probe.check_at)
        pauses = [moment - time.monotonic() for moment in due]
        self._wait(min(_LONGEST_SLEEP_SECONDS, max(self._settings.idle_seconds / 4, 0.05), *pauses))

    def _end_probe(self) -> None:
        if self._probe:
            self._probe.close()
        self._probe = None

    def _start_due_processes(self) -> None:
        for child, start in ((self._broker, self._start_broker), (self._node, self._start_node)):
            if not child.is_due:
                continue
            try:
                with child.lock.opened() as lock:
                    if try_lock(lock, fcntl.LOCK_EX):
                        start(lock)
                    else:
                        # A status check holds the lock for a moment.
                        child.start_at = time.monotonic() + 0.01
            except (AcpqError, OSError) as error:
                if not self._has_listened:
                    raise
                if isinstance(error, StoreFullError):
                    child.start_at = time.monotonic() + _FULL_DISK_SECONDS
                else:
                    child.note(f"cannot be started: {error}")
                    child.back_off(has_lasted=False)

    def _start_broker(self, lock: int) -> None:
        self._files.check_room()
        version = self._checked_version()
        previous = self._record
        if previous and broker.is_port_free(previous.port):
            port, token = previous.port, previous.token
        else:
            # Use a new token too: clients may have sent the old one to the port's new owner.
            port, token = broker.free_port(), broker.new_token()
        record = SupervisorRecord(
            port=port,
            token=token,
            version=__version__,
            python_version=python_version(),
            python_prefix=sys.prefix,
            broker_binary=self._settings.broker_binary,
            broker_version=version,
            syncs=broker.should_sync(),
        )
        if record != previous:
            stored = {"format": FORMAT, **record._asdict()}
            write_private(self._files.record, json.dumps(stored).encode())
            self._record = record
            if self._has_listened:
                self._node.note("is restarted, as another program took the broker's port")
                self._node.send(signal.SIGTERM)
        argv = broker.configure(
            Path(record.broker_binary),
            self._files.directory,
            port=port,
            token=token,
            sync=record.syncs,
            max_file_store=broker.NO_LIMIT,
        )
        self._broker.start(argv, os.environ, lock)
        self._probe = BrokerProbe(port, token)

    def _checked_version(self) -> str:
        path, version = Path(self._settings.broker_binary), self._settings.broker_version
        if self._has_listened:
            # A package manager may have replaced the program since the last start.
            version = binary.broker_version(path)
        if problem := binary.why_too_old(version, binary.least_version(self._files)):
            raise AcpqError(f"{path} {problem}; run `acpq down`, and acpq finds a newer one")
        binary.mark_store(self._files, version)
        return version

    def _start_node(self, lock: int) -> None:
        environment = {**os.environ, supervisor_pipe.VARIABLE: f"{self._pipe},{lock}"}
        self._node.start(self._settings.node_argv, environment, lock, self._pipe)
        # A node that is told to crash must be able to recover.
        os.environ.pop("ACPQ_CRASH_AT", None)

    def _wait(self, seconds: float) -> None:
        """Sleep until a signal or some output arrives, and deal with that."""
        watched = [self._signals, self._broker.output, self._node.output]
        ready = select.select(watched, [], [], max(seconds, 0))[0]
        if self._signals in ready and set(os.read(self._signals, 256)) - {signal.SIGCHLD}:
            self._begin_stopping("it was asked to")
        if self._node.output in ready:
            self._node.read_output()
        if self._broker.output in ready:
            lines = self._broker.read_output()
            if any(sign in line for line in lines for sign in broker.NO_ROOM_LINES):
                self._broker.note("is stopped until its disk has room")
                self._broker.send(signal.SIGKILL)
            if not self._is_stopping and any(broker.LISTENING_LINE in line for line in lines):
                self._set_state("listening")
                self._has_listened = True
                _close_stdio()
                if self._probe:
                    self._probe.start_asking()

    def _claim_if_unused(self) -> bool:
        """If the cluster has been unused for long enough, keep clients out until it has stopped."""
        files = self._files
        with ExitStack() as stack:
            clients = stack.enter_context(files.clients.opened())
            is_quiet = try_lock(clients, fcntl.LOCK_EX) and files.node.state() == "idle"
            # These times change with every visit and every report, however brief.
            use = (os.fstat(clients).st_mtime_ns, files.node.path.stat().st_mtime_ns)
            if not is_quiet or use != self._last_use:
                self._last_use = use if is_quiet else None
                self._used_at = time.monotonic()
            if time.monotonic() - self._used_at < self._settings.idle_seconds or not is_quiet:
                return False
            self._until_stopped.enter_context(stack.pop_all())
            return True

    def _has_lost_home(self) -> bool:
        """Once the home is deleted no command can find this cluster, so it must end by itself."""
        try:
            return not os.path.samestat(
                os.fstat(self._settings.lock), self._files.supervisor.path.stat()
            )
        except OSError:
            return True

    def _begin_stopping(self, reason: str) -> None:
        if not self._is_stopping:
            log.append(self._files.log, "supervisor", [f"the cluster stops, as {reason}"])
        self._is_stopping = True

    def _stop_processes(self) -> None:
        self._is_stopping = True
        if self._has_listened:
            self._set_state("stopping")
        # A node that never reached a broker has no work to wind down.
        node_grace = NODE_GRACE_SECONDS if self._has_listened else 0
        for child, grace in ((self._node, node_grace), (self._broker, BROKER_GRACE_SECONDS)):
            child.send(signal.SIGTERM)
            deadline = time.monotonic() + grace
            while child.process and not child.has_just_ended():
                remaining = deadline - time.monotonic()
                if remaining <= 0:
                    child.send(signal.SIGKILL)
                self._wait(remaining if remaining > 0 else 1)

    def _set_state(self, state: str) -> None:
        with suppress(OSError):
            write_state(self._settings.lock, state)


def _watch_signals() -> int:
    """A descriptor from which the numbers of arriving signals can be read."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    return reader


def _close_stdio() -> None:
    with open(os.devnull, "r+b") as nothing:
        for descriptor in (0, 1, 2):
            os.dup2(nothing.fileno(), descriptor)


def supervise(home: Home, settings: SupervisorSettings) -> None:
    # Forking leaves the starter with no child to reap, and this process with no terminal.
    if os.fork():
        os._exit(0)
    os.setsid()
    log_path = LocalClusterFiles(home).log
    try:
        write_pid(settings.lock, os.getpid())
        Supervisor(home, settings).run()
    except AcpqError as error:
        log.append(log_path, "supervisor", [str(error)])
        sys.exit(str(error))
    except Exception as error:
        import traceback

        log.append(log_path, "supervisor", traceback.format_exc().splitlines())
        sys.exit(f"the local cluster did not start ({error}); see {log_path}")


if __name__ == "__main__":
    supervise(Home(Path(sys.argv[1])), SupervisorSettings(*json.load(sys.stdin)))
