"""Finding or fetching bubblewrap, and trying whether it works on this machine."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from math import inf
from pathlib import Path

import anyio
import anyio.to_thread

from acpq.cluster.packages import fetch_program, has_apt
from acpq.config.home import cache_directory
from acpq.errors import AcpqError
from acpq.util.text import one_line
from acpq.wire.workers import BUBBLEWRAP_NOT_FETCHED
from acpq_worker.sandbox.confinement import ROOT, SSH_INCLUDES, TMP, Confinement

_ADVICE = "install bubblewrap, or set ACPQ_BWRAP to its path"
_TRIAL_SECONDS = 30
# Without a network, a fetch can take minutes to fail.
_REFETCH_SECONDS = 3600.0


class BubblewrapError(AcpqError):
    """There is no bubblewrap that works."""


def installed_bubblewrap() -> str | None:
    """The bubblewrap that would be used. None if it is missing and can be fetched."""
    if sys.platform != "linux":
        raise BubblewrapError("bubblewrap runs only on Linux")
    if chosen := os.environ.get("ACPQ_BWRAP"):
        if not (found := shutil.which(os.path.expanduser(chosen))):
            raise BubblewrapError(f"ACPQ_BWRAP={chosen} is not an executable; correct or unset it")
    elif not (found := shutil.which("bwrap") or shutil.which("bwrap", path=cache_directory())):
        if has_apt():
            return None
        raise BubblewrapError(f"bubblewrap is not installed; {_ADVICE}")
    return _checked(os.path.abspath(found))


def fetch_bubblewrap() -> str:
    try:
        fetched = fetch_program(cache_directory(), "bubblewrap", "bwrap")
    except AcpqError as error:
        raise BubblewrapError(f"{error}; {_ADVICE}") from error
    return _checked(str(fetched))


def _checked(program: str) -> str:
    trial = Confinement(program, True, ((ROOT, "read"), (TMP, "private")))
    try:
        done = subprocess.run(
            [*trial.command(), "--chdir", "/", "/bin/sh", "-c", ":"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TRIAL_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BubblewrapError(f"cannot run {program}: {error}; {_ADVICE}") from error
    if done.returncode:
        reason = one_line(done.stderr.strip()) or f"it exited with {done.returncode}"
        raise BubblewrapError(f"{program} does not work here ({reason}); allow user namespaces")
    return program


class Bubblewrap:
    """A worker's bubblewrap. It is fetched only when a job needs it."""

    def __init__(self, scratch: Path) -> None:
        """Only this worker uses `scratch`, so what a killed worker left there is removed."""
        self.problem: str | None = None
        self._scratch = scratch.resolve()
        self._program: str | None = None
        self._ssh_includes: Path | None = None
        self._fetched_at = -inf
        self._lock = anyio.Lock()
        shutil.rmtree(scratch, ignore_errors=True)
        self._locate(may_fetch=False)

    async def confinement(self, *, is_strict: bool) -> Confinement | None:
        """A confinement that still lacks its rules. If None, `problem` says why."""
        if self._program is None:
            async with self._lock:
                if self._program is None:  # The user may have installed it since the last check.
                    await anyio.to_thread.run_sync(self._locate, True, abandon_on_cancel=True)
        if self._program is None:
            return None
        return Confinement(self._program, is_strict, (), self._scratch, self._ssh_includes)

    def _locate(self, may_fetch: bool) -> None:
        try:
            program = installed_bubblewrap()
            if not program and may_fetch and time.monotonic() > self._fetched_at + _REFETCH_SECONDS:
                try:
                    program = fetch_bubblewrap()
                finally:
                    self._fetched_at = time.monotonic()
        except BubblewrapError as error:
            self.problem = str(error)
            return
        if program:
            self._copy_ssh_includes()
        self._program = program
        self.problem = None if program else self.problem or BUBBLEWRAP_NOT_FETCHED

    def _copy_ssh_includes(self) -> None:
        """In a user namespace root's files belong to nobody, and ssh refuses to include them."""
        if os.geteuid() == 0 or not (files := list(Path(SSH_INCLUDES).glob("*"))):
            return
        with suppress(OSError):
            (copies := self._scratch / "ssh_config.d").mkdir(parents=True, exist_ok=True)
            self._ssh_includes = copies
            for file in files:
                with suppress(OSError):  # ssh could not read this file either.
                    shutil.copy(file, copies)
