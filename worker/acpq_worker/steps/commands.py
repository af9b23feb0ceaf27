"""Running a check, a hook or an acceptance command, with its output in the attempt's log."""

import codecs
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import anyio

from acpq.flows.live_output import OutputSampler, SecretFilter
from acpq.util.limits import OUTPUT_BYTES
from acpq.wire.run_events import LogEvent
from acpq_worker.jobs.attempt import Attempt, LostError
from acpq_worker.processes import Child, Spawner
from acpq_worker.sandbox.confinement import ConfinedSpawner

TAIL_CHARACTERS = 4000


class CommandExit(NamedTuple):
    code: int | None  # None if the time ran out
    tail: str  # the end of its output


async def run_command(
    spawner: Spawner | ConfinedSpawner,
    attempt: Attempt,
    argv: Sequence[str],
    *,
    cwd: str,
    env: Mapping[str, str],
    limit: float | None,
    stdin: bytes = b"",
    tail_characters: int = TAIL_CHARACTERS,
    output: bytearray | None = None,
) -> CommandExit:
    """Return once the command and all that it started are gone.

    With `output`, stdout goes there and not to the log. The command is stopped past OUTPUT_BYTES.
    """
    child = await spawner.spawn(argv, cwd=cwd, env=env, merge_stderr=output is None)
    code, tail = None, ""

    secrets, sampler = SecretFilter(env), OutputSampler()

    def take(text: str, *, is_last: bool = False) -> None:
        nonlocal tail
        text = secrets.feed(text, is_last=is_last)
        tail = (tail + text)[-tail_characters:]
        attempt.keep_in_log(text)
        if shown := sampler.feed(text, is_last=is_last):
            attempt.events.emit(LogEvent(shown))

    async def read() -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        try:
            async for chunk in child.stdout if output is None else child.stderr:
                take(decoder.decode(chunk))
        finally:
            take("", is_last=True)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(read)
        tasks.start_soon(_feed, child, stdin)
        if output is not None:
            tasks.start_soon(_collect, child, output)
        try:
            with anyio.move_on_after(limit):
                code = await child.wait()
        finally:
            await child.stop()
    if child.expired:
        raise LostError("the worker's lease ran out")
    return CommandExit(code, tail)


async def _collect(child: Child, output: bytearray) -> None:
    async for chunk in child.stdout:
        output += chunk
        if len(output) > OUTPUT_BYTES:
            return child.begin_stop(gently=False)
    return None


async def _feed(child: Child, stdin: bytes) -> None:
    with suppress(anyio.BrokenResourceError):  # The command may ignore its input.
        await child.send(stdin)
    child.close_stdin()
