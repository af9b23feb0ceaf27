"""Finding the worktrees that are no longer needed."""

from contextlib import suppress
from pathlib import Path

import anyio

from acpq.bus.layout import STATE
from acpq.bus.records import signals
from acpq.bus.records.cleaning import TOMBSTONES
from acpq.bus.records.worktrees import DISCARDS
from acpq.bus.store import Store
from acpq.config.home import Home
from acpq.errors import AcpqError

_SECONDS = 2.0
# The longer its worktrees lie untouched, the less often a worker asks the broker about them.
_QUIET_PER_PAUSE = 20
_LONGEST_PAUSE_SECONDS = 900.0


async def clean_worktrees_forever(home: Home, store: Store) -> None:
    # Worktrees that are kept, until their record is written again or some run is cleaned or
    # discarded.
    settled: set[tuple[str, int]] = set()
    known: set[tuple[str, int]] = set()
    seen: list[int | None] = []
    touched = due = alert_until = 0.0

    def look_soon() -> None:
        # A cleaned run's tombstone may be written just after the signal, so look twice.
        nonlocal alert_until
        alert_until = anyio.current_time() + 2.5 * _SECONDS

    async with signals.on_cleaning(store, look_soon):
        while True:
            await anyio.sleep(_SECONDS)
            now, versions = anyio.current_time(), _record_versions(home.path / "worktrees")
            if versions != known:
                known, touched, due = versions, now, 0.0
            if not versions or alert_until < now < due:
                continue
            due = now + min((now - touched) / _QUIET_PER_PAUSE, _LONGEST_PAUSE_SECONDS)
            from acpq_worker.worktrees.removal import remove_finished

            with suppress(AcpqError):  # The broker is away.
                marks = [await store.js.last(STATE, each) for each in (TOMBSTONES, DISCARDS)]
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
