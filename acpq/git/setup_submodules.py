"""Keeping what a set-up command left in submodules out of the run's change."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from acpq.git.repository import Repository
from acpq.git.setup_changes import SetupChange, without_setup_changes
from acpq.git.setup_commits import CommitCleaner
from acpq.git.submodules import checked_out
from acpq.wire.worktrees import GitState, Snapshot


class FilesAndHead(NamedTuple):
    files: str
    head: str


class SubmoduleSetup(Struct, frozen=True):
    before: FilesAndHead
    after: FilesAndHead | None = None  # None until the command's end is recorded
    changes: tuple[SetupChange, ...] = ()


def submodules_before_setup(state: GitState) -> dict[str, SubmoduleSetup]:
    """By folder. A submodule that is simply at its first commit is not listed."""
    found = {}
    for each in state.submodules:
        found[each.path] = SubmoduleSetup(FilesAndHead(each.snapshot.files, each.snapshot.head))
        for path, deeper in submodules_before_setup(each.snapshot.state).items():
            found[f"{each.path}/{path}"] = deeper
    return found


def submodules_after_setup(
    worktree: Repository, state: GitState, began: Mapping[str, SubmoduleSetup]
) -> dict[str, SubmoduleSetup]:
    """By folder, those that the command has changed. `state` has all that is on disk."""
    found = {}
    for folder, inner, snapshot in _each_submodule(worktree, state, ""):
        first = FilesAndHead(inner.tree_of(snapshot.base), snapshot.base)
        before = began[folder].before if folder in began else first
        if (after := FilesAndHead(snapshot.files, snapshot.head)) == before:
            continue
        # If the command has moved HEAD, what the new commit has is no leftover to take out of it.
        moved = inner.differences(before.head, after.head)
        uncommitted = inner.differing_entries(after.head, after.files) if moved else {}
        changes = tuple(
            SetupChange(os.fsencode(path), *(uncommitted[path] if path in moved else pair))
            for path, pair in inner.differing_entries(before.files, after.files).items()
            if path not in moved or path in uncommitted
        )
        found[folder] = SubmoduleSetup(before, after, changes)
    return found


def _each_submodule(
    parent: Repository, state: GitState, prefix: str
) -> Iterator[tuple[str, Repository, Snapshot]]:
    for each in state.submodules:
        if inner := checked_out(parent, each.path):
            yield prefix + each.path, inner, each.snapshot
            yield from _each_submodule(inner, each.snapshot.state, f"{prefix}{each.path}/")


@dataclass(frozen=True)
class SubmoduleLeftovers:
    """What the command left in each submodule, for one reading of a worktree."""

    by_folder: Mapping[str, SubmoduleSetup]
    is_under_way: bool  # No step works in the worktree until the command has ended.
    commits: CommitCleaner

    def leave_out(
        self,
        inner: Repository,
        start: Snapshot,
        last: Snapshot,
        now: FilesAndHead,
        recorded: Sequence[str],
    ) -> FilesAndHead:
        """The run's own files and head. `recorded` are the commits that the parent names."""
        setup = self.by_folder.get(self.commits.folder_of(inner))
        if self.is_under_way:
            return setup.before if setup else FilesAndHead(start.files, start.head)
        changes, others, head = {}, list(recorded), now.head
        if setup:
            changes = {os.fsdecode(c.path): (c.before, c.after) for c in setup.changes}
        if head != last.head:
            others += inner.text("rev-parse", "--remotes").split()
            head = self.commits.head_without_setup(inner, start, last, head, others, changes)
        files = self.commits.with_copied_submodules(inner, last.files, now.files)
        if setup and setup.after in (now, (files, head)):
            return setup.before
        if changes:
            files = without_setup_changes(inner, files, last.files, changes)
        return FilesAndHead(files, head)
