"""Role loops: starting them, finding them, and the memory that a project's loops share."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Unpack

from acpq.bus.records import index, presets
from acpq.client.connection import ClientConnection, Directory
from acpq.client.owners import owner_filter
from acpq.client.places import directory_of, locate
from acpq.client.presets.handle import PresetRun, PresetView
from acpq.client.presets.memory_import import import_memory
from acpq.client.presets.specs import project_of
from acpq.client.runs import starting
from acpq.client.runs.handle import RunHandle
from acpq.config.options import RunOptions
from acpq.errors import NotFoundError, UsageError
from acpq.wire.graph import PRESET
from acpq.wire.outcomes import FINAL
from acpq.wire.presets import MemoryEntry
from acpq.wire.runs import RunHead


class Presets:
    def __init__(self, link: ClientConnection) -> None:
        self._link = link

    async def run(
        self,
        preset: str | Sequence[str],
        objective: str | None = None,
        *,
        settings: Mapping[str, Any] | None = None,
        name: str | None = None,
        follow_up: RunHandle | None = None,
        **options: Unpack[RunOptions],
    ) -> RunHandle:
        """Run a preset, given by name or path, or a list of them as a chain.

        With `follow_up` it gets that role loop's objective and summary, and its worktree.
        """
        await import_memory(self._link, locate(self._link.home, options).here)
        earlier = await self.get(follow_up) if follow_up else None
        return await starting.start_preset(
            self._link, preset, objective, settings, options, name, earlier
        )

    async def get(self, run: RunHandle) -> PresetRun:
        if (kind := (await run.summary()).kind) != PRESET:
            raise UsageError(
                f"the run {run.run_id} is no role loop, but a {kind}; see `acpq loops`"
            )
        return PresetRun(self._link, run)

    async def current(self, cwd: Directory = None) -> PresetRun:
        """The role loop in progress in or around this directory, or else the latest."""
        here = directory_of(cwd)
        runs = [(run, head) for run, head, _ in await self._all() if here.is_relative_to(head.cwd)]
        active = [run for run, head in runs if head.status not in FINAL]
        if len(active) > 1:
            raise UsageError(f"{', '.join(active[:5])} are in progress here; name one with --run")
        if not runs:
            raise NotFoundError(f"no role loop has run in {here}; start one with `acpq run`")
        return PresetRun(self._link, RunHandle(self._link, active[0] if active else runs[0][0]))

    async def _all(self) -> list[tuple[str, RunHead, float]]:
        heads = {
            run: await self._link.head(run) for run in await index.role_loops(self._link.store)
        }
        return [(run, *found) for run, found in heads.items() if found and not found[0].cleaned]

    async def list(
        self,
        *,
        ended_within: timedelta = timedelta(0),
        ended_in: Directory = None,
        mine: bool = False,
        owner: str | None = None,
    ) -> list[PresetView]:
        """Role loops in progress, and those that match both `ended_` filters, newest first."""
        views, horizon = [], time.time() - ended_within.total_seconds()
        owners = owner_filter(self._link, mine=mine, owner=owner)
        for run, head, updated in await self._all():
            if not owners.matches(head.owner):
                continue
            is_there = ended_in is None or Path(ended_in).is_relative_to(head.cwd)
            if head.status not in FINAL or (ended_within and updated > horizon and is_there):
                with suppress(NotFoundError):  # The run was cleaned meanwhile.
                    views.append(await PresetRun(self._link, RunHandle(self._link, run)).show())
        return views

    def memory(self, cwd: Directory = None) -> "ProjectMemory":
        return ProjectMemory(self._link, directory_of(cwd))


class ProjectMemory:
    def __init__(self, link: ClientConnection, cwd: Path) -> None:
        self._link = link
        self._cwd = cwd
        self._store = link.store
        self._project = project_of(link, cwd)

    async def read(self) -> list[MemoryEntry]:
        await import_memory(self._link, self._cwd)
        return await presets.read_memory(self._store, self._project)

    async def change(self, change: Callable[[list[MemoryEntry]], list[MemoryEntry]]) -> None:
        """Replace the entries with `change(entries)`, calling it again after a concurrent write."""
        await import_memory(self._link, self._cwd)
        await presets.change_memory(self._store, self._project, change)
