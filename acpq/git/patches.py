"""Summing up a change, and leaving some of its files out."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import IO

from msgspec import structs

from acpq.errors import GitError
from acpq.git.merging import TreeChange
from acpq.git.repository import Repository, error_text, object_id, run_git
from acpq.git.staging import with_entries
from acpq.git.submodule_changes import SubmoduleChange


def stat_of(patch: IO[bytes], variables: Mapping[str, str]) -> str:
    if not os.fstat(patch.fileno()).st_size:
        return ""
    # Within a repository, git would count only the files under the current directory.
    done = run_git(["-C", os.sep, "apply", "--stat", "--whitespace=nowarn"], variables, patch)
    if done.returncode:
        raise GitError(f"git cannot sum up the patch: {error_text(done)}; leave out --stat")
    return done.stdout.decode(errors="replace")


def matches(path: str, patterns: Collection[str]) -> bool:
    """As for `git apply --exclude`, `*` matches `/` too. A directory stands for its files."""
    names = (pattern.removeprefix("./").rstrip("/") for pattern in patterns)
    return any(
        path == name or fnmatchcase(path, name) or fnmatchcase(path, f"{name}/*") for name in names
    )


def without_paths(
    repository: Repository, change: TreeChange, patterns: Sequence[str], prefix: str = ""
) -> TreeChange:
    """A renamed file is left out under both names, or the change would only delete it."""
    if not patterns:
        return change
    entries = repository.differing_entries(*change)
    excluded = {path for path in entries if matches(prefix + path, patterns)}
    flags = ("-r", "-z", "--name-status", "--find-renames", "--diff-filter=R")
    fields = repository.text("diff-tree", *flags, *map(object_id, change)).split("\0")
    for names in zip(fields[1::3], fields[2::3], strict=True):
        if not excluded.isdisjoint(names):
            excluded.update(names)
    restored = {path: entries[path][0] for path in excluded}
    return TreeChange(change.before, with_entries(repository, change.after, restored))


def submodules_without(
    changes: Sequence[SubmoduleChange], patterns: Sequence[str]
) -> list[SubmoduleChange]:
    """A submodule with an excluded file keeps its HEAD, since newer commits have that file."""
    included = []
    for change in (each for each in changes if not matches(each.path, patterns)):
        stored = change.stored
        files = without_paths(change.holder, change.trees, patterns, f"{change.path}/").after
        if files != stored.snapshot.files:
            snapshot = structs.replace(stored.snapshot, files=files, head=stored.first_head)
            stored = structs.replace(stored, snapshot=snapshot)
        included.append(replace(change, stored=stored))
    return included
