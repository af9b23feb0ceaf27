"""Taking what a set-up command left out of the agent's commits, before they are stored.

The worktree keeps the agent's own commits. Bundles, and so pushes and merges, have only the copies.
"""

import os
from collections.abc import Sequence

from msgspec import Struct

from acpq.git.history import parents_of
from acpq.git.repository import SUBMODULE_MODE, Repository, TreeEntry, printable
from acpq.git.setup_changes import SetupChange, SetupChanges, changes_between, without_setup_changes
from acpq.git.staging import with_entries
from acpq.wire.worktrees import Snapshot


class CleanedCommits(Struct, frozen=True):
    """Of a worktree and its submodules."""

    copies: dict[str, str] = {}  # by the agent's commit
    # What was taken out, by the repository's folder. Later commits still have that, even after the
    # command has run again and left something else.
    undone: dict[str, tuple[SetupChange, ...]] = {}


class CommitCleaner:
    """Makes the copies during one reading of a worktree and its submodules."""

    def __init__(self, worktree: Repository, before: CleanedCommits) -> None:
        self._root = worktree.root
        self._copies = dict(before.copies)
        self._undone = dict(before.undone)

    @property
    def cleaned(self) -> CleanedCommits:
        return CleanedCommits(self._copies, self._undone)

    def folder_of(self, repository: Repository) -> str:
        return printable(str(repository.root.relative_to(self._root)))

    def head_without_setup(
        self,
        repository: Repository,
        start: Snapshot,
        last: Snapshot,
        head: str,
        others: Sequence[str],
        changes: SetupChanges,
    ) -> str:
        """The commit to store for `head`. `others` name the commits that are not the run's."""
        if last.head in (head, self._copies.get(head)):
            return last.head
        if not changes and not self._copies:
            return head
        history = parents_of(repository, [head], [last.head, start.head, *others])
        for commit, parents in history.items():
            # No ref holds a copy, so `git gc` may have dropped one that was never stored.
            if commit in self._copies and repository.commit_at(self._copies[commit]):
                continue
            committed = repository.tree_of(commit)
            files = self._without_setup(repository, start, committed, changes)
            new_parents = list(dict.fromkeys(self._copies.get(each, each) for each in parents))
            if (files, new_parents) != (committed, parents):
                self._copies[commit] = changed_commit(repository, commit, files, new_parents)
        return self._copies.get(head, head)

    def with_copied_submodules(self, repository: Repository, earlier: str, files: str) -> str:
        """The tree `files`, with each submodule that moved since `earlier` at its commit's copy."""
        if not self._copies:
            return files
        links = {
            path: TreeEntry(SUBMODULE_MODE, self._copies[now.object])
            for path, (_, now) in repository.differing_entries(earlier, files).items()
            if now.mode == SUBMODULE_MODE and now.object in self._copies
        }
        return with_entries(repository, files, links)

    def _without_setup(
        self, repository: Repository, start: Snapshot, committed: str, changes: SetupChanges
    ) -> str:
        folder = self.folder_of(repository)
        undone_before = self._undone.get(folder, ())
        earlier = {(os.fsdecode(each.path), each.after): each.before for each in undone_before}
        entries = repository.differing_entries(start.base, committed)
        undone = {p: earlier[p, now] for p, (_, now) in entries.items() if (p, now) in earlier}
        others = {path: change for path, change in changes.items() if path not in undone}
        files = without_setup_changes(repository, committed, start.head, others)
        if new := changes_between(repository, files, committed):
            self._undone[folder] = (*undone_before, *new)
        files = with_entries(repository, files, undone)
        return self.with_copied_submodules(repository, start.base, files)


def changed_commit(
    repository: Repository,
    commit: str,
    files: str,
    parents: Sequence[str],
    message: bytes | None = None,
) -> str:
    """The commit with other files and parents, or its parent if no change is left.

    The same input always gives the same id. A signature would no longer fit, and is dropped.
    """
    if len(parents) == 1 and files == repository.tree_of(parents[0]):
        return parents[0]
    header, _, own_message = repository.run("cat-file", "commit", commit).stdout.partition(b"\n\n")
    kept = (b"author ", b"committer ", b"encoding ")
    lines = [
        f"tree {files}".encode(),
        *(f"parent {parent}".encode() for parent in parents),
        *(line for line in header.split(b"\n") if line.startswith(kept)),
    ]
    content = b"\n".join([*lines, b"", own_message if message is None else message])
    made = repository.run("hash-object", "-t", "commit", "-w", "--stdin", stdin=content)
    return made.stdout.decode().strip()
