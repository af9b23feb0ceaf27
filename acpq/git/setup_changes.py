"""Keeping what a set-up command left in a worktree out of the run's change."""

import os
from collections.abc import Mapping

from msgspec import Struct

from acpq.git.merging import merge_preferring
from acpq.git.repository import Repository, TreeEntry, object_id
from acpq.git.staging import with_entries

# For each path, the entry before the command and the entry after it.
SetupChanges = Mapping[str, tuple[TreeEntry, TreeEntry]]


class SetupChange(Struct, frozen=True, array_like=True):
    path: bytes  # A file's name need not be UTF-8.
    before: TreeEntry
    after: TreeEntry


def changes_between(repository: Repository, before: str, after: str) -> tuple[SetupChange, ...]:
    entries = repository.differing_entries(before, after)
    return tuple(SetupChange(os.fsencode(path), *pair) for path, pair in entries.items())


def without_setup_changes(
    repository: Repository, files: str, last: str, changes: SetupChanges
) -> str:
    """The tree `files` with the command's changes undone. `last` is the last stored tree.

    Of a file that was changed again later, only the later edit stays. If the two edits overlap,
    or the command created the file, the whole file stays.
    """
    undone, edited_again = {}, {}
    for path, (_, now) in repository.differing_entries(last, files).items():
        if path in changes:
            before, after = changes[path]
            if now == after:
                undone[path] = before
            elif all(entry.mode.startswith("100") for entry in (before, after, now)):
                edited_again[path] = before, after
    files = with_entries(repository, files, undone)
    # No commit holds the command's version of a file, so `git gc` may have dropped it.
    both = {p: pair for p, pair in edited_again.items() if all(_has(repository, e) for e in pair)}
    if not both:
        return files
    base = repository.commit(with_entries(repository, files, {p: e[1] for p, e in both.items()}))
    reverted = with_entries(repository, files, {p: e[0] for p, e in both.items()})
    ours, theirs = repository.commit(files, base), repository.commit(reverted, base)
    return repository.tree_of(merge_preferring(repository, ours, theirs, ours))


def _has(repository: Repository, entry: TreeEntry) -> bool:
    return not repository.run("cat-file", "-e", object_id(entry.object), allowed=(0, 1)).returncode
