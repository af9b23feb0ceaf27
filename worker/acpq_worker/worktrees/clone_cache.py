"""Keeping the cached clones within their share of the disk."""

import logging
import os
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

from acpq.bus.records.heads import read_head
from acpq.bus.store import Store
from acpq.bus.sweeping import skipping_on_error
from acpq.config.home import Home
from acpq.git.clones import clones_directory, locked_clone
from acpq.git.local_worktree import LocalWorktree, WorktreeRecord, worktrees_directory
from acpq.git.snapshots import in_thread
from acpq.wire.outcomes import FINAL
from acpq_worker.worktrees.removal import remove

log = logging.getLogger("acpq.worker")


async def evict_old_clones(home: Home, store: Store, limit: int) -> None:
    """Remove the clones that were used longest ago, each with its worktrees.

    The worktrees' changes are in the store. A clone that a run is using is always kept.
    """
    clones = await in_thread(partial(_clones_by_age, home))
    total = sum(size for _, size, _ in clones)
    for clone, size, worktrees in clones:
        if total <= limit:
            return
        with skipping_on_error(str(clone)):
            heads = [await read_head(store, record.run) for _, record in worktrees]
            is_idle = all(found is None or found[0].status in FINAL for found in heads)
            if is_idle and await in_thread(partial(_evict, clone, worktrees)):
                log.info("removed the clone %s, to keep within ACPQ_CLONES_GIB", clone)
                total -= size


def _clones_by_age(
    home: Home,
) -> list[tuple[Path, int, list[tuple[LocalWorktree, WorktreeRecord]]]]:
    worktrees: dict[Path, list[tuple[LocalWorktree, WorktreeRecord]]] = {}
    for path in worktrees_directory(home).glob("*.json"):
        # Git's own list of worktrees protects the clone of a record that is skipped here.
        with skipping_on_error(str(path)):
            if record := (local := LocalWorktree(home, path.stem, os.environ)).read():
                worktrees.setdefault(Path(record.git_dir).parent.parent, []).append((local, record))
    found = []
    for clone in sorted(clones_directory(home).glob("[!.]*"), key=os.path.getmtime):
        own = worktrees.get(clone, [])
        found.append((clone, _size(clone) + sum(_size(local.directory) for local, _ in own), own))
    return found


def _evict(clone: Path, worktrees: list[tuple[LocalWorktree, WorktreeRecord]]) -> bool:
    for local, record in worktrees:
        remove(local, record)
    with locked_clone(clone):
        if any((clone / "worktrees").glob("*")):
            return False
        # Rename first, so that a crash cannot leave a partial clone under the real name.
        shutil.rmtree(aside := clone.with_name(f".{clone.name}"), ignore_errors=True)
        shutil.rmtree(clone.rename(aside))
    return True


def _size(directory: Path) -> int:
    size = 0
    for top, _, names in os.walk(directory):
        for name in names:
            with suppress(OSError):
                size += os.lstat(os.path.join(top, name)).st_blocks * 512
    return size
