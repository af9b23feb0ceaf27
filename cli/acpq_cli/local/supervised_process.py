"""One supervised process, across its restarts."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path

from acpq.cluster.local import LockFile, write_pid, write_state
from acpq_cli.local import log

_STEADY_SECONDS = 5.0
_START_SECONDS = 30.0
_FIRST_DELAY_SECONDS = 0.1
_LONGEST_DELAY_SECONDS = 10.0
_READ_BYTES = 65536


class SupervisedProcess:
    def __init__(self, name: str, lock: LockFile, log_path: Path) -> None:
        self.name = name
        self.lock = lock
        self.process: subprocess.Popen[bytes] | None = None
        self.start_at = 0.0
        self.last_line = ""
        self.crashes = 0  # in a row, each soon after its start
        self.output, self._output_writer = os.pipe()
        os.set_blocking(self.output, False)
        self._log_path = log_path
        self._unfinished_line = b""
        self._started_at = 0.0
        self._delay = 0.0

    @property
    def is_due(self) -> bool:
        return self.process is None and time.monotonic() >= self.start_at

    def start(
        self, argv: list[str], environment: Mapping[str, str], lock: int, *inherited: int
    ) -> None:
        """Start the process, which inherits the locked descriptor and is busy until it reports."""
        self.last_line = ""
        self._started_at = time.monotonic()
        write_pid(lock, 0)
        write_state(lock, "busy")
        self.process = subprocess.Popen(
            argv,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=self._output_writer,
            stderr=self._output_writer,
            pass_fds=(lock, *inherited),
            # The child writes its own pid, so that it can be found even if the supervisor is killed
            # now.
            preexec_fn=lambda: write_pid(lock, os.getpid()),
        )
        self.note(f"started as process {self.process.pid}")

    def has_just_ended(self) -> bool:
        if self.process is None or (code := self.process.poll()) is None:
            return False
        self.process = None
        self.read_output(is_final=True)
        self.note(f"was killed by signal {-code}" if code < 0 else f"ended with status {code}")
        lifetime = time.monotonic() - self._started_at
        self.back_off(has_lasted=lifetime >= _STEADY_SECONDS)
        is_crash = code not in (0, -signal.SIGTERM, -signal.SIGKILL) and lifetime < _START_SECONDS
        self.crashes = self.crashes + 1 if is_crash else 0
        if code < 0 and is_crash:
            self.last_line = f"killed by signal {-code}"
        return True

    def back_off(self, *, has_lasted: bool) -> None:
        longer = min(max(2 * self._delay, _FIRST_DELAY_SECONDS), _LONGEST_DELAY_SECONDS)
        self._delay = 0.0 if has_lasted else longer
        self.start_at = time.monotonic() + self._delay

    def send(self, request: signal.Signals) -> None:
        if self.process:
            self.process.send_signal(request)
            self.process.send_signal(signal.SIGCONT)

    def read_output(self, *, is_final: bool = False) -> list[str]:
        """Move what the process wrote into the log, and return those lines."""
        try:
            data = self._unfinished_line + os.read(self.output, _READ_BYTES)
        except BlockingIOError:
            data = self._unfinished_line
        if is_final or len(data) >= 2 * _READ_BYTES:
            data += b"\n"
        finished, _, self._unfinished_line = data.rpartition(b"\n")
        lines = [line for line in finished.decode(errors="replace").split("\n") if line.strip()]
        if lines:
            self.last_line = lines[-1]
            log.append(self._log_path, self.name, lines)
        return lines

    def note(self, event: str) -> None:
        log.append(self._log_path, "supervisor", [f"the {self.name} {event}"])
