"""The local cluster's log, which never takes more than two files of bounded size."""

import os
import time
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 2 * 1024 * 1024


def stamp(seconds: float) -> str:
    return (
        f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{int(seconds % 1 * 1000):03}Z"
    )


def append(path: Path, source: str, lines: list[str]) -> None:
    now = stamp(time.time())
    text = "".join(f"{now} {source}: {_printable(line)}\n" for line in lines)
    # A full disk costs log lines, not the cluster.
    with suppress(OSError):
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
            is_full = file.tell() >= MAX_BYTES
            if not is_full:
                file.write(text.encode())
        if is_full:
            path.replace(f"{path}.1")
            append(path, source, lines)


def _printable(line: str) -> str:
    """People read the log in a terminal, and it may quote agents."""
    if line.isprintable():
        return line
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line)
