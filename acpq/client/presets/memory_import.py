"""Bringing autoloop's memory of a project into the cluster, the first time that it is needed."""

import time
from pathlib import Path

import anyio

from acpq.bus.records import presets
from acpq.client.connection import ClientConnection
from acpq.client.presets.specs import project_of
from acpq.errors import UsageError
from acpq.presets.loading import memory_file
from acpq.presets.loading.sources import project_file


async def import_memory(link: ClientConnection, cwd: Path) -> None:
    if not await anyio.Path(path := project_file(cwd, memory_file.MEMORY_FILE)).is_file():
        return
    project, now = project_of(link, cwd), time.time()
    if memory_file.is_imported(await presets.read_memory(link.store, project)):
        return
    try:
        found = memory_file.read_memory_file(path, now, link.notice)
        if not found:
            return
        await presets.change_memory(
            link.store, project, lambda entries: memory_file.with_imported(entries, found, now)
        )
    except UsageError as error:  # `memory remove` must still work when the memory is full.
        link.notice(f"{path} is not imported: {error}")
        return
    kept = {entry.id for entry in await presets.read_memory(link.store, project)}
    count = sum(entry.id in kept for entry in found)
    link.notice(f"imported {count} of the {len(found)} entries in {path}")
