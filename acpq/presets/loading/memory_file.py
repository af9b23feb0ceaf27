"""Importing the memory that autoloop has kept for a project."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from acpq.errors import UsageError
from acpq.presets.engine.tasks_and_memory import changed, new_entry
from acpq.util.limits import MIB
from acpq.util.text import counted, read_text
from acpq.wire.presets import AddMemory, MemoryEntry, MemoryKind

MEMORY_FILE = ".autoloop/memory.jsonl"

_MARK = "imported_from"
_FIELDS: dict[MemoryKind, tuple[str, ...]] = {
    "learning": ("text",),
    "preference": ("category", "text"),
    "meta": ("key", "value"),
}


def is_imported(entries: list[MemoryEntry]) -> bool:
    return any((entry.kind, entry.key) == ("meta", _MARK) for entry in entries)


def read_memory_file(path: Path, now: float, warn: Callable[[str], None]) -> list[MemoryEntry]:
    """The entries that the file's later lines have not removed or replaced, oldest first."""
    live: dict[str, MemoryEntry] = {}
    unusable = []
    for number, line in enumerate(read_text(path, "the memory", 16 * MIB).split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = msgspec.json.decode(line, type=dict[str, Any])
            if record["type"] == "tombstone":
                live.pop(record["target_id"], None)
            else:
                live[record["id"]] = _entry(record, now)
        except (msgspec.DecodeError, KeyError, TypeError, RecursionError, UsageError):
            unusable.append(number)
    if unusable:
        warn(
            f"{path} has {counted(len(unusable), 'line')} that cannot be imported, "
            f"as broken or too long; the first is line {unusable[0]}"
        )
    return list(live.values())


def _entry(record: dict[str, Any], now: float) -> MemoryEntry:
    with suppress(KeyError, TypeError, ValueError):
        now = datetime.fromisoformat(record["created"]).timestamp()
    words = msgspec.convert([record[name] for name in _FIELDS[record["type"]]], list[str])
    return new_entry(record["type"], words, now)


def with_imported(
    entries: list[MemoryEntry], imported: list[MemoryEntry], now: float
) -> list[MemoryEntry]:
    """The mark goes in with the entries, so that a single write imports them exactly once."""
    if is_imported(entries):
        return entries
    merged = changed(entries, AddMemory(new_entry("meta", [_MARK, MEMORY_FILE], now)))
    own, taken = len(merged), {entry.key for entry in merged if entry.kind == "meta"}
    with suppress(UsageError):  # The memory is full, and the oldest entries stay out.
        for entry in reversed(imported):
            if entry.kind == "meta":
                if entry.key in taken:
                    continue
                taken.add(entry.key)
            if all(entry.id != each.id for each in merged):
                merged = changed(merged, AddMemory(entry))
    return [*reversed(merged[own:]), *merged[:own]]
