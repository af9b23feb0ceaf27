"""`memory`: what role loops remember, for the project or for a single run."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated

from msgspec.structs import asdict

from acpq.client.presets.handle import PresetRun
from acpq.client.presets.registry import ProjectMemory
from acpq.errors import NotFoundError, UsageError
from acpq.presets.engine import tasks_and_memory, texts
from acpq.presets.loading import keys
from acpq.util.durations import parse_duration
from acpq.wire.presets import AddMemory, MemoryEntry, MemoryKind, RemoveMemory
from acpq_cli.commands.presets.steering import Reason, RunIdOption, Words, chosen_run
from acpq_cli.context import CommandContext
from acpq_cli.flags.common import text
from acpq_cli.flags.selection import OLDER_THAN, ListFlags
from acpq_cli.parsing.parameters import Argument, Option

EntryId = Annotated[str, Argument(metavar="ID", help="From `acpq memory list`.")]


async def list_(context: CommandContext, filters: ListFlags, run: RunIdOption = None) -> None:
    """List the project's memory, and that of its latest role loop.

    Example: acpq memory list --format json
    """
    project, of_run = await _read_memory(context, run)
    tagged = [*(("project", entry) for entry in project), *(("run", entry) for entry in of_run)]
    shown = filters.select(tagged, lambda pair: f"{pair[1].key} {pair[1].text}")
    project, of_run = ([e for tier, e in shown if tier == wanted] for wanted in ("project", "run"))
    message = texts.memory_text(project, of_run) or filters.empty_message("Memory is empty.")
    entries = [asdict(entry) | {"tier": tier} for tier, entry in shown]
    context.show(entries, message, [entry.id for _, entry in shown])


async def find(context: CommandContext, words: Words, run: RunIdOption = None) -> None:
    """List the entries that contain a text.

    Example: acpq memory find migrations
    """
    await list_(context, ListFlags(name=" ".join(words)), run)


async def status(context: CommandContext, run: RunIdOption = None) -> None:
    """Show the size of the memory, and how much of it fits in a prompt.

    Example: acpq memory status
    """
    project, of_run = await _read_memory(context, run)
    budget = keys.SETTINGS["memory.prompt_budget_chars"][1]
    if loop := await _loop(context, run):
        budget = (await loop.current_state()).preset.limits.memory_characters
    size = len(texts.memory_text(project, of_run))
    facts = {"project": len(project), "run": len(of_run), "characters": size, "budget": budget}
    context.show(facts, texts.memory_status(project, of_run, budget))


async def add(
    context: CommandContext,
    kind: Annotated[MemoryKind, Argument(metavar="learning|preference|meta")],
    words: Annotated[list[str], Argument(metavar="[CATEGORY|KEY] TEXT...")],
    run: Annotated[str | None, text("For this run only.", metavar="ID")] = None,
    project: Annotated[bool, Option("--project", help="For the project. [default]")] = False,
) -> None:
    """Add a learning, a preference with its category, or a meta entry with its key.

    Example: acpq memory add preference tests "run them with make test"
    """
    entry = tasks_and_memory.new_entry(kind, words, time.time())
    if run and (project or kind == "preference"):
        raise UsageError("this entry is for the project; leave out --run")
    if run:
        await (await chosen_run(context, run)).remember(entry)
    else:
        await _change_project(context, AddMemory(entry))
    context.show({"id": entry.id, "result": "stored"}, f"stored {entry.id}", [entry.id])


async def remove(
    context: CommandContext, entry_id: EntryId, reason: Reason = None, run: RunIdOption = None
) -> None:
    """Remove an entry.

    Example: acpq memory remove mem-k3f9aa
    """
    project, of_run = await _read_memory(context, run)
    if tasks_and_memory.find_entry([*project, *of_run], entry_id) in project:
        await _change_project(context, RemoveMemory(entry_id))
    else:
        await (await chosen_run(context, run)).forget(entry_id)
    _removed(context, [entry_id])


async def promote(context: CommandContext, entry_id: EntryId, run: RunIdOption = None) -> None:
    """Copy an entry from a run's memory to the project's.

    Example: acpq memory promote mem-k3f9aa
    """
    entry = tasks_and_memory.find_entry((await _read_memory(context, run))[1], entry_id)
    await _change_project(context, AddMemory(entry))
    context.show({"id": entry.id, "result": "promoted"}, f"promoted {entry.id}", [entry.id])


async def compact(context: CommandContext) -> None:
    """Remove the project's learnings that repeat an earlier one.

    Example: acpq memory compact
    """
    await _remove_all(context, tasks_and_memory.repeated)


async def prune(
    context: CommandContext,
    older_than: Annotated[str, OLDER_THAN],
) -> None:
    """Remove the project's old learnings. Preferences and meta entries stay.

    Example: acpq memory prune --older-than 30
    """
    cutoff = time.time() - parse_duration(older_than, "--older-than", "d")
    await _remove_all(
        context, lambda entries: [m for m in entries if m.kind == "learning" and m.time < cutoff]
    )


async def _remove_all(
    context: CommandContext, choose: Callable[[list[MemoryEntry]], list[MemoryEntry]]
) -> None:
    removed: list[MemoryEntry] = []

    def without(entries: list[MemoryEntry]) -> list[MemoryEntry]:
        removed[:] = choose(entries)
        return [entry for entry in entries if entry not in removed]

    await (await _project(context)).change(without)
    _removed(context, [entry.id for entry in removed])


async def _change_project(context: CommandContext, change: AddMemory | RemoveMemory) -> None:
    await (await _project(context)).change(partial(tasks_and_memory.changed, change=change))


async def _project(context: CommandContext) -> ProjectMemory:
    return (await context.connect()).presets.memory(context.cwd)


async def _loop(context: CommandContext, run: str | None) -> PresetRun | None:
    if run is None:
        with suppress(NotFoundError, UsageError):  # No role loop here, or several.
            return await chosen_run(context, None)
    return await chosen_run(context, run) if run else None


async def _read_memory(
    context: CommandContext, run: str | None
) -> tuple[list[MemoryEntry], list[MemoryEntry]]:
    """The project's entries, and the run's entries that have not been promoted."""
    project, loop = await (await _project(context)).read(), await _loop(context, run)
    of_run = (await loop.current_state()).state.memory if loop else []
    return project, tasks_and_memory.not_promoted(of_run, project)


def _removed(context: CommandContext, ids: list[str]) -> None:
    context.show({"removed": ids}, f"removed {', '.join(ids) or 'nothing'}", ids)
