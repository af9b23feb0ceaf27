"""Removing worktrees, but never work that is stored nowhere else."""

import logging
import os
import shutil
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from acpq.bus.cleaning import read_head
from acpq.bus.loops import read_loop
from acpq.bus.store import Store
from acpq.errors import AcpqError, BrokerError
from acpq.git.repository import Repository, object_id
from acpq.git.snapshots import in_thread
from acpq.home import Home
from acpq.ids import check_id
from acpq.wire.outcomes import FINAL
from acpq.wire.runs import RunHead
from acpq_worker.trees.site import Site, SiteNote

log = logging.getLogger("acpq.worker")


async def tidy(home: Home, store: Store, sites: Iterable[tuple[str, int]]) -> set[tuple[str, int]]:
    """Remove those that may go, and give those that need no second look."""
    heads: dict[str, RunHead | None] = {}
    settled = set()
    for key in sites:
        site = Site(home, key[0], os.environ)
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


def remove(site: Site, seen: SiteNote, *, is_cleaned: bool) -> None:
    with site.held() as note:
        if note != seen:
            return
        if note.is_whole and site.directory.exists():
            if site.has_unsaved_changes(note) or _has_nested_repository(site, note):
                log.warning("%s has changes that no step stored, so it is kept", site.directory)
                return
            if not is_cleaned and _has_ignored_files(site.repository(note)):
                return
        if Path(note.git_dir).exists():
            _unregister(site, note)
        shutil.rmtree(site.directory, ignore_errors=True)
        site.note_path.unlink()


def _unregister(site: Site, note: SiteNote) -> None:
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


def _has_nested_repository(site: Site, note: SiteNote) -> bool:
    """A snapshot has only the commit of a submodule or a clone, and none of its files."""
    entries = site.repository(note).text("ls-files", "--stage", "-z").split("\0")
    paths = (entry.partition("\t")[2] for entry in entries if entry.startswith("160000 "))
    return any(os.path.lexists(site.directory / path / ".git") for path in paths)


def _has_ignored_files(repository: Repository) -> bool:
    flags = ("--others", "--ignored", "--exclude-standard", "--directory", "--no-empty-directory")
    return bool(repository.text("ls-files", *flags))
