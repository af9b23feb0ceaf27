"""Reading the local cluster's log as records, across its rotation."""

import json
import os
import re
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from acpq.util.text import well_formed

Entry = dict[str, Any]

_LINE = re.compile(r"([\d-]{10}T[\d:.]{12}Z) (\w+): (.*)")
_BROKER = re.compile(r"\[\d+\] [\d/]+ [\d:.]+ \[([A-Z]{3})\] (.*)")
_BROKER_LEVELS = {"WRN": "warning", "ERR": "error", "FTL": "error"}
_REQUIRED = ("time", "level", "logger", "message")


class LogReader:
    def __init__(self, path: Path) -> None:
        self._paths = (Path(f"{path}.1"), path)
        self._offsets: dict[tuple[int, bytes], int] = {}

    def read(self) -> list[Entry]:
        """The whole lines that were written since the last call."""
        lines: list[str] = []
        offsets: dict[tuple[int, bytes], int] = {}
        with ExitStack() as stack:
            files = []
            # Open the newer file first, so that a rotation in between hides neither file.
            for path in reversed(self._paths):
                with suppress(FileNotFoundError):
                    files.append(stack.enter_context(path.open("rb")))
            for file in reversed(files):
                # A new file may get the inode of one that has gone.
                key = (os.fstat(file.fileno()).st_ino, file.readline())
                start = file.seek(offsets.get(key) or self._offsets.get(key, 0))
                finished, end, _ = file.read().rpartition(b"\n")
                offsets[key] = start + len(finished) + len(end)
                lines += finished.decode(errors="replace").split("\n")
        self._offsets = offsets
        return [entry for line in lines if (entry := _parse(line))]


def _parse(line: str) -> Entry | None:
    if not (found := _LINE.fullmatch(line)):
        return None
    written, part, text = found.groups()
    level = "info"
    if part == "node":
        if record := _node_record(text):
            return record
        level = "error"  # Output that bypasses the node's logging comes from a crash.
    elif said := _BROKER.fullmatch(text):
        level, text = _BROKER_LEVELS.get(said[1], level), said[2]
    return {"time": written, "level": level, "logger": part, "message": text}


def _node_record(text: str) -> Entry | None:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or not all(isinstance(record.get(n), str) for n in _REQUIRED):
        return None
    return {name: well_formed(v) if isinstance(v, str) else v for name, v in record.items()}
