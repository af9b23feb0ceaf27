"""Removing worktrees, but never work that is stored nowhere else."""

import logging
import os
import shutil
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from acpq.bus.records.cleaning import read_head
from acpq.bus.records.loops import read_loop
from acpq.bus.records.worktrees import is_discarded
from acpq.bus.store import Store
from acpq.config.home import Home
from acpq.errors import AcpqError, BrokerError
from acpq.git.repository import Repository, object_id
from acpq.git.snapshots import in_thread
from acpq.history.journal import read_history
from acpq.util.ids import check_id
from acpq.wire.outcomes import FINAL
from acpq.wire.runs import RunHead
from acpq.git.local_worktree import LocalWorktree, WorktreeRecord, worktrees_directory

log = logging.getLogger("acpq.worker")


async def remove_finished(
    home: Home, store: Store, worktrees: Iterable[tuple[str, int]]
) -> set[tuple[str, int]]:
    """Remove the worktrees that are finished with. Return those that need no further check."""
    heads: dict[str, RunHead | None] = {}
    reused: dict[str, set[str]] = {}  # by run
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
                if record.run not in reused:
                    reused[record.run] = await _reused_by_retry(store, record.run, head)
                # A saved session's next turn goes on here. A control run may have opened it.
                is_sessions = head is not None and bool(head.session or head.kind == "control")
                is_needed = is_sessions or record.worktree.name in reused[record.run]
                keeps_ignored = is_needed and not is_cleaned
                await in_thread(partial(remove, local, record, keeps_ignored=keeps_ignored))
        except BrokerError:
            raise
        except AcpqError as error:
            log.warning("could not remove the worktree %s: %s", local.directory, error)
        settled.add(key)
    return settled


async def _reused_by_retry(store: Store, run: str, head: RunHead | None) -> set[str]:
    """The worktrees in which a retry would go on from a finished step, and need what that built.

    A loop's next tick takes the place of a retry, so its failed runs must not pile up.
    """
    if head is None or head.cleaned or head.loop:
        return set()
    if head.status == "completed" and not head.failed_branches:
        return set()
    results = [finished.result for finished in (await read_history(store, run)).finished]
    steps = [(result.worktree.name, result.outcome) for result in results if result.worktree]
    built = {name for name, outcome in steps if outcome == "ok"}
    if head.status == "completed":  # Only the branches that failed are redone.
        return built & {name for name, outcome in steps if outcome != "ok"}
    return built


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
    local: LocalWorktree, seen: WorktreeRecord, *, keeps_ignored: bool = False, force: bool = False
) -> None:
    with local.lock() as record:
        if record != seen:
            return
        if record.is_whole and local.directory.exists() and not force:
            if unsaved := local.unsaved_changes(record):
                log.warning("%s has %s, so it is kept", local.directory, unsaved)
                return
            if keeps_ignored and _has_ignored_files(local.repository(record)):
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


def _has_ignored_files(repository: Repository) -> bool:
    flags = ("--others", "--ignored", "--exclude-standard", "--directory", "--no-empty-directory")
    return bool(repository.text("ls-files", *flags))
