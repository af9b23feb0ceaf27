"""Tasks and memory: what a role loop keeps between its fresh sessions."""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from acpq.errors import NotFoundError, UsageError
from acpq.util.ids import derived_id
from acpq.util.text import well_formed
from acpq.wire.presets import (
    AddMemory,
    EditTask,
    MemoryEntry,
    MemoryKind,
    PresetState,
    PresetTask,
    RemoveMemory,
)

MOST_TASKS = 500
MOST_MEMORY_ENTRIES = 500
_MEMORY_BYTES = 400_000  # A project's memory must fit in one message.
_LONGEST_TEXT = 2000


def checked_text(text: str, what: str, longest: int = _LONGEST_TEXT) -> str:
    if not text.strip():
        raise UsageError(f"{what} is empty; give its text")
    if len(text) > longest:
        raise UsageError(f"{what} is longer than {longest:,} characters; put the rest in a file")
    return well_formed(text.strip())


def next_task_id(state: PresetState) -> str:
    return f"task-{state.task_count + 1}"


def add_task(state: PresetState, task: PresetTask) -> PresetTask:
    """Add the task under the next free id, since the id that it came with may be taken by now."""
    if len(state.tasks) >= MOST_TASKS:
        raise UsageError(f"a run holds at most {MOST_TASKS} tasks; remove some")
    task = replace(task, id=next_task_id(state), text=checked_text(task.text, "the task"))
    state.tasks.append(task)
    state.task_count += 1
    return task


def edit_task(state: PresetState, edit: EditTask) -> None:
    index = next((n for n, task in enumerate(state.tasks) if task.id == edit.id), None)
    if index is None:
        raise NotFoundError(f"there is no task {edit.id[:80]!r}; see `task list`")
    if edit.action == "remove":
        del state.tasks[index]
    elif edit.action == "complete":
        state.tasks[index] = replace(state.tasks[index], done=True)
    else:
        state.tasks[index] = replace(state.tasks[index], text=checked_text(edit.text, "the task"))


def blocking(tasks: Iterable[PresetTask]) -> list[str]:
    return [task.id for task in tasks if not task.done and not task.soft]


def new_entry(kind: MemoryKind, words: Sequence[str], now: float) -> MemoryEntry:
    """The id is derived from the content, so adding an entry twice stores it once."""
    key = ""
    if kind != "learning":
        if len(words) < 2:
            first = "CATEGORY" if kind == "preference" else "KEY"
            raise UsageError(
                f"a {kind} entry has two parts; write `memory add {kind} {first} TEXT`"
            )
        key, words = checked_text(words[0], "the key", 200), words[1:]
    text = checked_text(" ".join(words), "the entry")
    return MemoryEntry(f"mem-{derived_id(kind, key, text)[:6]}", kind, text, now, key)


def changed(entries: Sequence[MemoryEntry], change: AddMemory | RemoveMemory) -> list[MemoryEntry]:
    if isinstance(change, RemoveMemory):
        return [entry for entry in entries if entry.id != change.id]
    new = change.entry
    kept = [
        entry
        for entry in entries
        if entry.id != new.id and not (new.kind == entry.kind == "meta" and new.key == entry.key)
    ]
    if len(kept) >= MOST_MEMORY_ENTRIES or len(msgspec.json.encode([*kept, new])) > _MEMORY_BYTES:
        raise UsageError("memory is full; remove or prune some entries")
    return [*kept, new]


def find_entry(entries: Iterable[MemoryEntry], entry_id: str) -> MemoryEntry:
    if found := next((entry for entry in entries if entry.id == entry_id), None):
        return found
    raise NotFoundError(f"there is no memory entry {entry_id[:80]!r}; see `memory list`")


def not_promoted(own: Iterable[MemoryEntry], project: Iterable[MemoryEntry]) -> list[MemoryEntry]:
    promoted = {entry.id for entry in project}
    return [entry for entry in own if entry.id not in promoted]


def matching(entries: Iterable[MemoryEntry], text: str) -> list[MemoryEntry]:
    return [entry for entry in entries if text.casefold() in f"{entry.key} {entry.text}".casefold()]


def repeated(entries: Iterable[MemoryEntry]) -> list[MemoryEntry]:
    """Learnings that repeat an earlier one, ignoring case, spacing and the full stop."""
    first: dict[str, MemoryEntry] = {}
    return [
        entry
        for entry in entries
        if entry.kind == "learning"
        if first.setdefault(" ".join(entry.text.casefold().split()).rstrip("."), entry) is not entry
    ]
