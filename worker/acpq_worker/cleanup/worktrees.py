"""Finding the worktrees that are no longer needed."""

from contextlib import suppress
from pathlib import Path

import anyio

from acpq.bus.layout import STATE
from acpq.bus.records.cleaning import TOMBSTONES
from acpq.bus.records.worktrees import DISCARDS
from acpq.bus.store import Store
from acpq.config.home import Home
from acpq.errors import AcpqError

_SECONDS = 2.0


async def clean_worktrees_forever(home: Home, store: Store) -> None:
    # Worktrees that are kept, until their record is written again or some run is cleaned or
    # discarded.
    settled: set[tuple[str, int]] = set()
    seen: list[int | None] = []
    while True:
        await anyio.sleep(_SECONDS)
        if not (versions := _record_versions(home.path / "worktrees")):
            continue
        from acpq_worker.worktrees.removal import remove_finished

        with suppress(AcpqError):  # The broker is away.
            marks = [await store.js.last(STATE, pattern) for pattern in (TOMBSTONES, DISCARDS)]
            if (newest := [mark.sequence if mark else None for mark in marks]) != seen:
                seen, settled = newest, set()
            settled &= versions
            settled |= await remove_finished(home, store, versions - settled)


def _record_versions(directory: Path) -> set[tuple[str, int]]:
    found = set()
    with suppress(OSError):
        for record in directory.glob("*.json"):
            found.add((record.stem, record.stat().st_mtime_ns))
    return found
