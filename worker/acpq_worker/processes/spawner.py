"""Starting guarded children."""

import errno
import marshal
import os
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from math import inf

import anyio
import anyio.lowlevel

from acpq.errors import AcpqError
from acpq_worker.processes.child import Child, ChildPipes
from acpq_worker.processes.link import ZygoteConnection
from acpq_worker.processes.wire import GuardianReport

_START_TIMEOUT = 60.0


class SpawnError(AcpqError):
    """A process could not be started."""

    def __init__(self, message: str, errno: int | None = None) -> None:
        super().__init__(message)
        self.errno = errno


class Spawner:
    """Starts children, and ends their trees when it closes. Made by `open_spawner`."""

    def __init__(self, kill_grace: float) -> None:
        self._grace = kill_grace
        self._deadline = inf
        self._children: set[Child] = set()
        self._closed = False
        self._zygote: ZygoteConnection | None = None
        with suppress(OSError):  # The first spawn tries again, and reports the error.
            self._connect()

    def hold_until(self, deadline: float | None) -> None:
        """End all trees at this `time.monotonic()` deadline, unless a later call moves it."""
        self._deadline = inf if deadline is None else deadline
        if self._zygote:
            self._zygote.hold_until(self._deadline)

    async def spawn(
        self, argv: Sequence[str], *, cwd: str, env: Mapping[str, str], merge_stderr: bool = False
    ) -> Child:
        """Run `argv` in a session of its own, with exactly `env`, whose PATH finds `argv[0]`."""
        request = _encode(argv, cwd, env)
        reports: dict[GuardianReport, int] = {}
        for _ in range(2):  # The zygote may have died unnoticed.
            await anyio.lowlevel.checkpoint_if_cancelled()
            if self._closed:
                raise _cannot_run(argv[0], errno.ECANCELED, "the worker is stopping")
            try:
                child = self._fork(merge_stderr)
            except OSError as error:
                raise _cannot_run(argv[0], error.errno or errno.EIO) from error
            try:
                with anyio.fail_after(_START_TIMEOUT):
                    reports = await child.launch(request)
            except BaseException as error:
                await child.stop(gently=False)
                if isinstance(error, TimeoutError):
                    raise _cannot_run(argv[0], errno.ETIMEDOUT) from None
                raise
            if GuardianReport.STARTED in reports:
                return child
            await child.stop(gently=False)
            if reports:  # A guardian took it, so the command may have run: never run it twice.
                break
        raise _spawn_error(reports, argv[0], cwd)

    async def aclose(self) -> None:
        self._closed = True
        async with AsyncExitStack() as stack:
            if self._zygote:
                stack.push_async_callback(self._zygote.close, self._grace)
            for child in self._children:
                child.begin_stop()  # All at once, so that they share one grace.
                stack.push_async_callback(child.stop)

    def _connect(self) -> ZygoteConnection:
        if not (self._zygote and self._zygote.alive):
            self._zygote = ZygoteConnection(self._grace)
            self._zygote.hold_until(self._deadline)
        return self._zygote

    def _fork(self, merge_stderr: bool) -> Child:
        zygote = self._connect()
        opened: list[int] = []
        try:
            opened += [end.detach() for end in socket.socketpair()]
            opened.append(os.dup(opened[0]))
            for _ in range(3):
                opened += os.pipe()
            reports, guardian, orders, child_in, stdin, stdout, child_out, stderr, child_err = (
                opened
            )
            if merge_stderr:  # This also closes stderr's only writer, which leaves it at EOF.
                os.dup2(child_out, child_err, inheritable=False)
        except OSError:
            for descriptor in opened:
                os.close(descriptor)
            raise
        ends = ChildPipes(reports, orders, stdin, stdout, stderr)
        child = Child(ends, self._grace, self._children.discard)
        self._children.add(child)
        zygote.fork([guardian, child_in, child_out, child_err])
        return child


@asynccontextmanager
async def open_spawner(kill_grace: float) -> AsyncIterator[Spawner]:
    """A spawner whose trees each take at most `kill_grace` seconds to end. Leaving ends them."""
    spawner = Spawner(kill_grace)
    try:
        yield spawner
    finally:
        await spawner.aclose()


def _encode(argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> bytes:
    if not argv or not argv[0]:
        raise SpawnError("cannot run an empty command", errno.EINVAL)
    try:
        arguments = [os.fsencode(argument) for argument in argv]
        directory = os.fsencode(os.path.abspath(cwd))
        variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    except UnicodeError:
        raise _cannot_run(argv[0], errno.EINVAL, "it is given text that is not Unicode") from None
    if b"\0" in b"".join([*arguments, directory, *variables, *variables.values()]):
        raise _cannot_run(argv[0], errno.EINVAL, "it is given a NUL character")
    if any(b"=" in name for name in variables):
        raise _cannot_run(argv[0], errno.EINVAL, "an environment variable has '=' in its name")
    return marshal.dumps((arguments, directory, variables))


def _spawn_error(reports: Mapping[GuardianReport, int], executable: str, cwd: str) -> SpawnError:
    if (code := reports.get(GuardianReport.NO_DIRECTORY)) is not None:
        return SpawnError(f"cannot enter the directory {cwd!r}: {os.strerror(code)}", code)
    code = reports.get(GuardianReport.NO_EXECUTABLE, reports.get(GuardianReport.NO_PROCESS))
    if code is None:
        return _cannot_run(executable, errno.ECHILD, "the process that starts it died")
    return explain_missing(executable, code)


def explain_missing(executable: str, code: int) -> SpawnError:
    if code == errno.ENOENT and "/" not in executable:
        return _cannot_run(executable, code, "not found on PATH")
    return _cannot_run(executable, code)


def _cannot_run(executable: str, code: int, reason: str = "") -> SpawnError:
    return SpawnError(f"cannot run {executable[:500]!r}: {reason or os.strerror(code)}", code)
