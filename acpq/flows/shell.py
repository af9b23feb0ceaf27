"""Commands that flows run. They take an argument list, so text is never read as shell syntax."""

import codecs
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO

from msgspec import Struct

from acpq.errors import AcpqError, CommandError
from acpq.flows.live_output import OutputAllowance, OutputSampler, SecretFilter
from acpq.util.durations import Duration, parse_duration
from acpq.util.limits import MIB
from acpq.util.text import one_line

Argv = Sequence[str | os.PathLike[str]]

# Both streams appear twice in a result, which must stay within the limit on an output.
_KEPT_BYTES = 3 * MIB
_LOOK_SECONDS = 0.1


class Command(Struct, frozen=True):
    """`env` is added to the run's environment, and `cwd` is relative to its directory."""

    argv: Argv
    cwd: str | os.PathLike[str] | None = None
    env: Mapping[str, str] | None = None
    stdin: str | None = None
    timeout: Duration | None = None
    # Whether the output goes to the step's log, which is stored. By default only a shell node's
    # does, since `ctx.shell` is also how a function fetches a secret.
    log: bool | None = None


class ShellResult(Struct, frozen=True, rename="camel"):
    command: str
    args: list[str]
    cwd: str
    stdout: str
    stderr: str
    combined_output: str
    exit_code: int | None
    signal: str | None
    duration_ms: int
    timed_out: bool = False
    truncated: bool = False  # only the end of a stream was kept

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


def run_command(
    command: Command | Argv, *, check: bool, allowance: OutputAllowance | None = None
) -> ShellResult:
    command = command if isinstance(command, Command) else Command(command)
    if not isinstance(command.argv, list | tuple) or not command.argv:
        raise AcpqError(
            f"a command is a list of arguments, not {one_line(repr(command.argv), 80)}; "
            "for a shell, use ['sh', '-c', script]"
        )
    argv, cwd = [os.fspath(word) for word in command.argv], os.path.abspath(command.cwd or ".")
    timeout = parse_duration(command.timeout or 0, "a command's timeout") or None
    started, timed_out = time.monotonic(), False
    env = {**os.environ, **(command.env or {})}
    # Files, unlike pipes, need no reader and are not held open by what the command leaves running.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        try:
            process = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        except OSError as error:
            raise AcpqError(
                f"cannot run {argv[0]!r}: {error.strerror} ({error.filename}); check that it exists"
            ) from error
        with _echoed([stdout, stderr] if command.log else [], env, allowance):
            try:
                process.communicate((command.stdin or "").encode(), timeout)
            except subprocess.TimeoutExpired:
                timed_out = True
                _kill_tree(process.pid)
            code = process.wait()
        truncated = any(os.fstat(file.fileno()).st_size > _KEPT_BYTES for file in (stdout, stderr))
        out, err = _tail(stdout), _tail(stderr)
    result = ShellResult(
        command=argv[0],
        args=argv[1:],
        cwd=cwd,
        stdout=out,
        stderr=err,
        combined_output=out + err,
        exit_code=code if code >= 0 else None,
        signal=_signal_name(-code) if code < 0 else None,
        duration_ms=round((time.monotonic() - started) * 1000),
        timed_out=timed_out,
        truncated=truncated,
    )
    if check and not result.ok:
        raise CommandError(_describe_failure(result, SecretFilter(env)), result)
    return result


@contextmanager
def _echoed(
    files: Sequence[IO[bytes]], env: Mapping[str, str], allowance: OutputAllowance | None
) -> Iterator[None]:
    """Copy what is added to the files to stderr, which in a flow's host is the step's log."""
    has_ended, sampler = threading.Event(), OutputSampler(allowance)
    decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in files]
    filters, offsets = [SecretFilter(env) for _ in files], [0 for _ in files]

    def show(text: str, *, is_last: bool = False) -> None:
        if shown := sampler.feed(text, is_last=is_last):
            sys.stderr.write(shown.replace("\0", "\ufffd"))  # A NUL begins the log's end mark.
            sys.stderr.flush()

    def copy(*, is_last: bool) -> None:
        for index, file in enumerate(files):
            # Only up to the present size, since a process that is left running may write for ever.
            size = os.fstat(file.fileno()).st_size
            while offsets[index] < size and (chunk := os.pread(file.fileno(), MIB, offsets[index])):
                offsets[index] += len(chunk)
                show(filters[index].feed(decoders[index].decode(chunk)))
            if is_last:
                show(filters[index].feed(decoders[index].decode(b"", True), is_last=True))
        show("", is_last=is_last)

    def follow() -> None:
        while not has_ended.wait(_LOOK_SECONDS):
            copy(is_last=False)

    (thread := threading.Thread(target=follow, daemon=True)).start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
    copy(is_last=True)


def _describe_failure(result: ShellResult, secrets: SecretFilter) -> str:
    ending = f"exited with {result.exit_code}"
    if result.timed_out or result.signal:
        ending = "timed out" if result.timed_out else f"was ended by {result.signal}"
    last_line = secrets.redact(result.stderr.strip() or result.stdout.strip()).rpartition("\n")[2]
    said = f": {one_line(last_line)}" if last_line else ""
    line = secrets.redact(" ".join([result.command, *result.args]))
    return f"`{one_line(line, 80)}` {ending}{said}"


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:  # Most real-time signals have no name.
        return f"SIG{number}"


def _kill_tree(pid: int) -> None:
    import psutil

    descendants = psutil.Process(pid).children(recursive=True)
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()


def _tail(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - _KEPT_BYTES, 0))
    return file.read(_KEPT_BYTES).decode(errors="replace")
