"""Keeping the cached clones within their share of the disk."""

import logging
import os
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

from acpq.bus.records.cleaning import read_head
from acpq.bus.store import Store
from acpq.bus.sweeping import skipping_on_error
from acpq.config.home import Home
from acpq.git.clones import clones_directory, held
from acpq.git.snapshots import in_thread
from acpq.wire.outcomes import FINAL
from acpq_worker.worktrees.local import LocalWorktree, WorktreeRecord, sites_directory
from acpq_worker.worktrees.removal import remove

log = logging.getLogger("acpq.worker")


async def trim(home: Home, store: Store, limit: int) -> None:
    """Remove the clones that were used longest ago, each with its worktrees.

    Their changes are in the store. One that a run is using stays, whatever the limit.
    """
    clones = await in_thread(partial(_survey, home))
    total = sum(size for _, size, _ in clones)
    for clone, size, sites in clones:
        if total <= limit:
            return
        with skipping_on_error(str(clone)):
            heads = [await read_head(store, note.run) for _, note in sites]
            is_idle = all(found is None or found[0].status in FINAL for found in heads)
            if is_idle and await in_thread(partial(_evict, clone, sites)):
                log.info("removed the clone %s, to keep within ACPQ_CLONES_GIB", clone)
                total -= size


def _survey(home: Home) -> list[tuple[Path, int, list[tuple[LocalWorktree, WorktreeRecord]]]]:
    sites: dict[Path, list[tuple[LocalWorktree, WorktreeRecord]]] = {}
    for path in sites_directory(home).glob("*.json"):
        # Git's own list of worktrees keeps the clone of a note that is skipped here.
        with skipping_on_error(str(path)):
            if note := (site := LocalWorktree(home, path.stem, os.environ)).read():
                sites.setdefault(Path(note.git_dir).parent.parent, []).append((site, note))
    found = []
    for clone in sorted(clones_directory(home).glob("[!.]*"), key=os.path.getmtime):
        own = sites.get(clone, [])
        found.append((clone, _size(clone) + sum(_size(site.directory) for site, _ in own), own))
    return found


def _evict(clone: Path, sites: list[tuple[LocalWorktree, WorktreeRecord]]) -> bool:
    for site, note in sites:
        remove(site, note, is_cleaned=True)
    with held(clone):
        if any((clone / "worktrees").glob("*")):
            return False
        # Half a clone must never stand under a clone's name.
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
