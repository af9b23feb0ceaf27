"""One try at sending one message to one target."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import scrypt
from pathlib import Path
from typing import NamedTuple

import anyio
import msgspec
from msgspec import Struct

from acpq.config.notify_targets import NotifyTarget
from acpq.notify.texts import without_markup
from acpq.util.text import one_line

SEND_SECONDS = 30.0

_OUTPUT_BYTES = 2000
_APPRISE = (sys.executable, "-P", "-m", "acpq.notify.apprise_process")
_APPRISE_KINDS = {"failed": "failure", "completed": "success", "test": "info"}


class OutgoingMessage(Struct, frozen=True, rename="camel"):
    """What a command reads from stdin."""

    id: str  # the same when a message is sent again
    event: str
    summary: str
    command: str | None
    time: str
    run_id: str | None = None
    loop_id: str | None = None


class SendFailure(NamedTuple):
    cause: str  # holds no secret, so it may be logged and stored
    output: str = ""  # the end of what a command printed, which may hold a secret


def target_id(target: NotifyTarget) -> str:
    """The same on every machine that has this target.

    The cluster stores the id. The hash is slow and short, which makes it useless for guessing a
    password in the target.
    """
    definition = msgspec.json.encode([target.url, target.command, sorted(set(target.on))])
    return scrypt(definition, salt=b"acpq notify target", n=1 << 13, r=8, p=1, dklen=4).hex()


async def send(
    target: NotifyTarget,
    message: OutgoingMessage,
    variables: Mapping[str, str],
    cwd: Path,
    seconds: float = SEND_SECONDS,
) -> SendFailure | None:
    message = msgspec.structs.replace(message, summary=without_markup(message.summary))
    argv: Sequence[str]
    given: object = message
    if (command := target.command) is not None:
        argv = ("/bin/sh", "-c", command) if isinstance(command, str) else command
    else:
        lines = [message.summary, without_markup(message.command or "")]
        argv = _APPRISE
        given = {
            "url": target.url,
            "title": f"acpq: {message.event}",
            "body": "\n".join(filter(None, lines)),
            "kind": _APPRISE_KINDS.get(message.event, "warning"),
        }
    try:
        code, output = await _run(argv, msgspec.json.encode(given) + b"\n", variables, cwd, seconds)
    except OSError as error:
        return SendFailure(f"its command cannot be started ({error.strerror})")
    if code == 0:
        return None
    if code is None:
        return SendFailure(f"it took more than {seconds:g}s", output)
    if target.url:
        return SendFailure(output or "Apprise stopped with an error")
    return SendFailure(f"its command exited with {code}", output)


async def _run(
    argv: Sequence[str], given: bytes, variables: Mapping[str, str], cwd: Path, seconds: float
) -> tuple[int | None, str]:
    """The exit code, which is None after a timeout, and the last line of output."""
    # With files in place of pipes, a program that does not read or never stops cannot block this.
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as output:
        stdin.write(given)
        stdin.seek(0)
        stderr = subprocess.DEVNULL if argv is _APPRISE else output
        process = await anyio.open_process(
            argv,
            stdin=stdin,
            stdout=output,
            stderr=stderr,
            env=variables,
            cwd=cwd,
            start_new_session=True,
        )
        code = None
        try:
            with anyio.move_on_after(seconds):
                code = await process.wait()
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with anyio.CancelScope(shield=True):
                await process.aclose()
        output.seek(max(output.seek(0, os.SEEK_END) - _OUTPUT_BYTES, 0))
        return code, one_line(output.read().decode(errors="replace").strip().rpartition("\n")[2])
