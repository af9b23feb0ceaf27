"""Role loops: starting them, finding them, and the memory that a project's loops share."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from datetime import timedelta
from typing import Any, Unpack

from acpq.bus import index, presets
from acpq.client import starting
from acpq.client.handle import RunHandle
from acpq.client.link import Link
from acpq.client.options import RunOptions, directory_of
from acpq.client.preset_plans import project_of
from acpq.client.preset_runs import PresetRun, PresetView
from acpq.errors import NotFoundError, UsageError
from acpq.wire.graph import PRESET
from acpq.wire.outcomes import FINAL
from acpq.wire.presets import Memo

Directory = str | os.PathLike[str] | None

# How far back the run in progress is looked for, once one that has ended is found.
_RUNS_SEARCHED = 200
# So that a listing costs the same however many runs are stored.
_RUNS_LISTED = 1000


class Presets:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def run(
        self,
        preset: str | Sequence[str],
        objective: str | None = None,
        *,
        settings: Mapping[str, Any] | None = None,
        **options: Unpack[RunOptions],
    ) -> RunHandle:
        """Run a preset, given by name or path, or a list of them as a chain."""
        return await starting.start_preset(self._link, preset, objective, settings, options)

    async def get(self, run: RunHandle) -> PresetRun:
        if (kind := (await run.summary()).kind) != PRESET:
            raise UsageError(
                f"the run {run.run_id} is no role loop, but a {kind}; see `acpq loops`"
            )
        return PresetRun(self._link, run)

    async def current(self, cwd: Directory = None) -> PresetRun:
        """The role loop in progress in or around this directory, or else the latest."""
        here, going, latest, passed = directory_of(cwd), [], None, 0
        async with aclosing(index.newest_first(self._link.store)) as runs:
            async for run in runs:
                if (passed := passed + bool(latest)) > _RUNS_SEARCHED:
                    break
                found = await self._link.head(run)
                if found and (head := found[0]).kind == PRESET and here.is_relative_to(head.cwd):
                    latest = latest or run
                    going += [run] if head.status not in FINAL else []
        if len(going) > 1:
            raise UsageError(
                f"{', '.join(going[:5])} are all in progress here; name one with --run"
            )
        if latest is None:
            raise NotFoundError(f"no role loop has run in {here}; start one with `acpq run`")
        return PresetRun(self._link, RunHandle(self._link, going[0] if going else latest))

    async def list(self, *, ended_within: timedelta = timedelta(0)) -> list[PresetView]:
        """Those in progress, and those that ended at most this long ago, newest first."""
        views, horizon, passed = [], time.time() - ended_within.total_seconds(), 0
        async with aclosing(index.newest_first(self._link.store)) as runs:
            async for run in runs:
                if (passed := passed + 1) > _RUNS_LISTED:
                    break
                head, updated = await self._link.head(run) or (None, 0)
                if head and head.kind == PRESET and (head.status not in FINAL or updated > horizon):
                    with suppress(NotFoundError):  # It was cleaned meanwhile.
                        views.append(await PresetRun(self._link, RunHandle(self._link, run)).show())
        return views

    def memory(self, cwd: Directory = None) -> "ProjectMemory":
        return ProjectMemory(self._link, project_of(self._link, directory_of(cwd)))


class ProjectMemory:
    def __init__(self, link: Link, project: str) -> None:
        self._store = link.store
        self._project = project

    async def read(self) -> list[Memo]:
        return await presets.read_memory(self._store, self._project)

    async def change(self, change: Callable[[list[Memo]], list[Memo]]) -> None:
        """The function is called again if another writer came between."""
        await presets.change_memory(self._store, self._project, change)
