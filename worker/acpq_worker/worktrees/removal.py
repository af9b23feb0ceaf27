"""Removing worktrees, but never work that is stored nowhere else."""

import logging
import os
import shutil
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from acpq.bus.records.cleaning import read_head
from acpq.bus.records.loops import read_loop
from acpq.bus.store import Store
from acpq.config.home import Home
from acpq.errors import AcpqError, BrokerError
from acpq.git.repository import Repository, object_id
from acpq.git.snapshots import in_thread
from acpq.util.ids import check_id
from acpq.wire.outcomes import FINAL
from acpq.wire.runs import RunHead
from acpq_worker.worktrees.local import LocalWorktree, WorktreeRecord, sites_directory

log = logging.getLogger("acpq.worker")


async def tidy(home: Home, store: Store, sites: Iterable[tuple[str, int]]) -> set[tuple[str, int]]:
    """Remove those that may go, and give those that need no second look."""
    heads: dict[str, RunHead | None] = {}
    settled = set()
    for key in sites:
        site = LocalWorktree(home, key[0], os.environ)
        try:
            if (note := await in_thread(site.read)) is None:
                continue
            if note.run not in heads:
                found = await read_head(store, note.run)
                heads[note.run] = found[0] if found else None
            if (head := heads[note.run]) and head.status not in FINAL:
                continue
            if head and head.loop and await _is_being_checked(store, head.loop, note.run):
                continue
            is_cleaned = head is not None and head.cleaned
            if is_cleaned or not note.worktree.has_changes:
                await in_thread(partial(remove, site, note, is_cleaned=is_cleaned))
        except BrokerError:
            raise
        except AcpqError as error:
            log.warning("could not remove the worktree %s: %s", site.directory, error)
        settled.add(key)
    return settled


async def _is_being_checked(store: Store, loop_id: str, run: str) -> bool:
    """A loop's conditions and hooks work in the worktree after its run has ended."""
    if (loop := await read_loop(store, loop_id)) is None:
        return False
    return any(tick.run == run for tick in loop.ticks) or check_id(run, "hook") in loop.hooks


def on_disk(home: Home) -> list[tuple[LocalWorktree, WorktreeRecord]]:
    notes = sorted(sites_directory(home).glob("*.json"))
    sites = (LocalWorktree(home, path.stem, os.environ) for path in notes)
    return [(site, note) for site in sites if site.directory.exists() and (note := site.read())]


def why_kept(site: LocalWorktree, note: WorktreeRecord) -> str:
    """Why a worktree is still there, though its run was cleaned."""
    try:
        unsaved = site.unsaved_changes(note)
    except AcpqError:
        return "git cannot read it"
    return f"it has {unsaved}" if unsaved else "its run is gone"


def remove(
    site: LocalWorktree, seen: WorktreeRecord, *, is_cleaned: bool, force: bool = False
) -> None:
    with site.held() as note:
        if note != seen:
            return
        if note.is_whole and site.directory.exists() and not force:
            if unsaved := site.unsaved_changes(note):
                log.warning("%s has %s, so it is kept", site.directory, unsaved)
                return
            if not is_cleaned and _has_ignored_files(site.repository(note)):
                return
        if Path(note.git_dir).exists():
            _unregister(site, note)
        # If this fails the note stays, and so the directory is still listed.
        _remove_directory(site.directory)
        site.note_path.unlink()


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


def _unregister(site: LocalWorktree, note: WorktreeRecord) -> None:
    # The checkout that it came from may be gone, and the repository still there.
    common = Path(note.git_dir).parent.parent
    repository, latest = Repository(common, common, site.variables), note.worktree.latest
    branch = note.worktree.git_branch
    with repository.alone():
        shutil.rmtree(note.git_dir)
        tip = repository.commit_at(f"refs/heads/{branch}")
        if tip and latest and repository.commit_at(object_id(latest.commit)):
            asked = repository.run(
                "merge-base", "--is-ancestor", tip, latest.commit, allowed=(0, 1)
            )
            if not asked.returncode:  # Git itself keeps a branch that is checked out.
                repository.run("branch", "-D", "--", branch, allowed=(0, 1))
        elif tip and latest and tip == latest.head:
            repository.run("branch", "-D", "--", branch, allowed=(0, 1))


def _has_ignored_files(repository: Repository) -> bool:
    flags = ("--others", "--ignored", "--exclude-standard", "--directory", "--no-empty-directory")
    return bool(repository.text("ls-files", *flags))
