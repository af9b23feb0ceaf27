"""Removing worktrees, but never work that is stored nowhere else."""

import logging
import os
import shutil
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Literal

from acpq.bus.records.heads import read_head
from acpq.bus.records.loops import read_loop
from acpq.bus.records.worktrees import is_discarded
from acpq.bus.store import Store
from acpq.config.home import Home
from acpq.errors import AcpqError, BrokerError
from acpq.git.ignored_files import ignored_paths
from acpq.git.local_worktree import LocalWorktree, WorktreeRecord, worktrees_directory
from acpq.git.repository import Repository, object_id
from acpq.git.snapshots import in_thread
from acpq.util.ids import check_id
from acpq.wire.outcomes import FINAL
from acpq.wire.runs import RunHead

log = logging.getLogger("acpq.worker")

KeptIgnoredFiles = Literal["none", "of_steps", "all"]


async def remove_finished(
    home: Home, store: Store, worktrees: Iterable[tuple[str, int]]
) -> set[tuple[str, int]]:
    """Remove the worktrees that are finished with. Return those that need no further check."""
    heads: dict[str, RunHead | None] = {}
    settled = set()
    for key in worktrees:
        local = LocalWorktree(home, key[0], os.environ)
        try:
            if (record := await in_thread(local.read)) is None:
                continue
            if record.run not in heads:
                found = await read_head(store, record.run)
                heads[record.run] = found[0] if found else None
            if (head := heads[record.run]) and head.status not in FINAL:
                continue
            if head and head.loop and await _is_used_by_loop(store, head.loop, record.run):
                continue
            is_cleaned = (head is not None and head.cleaned) or (
                record.worktree.has_changes and await is_discarded(store, record.worktree)
            )
            if is_cleaned or not record.worktree.has_changes:
                kept = "none" if is_cleaned else _ignored_files_to_keep(head)
                await in_thread(partial(remove, local, record, keeps_ignored=kept))
        except BrokerError:
            raise
        except AcpqError as error:
            log.warning("could not remove the worktree %s: %s", local.directory, error)
        settled.add(key)
    return settled


def _ignored_files_to_keep(head: RunHead | None) -> KeptIgnoredFiles:
    """Which ignored files keep a worktree that has no changes, until its run is cleaned."""
    if head is None:
        return "none"
    # A saved session's next turn goes on here. A control run may have opened it.
    if head.session or head.kind == "control":
        return "all"
    # A loop makes a worktree at every tick, and would fill the disk.
    return "none" if head.loop else "of_steps"


async def _is_used_by_loop(store: Store, loop_id: str, run: str) -> bool:
    """A loop's conditions and hooks work in the worktree after its run has ended."""
    if (loop := await read_loop(store, loop_id)) is None:
        return False
    return any(tick.run == run for tick in loop.ticks) or check_id(run, "hook") in loop.hooks


def on_disk(home: Home) -> list[tuple[LocalWorktree, WorktreeRecord]]:
    records = sorted(worktrees_directory(home).glob("*.json"))
    worktrees = (LocalWorktree(home, path.stem, os.environ) for path in records)
    return [
        (local, record)
        for local in worktrees
        if local.directory.exists() and (record := local.read())
    ]


def why_kept(local: LocalWorktree, record: WorktreeRecord) -> str:
    """Why a worktree is still there, though its run was cleaned."""
    try:
        unsaved = local.unsaved_changes(record)
    except AcpqError:
        return "git cannot read it"
    return f"it has {unsaved}" if unsaved else "its run is gone"


def remove(
    local: LocalWorktree,
    seen: WorktreeRecord,
    *,
    keeps_ignored: KeptIgnoredFiles = "none",
    force: bool = False,
) -> None:
    with local.lock() as record:
        if record != seen:
            return
        if record.is_whole and local.directory.exists() and not force:
            if unsaved := local.unsaved_changes(record):
                log.warning("%s has %s, so it is kept", local.directory, unsaved)
                return
            if keeps_ignored == "all" and ignored_paths(local.repository(record)):
                return
            if keeps_ignored == "of_steps" and local.ignored_work(record):
                return
        if Path(record.git_dir).exists():
            _unregister(local, record)
        # If this fails the record remains, and the directory is still listed.
        _remove_directory(local.directory)
        local.record_path.unlink()


def _remove_directory(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    if not directory.exists():
        return
    # Some tools, such as Go, make their caches read-only.
    directory.chmod(0o700)
    for top, folders, _ in os.walk(directory):
        for folder in (Path(top, name) for name in folders):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(directory)


def _unregister(local: LocalWorktree, record: WorktreeRecord) -> None:
    # The checkout that the worktree came from may be gone while its repository remains.
    common = Path(record.git_dir).parent.parent
    repository, latest = Repository(common, common, local.variables), record.worktree.latest
    branch = record.worktree.git_branch
    with repository.exclusive():
        shutil.rmtree(record.git_dir)
        tip = repository.commit_at(f"refs/heads/{branch}")
        if not tip or not latest:
            return
        tip = record.cleaned.copies.get(tip, tip)
        has_snapshot = repository.commit_at(object_id(latest.commit))
        is_known = has_snapshot and repository.commit_at(tip)
        if tip == latest.head or (is_known and repository.is_ancestor(tip, latest.commit)):
            # Git itself keeps a branch that is checked out.
            repository.run("branch", "-D", "--", branch, allowed=(0, 1))
