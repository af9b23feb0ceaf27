"""`memory`: what a project's role loops, or one of them, keep in mind."""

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
from acpq_cli.commands.presets.steering import Reason, WhichRun, Words, chosen_run
from acpq_cli.context import CommandContext
from acpq_cli.flags.common import text
from acpq_cli.parsing.parameters import Argument, Option

MemoId = Annotated[str, Argument(metavar="ID", help="From `acpq memory list`.")]


async def list_(context: CommandContext, run: WhichRun = None) -> None:
    """List the project's memory, and that of its latest role loop.

    Example: acpq memory list --format json
    """
    _show(context, *await _tiers(context, run), "Memory is empty.")


async def find(context: CommandContext, words: Words, run: WhichRun = None) -> None:
    """List the entries that contain a text.

    Example: acpq memory find migrations
    """
    project, own = (
        tasks_and_memory.matching(tier, " ".join(words)) for tier in await _tiers(context, run)
    )
    _show(context, project, own, "Nothing matches.")


async def status(context: CommandContext, run: WhichRun = None) -> None:
    """Show how much memory holds, against what a prompt takes of it.

    Example: acpq memory status
    """
    project, own = await _tiers(context, run)
    budget = keys.SETTINGS["memory.prompt_budget_chars"][1]
    if loop := await _loop(context, run):
        budget = (await loop.current_state()).preset.limits.memory_characters
    size = len(texts.memory_text(project, own))
    facts = {"project": len(project), "run": len(own), "characters": size, "budget": budget}
    context.show(facts, texts.memory_status(project, own, budget))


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
        await (await _project(context)).change(
            partial(tasks_and_memory.changed, change=AddMemory(entry))
        )
    context.show({"id": entry.id, "result": "stored"}, f"stored {entry.id}", [entry.id])


async def remove(
    context: CommandContext, entry_id: MemoId, reason: Reason = None, run: WhichRun = None
) -> None:
    """Remove an entry.

    Example: acpq memory remove mem-k3f9aa
    """
    project, own = await _tiers(context, run)
    if tasks_and_memory.find_entry([*project, *own], entry_id) in project:
        await (await _project(context)).change(
            partial(tasks_and_memory.changed, change=RemoveMemory(entry_id))
        )
    else:
        await (await chosen_run(context, run)).forget(entry_id)
    _removed(context, [entry_id])


async def promote(context: CommandContext, entry_id: MemoId, run: WhichRun = None) -> None:
    """Keep an entry of a run's for the whole project.

    Example: acpq memory promote mem-k3f9aa
    """
    entry = tasks_and_memory.find_entry((await _tiers(context, run))[1], entry_id)
    await (await _project(context)).change(
        partial(tasks_and_memory.changed, change=AddMemory(entry))
    )
    context.show({"id": entry.id, "result": "promoted"}, f"promoted {entry.id}", [entry.id])


async def compact(context: CommandContext) -> None:
    """Remove the project's learnings that repeat an earlier one.

    Example: acpq memory compact
    """
    await _remove_all(context, tasks_and_memory.repeated)


async def prune(
    context: CommandContext,
    max_age: Annotated[str, text("Older ones go.", "--max-age", metavar="DAYS|DURATION")],
) -> None:
    """Remove the project's old learnings. Preferences and meta entries stay.

    Example: acpq memory prune --max-age 30
    """
    horizon = time.time() - parse_duration(max_age, "--max-age", "d")
    await _remove_all(
        context, lambda entries: [m for m in entries if m.kind == "learning" and m.time < horizon]
    )


async def _remove_all(
    context: CommandContext, choose: Callable[[list[MemoryEntry]], list[MemoryEntry]]
) -> None:
    gone: list[MemoryEntry] = []

    def without(entries: list[MemoryEntry]) -> list[MemoryEntry]:
        gone[:] = choose(entries)
        return [entry for entry in entries if entry not in gone]

    await (await _project(context)).change(without)
    _removed(context, [entry.id for entry in gone])


async def _project(context: CommandContext) -> ProjectMemory:
    return (await context.connect()).presets.memory(context.cwd)


async def _loop(context: CommandContext, run: str | None) -> PresetRun | None:
    if run is None:
        with suppress(NotFoundError, UsageError):  # There is none here, or there are several.
            return await chosen_run(context, None)
    return await chosen_run(context, run) if run else None


async def _tiers(
    context: CommandContext, run: str | None
) -> tuple[list[MemoryEntry], list[MemoryEntry]]:
    project, loop = await (await _project(context)).read(), await _loop(context, run)
    own = (await loop.current_state()).state.memory if loop else []
    return project, tasks_and_memory.not_promoted(own, project)


def _show(
    context: CommandContext, project: list[MemoryEntry], own: list[MemoryEntry], none: str
) -> None:
    tiers = {"project": project, "run": own}
    shown = [asdict(entry) | {"tier": tier} for tier, entries in tiers.items() for entry in entries]
    context.show(shown, texts.memory_text(project, own) or none, [each["id"] for each in shown])


def _removed(context: CommandContext, ids: list[str]) -> None:
    context.show({"removed": ids}, f"removed {', '.join(ids) or 'nothing'}", ids)
