"""Running `acpq` as a child process, for commands that load flow code or need their own cwd."""

import signal
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio.abc import ByteReceiveStream, Process

from acpq.util.limits import MIB

_KEPT_BYTES = MIB


class CommandOutput(NamedTuple):
    code: int
    out: str
    err: str


@asynccontextmanager
async def child(words: list[str], cwd: Path, stdin: bytes = b"") -> AsyncIterator[Process]:
    """On exit the child gets SIGTERM, which detaches it and leaves its runs going."""
    argv = [sys.executable, "-P", "-m", "acpq_cli", *words]
    async with await anyio.open_process(argv, cwd=cwd, stdin=subprocess.PIPE) as process:
        try:
            assert process.stdin is not None
            with suppress(anyio.BrokenResourceError, ConnectionError):
                await process.stdin.send(stdin)
                await process.stdin.aclose()
            yield process
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.send_signal(signal.SIGTERM)


async def finish(process: Process) -> CommandOutput:
    texts = ["", ""]

    async def read(number: int, stream: ByteReceiveStream | None) -> None:
        kept, size = bytearray(), 0
        assert stream is not None
        async for chunk in stream:
            kept += chunk[: _KEPT_BYTES - len(kept)]
            size += len(chunk)
        cut = f"\n… and {size - len(kept):,} more bytes; see them in a terminal\n"
        texts[number] = kept.decode(errors="replace") + cut * (size > len(kept))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(read, 0, process.stdout)
        tasks.start_soon(read, 1, process.stderr)
    return CommandOutput(await process.wait(), *texts)


async def run_child(words: list[str], cwd: Path, stdin: bytes = b"") -> CommandOutput:
    async with child(words, cwd, stdin) as process:
        return await finish(process)
