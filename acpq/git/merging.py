"""Bringing worktrees' changes into a checkout: all of them, or none."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from acpq.errors import ConflictError, GitError
from acpq.git.nested import changed_submodules
from acpq.git.repository import Repository, locked, object_id, printable
from acpq.git.staging import StagingIndex, staged, update_index, with_entries

_USAGE_EXIT = 129


class TreeChange(NamedTuple):
    """Two git trees."""

    before: str
    after: str


def write_patch(
    repository: Repository,
    change: TreeChange,
    into: IO[bytes],
    prefix: str = "",
    *,
    with_binary: bool = True,
) -> None:
    """In the form that `git apply` takes. `prefix` goes before each path."""
    flags = ["-p", "--no-ext-diff", "--no-textconv", "--no-color"]
    flags += ["--binary"] if with_binary else []
    # Git would not put the prefix on the lines that name a rename.
    flags += [f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}"] if prefix else ["-M"]
    ends = map(object_id, change)
    repository.run("diff-tree", *flags, "--ignore-submodules=none", *ends, stdout=into)


def patch_size(repository: Repository, change: TreeChange) -> int:
    with repository.scratch_file() as file:
        write_patch(repository, change, file)
        return file.tell()


def without_submodules(repository: Repository, change: TreeChange) -> TreeChange:
    """The change, with each submodule left at the commit that it had before."""
    moved = changed_submodules(repository, *change)
    return TreeChange(change.before, with_entries(repository, change.after, moved))


@contextmanager
def planned(
    repository: Repository, changes: Sequence[TreeChange]
) -> Iterator[Callable[[], list[str]]]:
    """Raise a conflict now, or give a function that writes the merged files and lists them.

    HEAD and the index are left alone.
    """
    with locked(repository.git_dir, os.O_RDONLY), staged(repository, with_hidden=True) as stage:
        stage.keep(tree for change in changes for tree in change)
        merged = stage.files
        for change in changes:
            merged = merged_tree(repository, merged, change)
        differences = repository.differences(stage.files, merged)
        if blocked := _blocked(stage, differences):
            raise ConflictError([printable(path) for path in blocked])

        def write() -> list[str]:
            # Outside a sparse checkout too, a change must be written to disk, or it would be lost.
            outside = stage.left_out & differences.keys()
            update_index(repository, "--no-skip-worktree", outside, stage.index)
            # Git checks every file before it writes the first.
            flags = ("-m", "-u", "--no-sparse-checkout")
            repository.run("read-tree", *flags, stage.files, merged, index=stage.index)
            update_index(repository, "--no-skip-worktree", outside)
            return [printable(path) for path in differences]

        yield write


def is_in_files(repository: Repository, change: TreeChange) -> bool:
    """Whether the checkout's files have the whole change already."""
    with staged(repository, with_hidden=True) as stage:
        stage.keep(change)
        try:
            merged = merged_tree(repository, stage.files, without_submodules(repository, change))
        except ConflictError:
            return False
        return merged == stage.files


def merged_tree(repository: Repository, ours: str, change: TreeChange) -> str:
    base = repository.commit(change.before)
    sides = repository.commit(ours, base), repository.commit(change.after, base)
    merged, conflicts = merge_commits(repository, *sides)
    if conflicts is not None:
        for side in sides:  # A file that meets a directory is reported under another name.
            conflicts = [path.removesuffix(f"~{side}") for path in conflicts]
        raise ConflictError([printable(path) for path in dict.fromkeys(conflicts)])
    return merged


def merge_commits(repository: Repository, ours: str, theirs: str) -> tuple[str, list[str] | None]:
    """The merged tree, and the paths that conflict, or None if the merge is clean."""
    flags = ("--write-tree", "--name-only", "--no-messages", "--allow-unrelated-histories", "-z")
    sides = object_id(ours), object_id(theirs)
    done = repository.run("merge-tree", *flags, *sides, allowed=(0, 1, _USAGE_EXIT))
    if done.returncode == _USAGE_EXIT:
        raise GitError("merging changes needs git 2.38; upgrade it, or use `acpq runs diff`")
    merged, *conflicts = os.fsdecode(done.stdout).rstrip("\0").split("\0")
    return object_id(merged), conflicts if done.returncode else None


def merge_preferring(repository: Repository, ours: str, theirs: str, winner: str) -> str:
    """A merge commit, in which each file that conflicts is as in `winner`."""
    tree, conflicts = merge_commits(repository, ours, theirs)
    if conflicts:
        entries = repository.differing_entries(tree, winner)
        resolved = {path: entries[path][1] for path in conflicts if path in entries}
        tree = with_entries(repository, tree, resolved)
    return repository.commit(tree, ours, theirs)


def _blocked(stage: StagingIndex, differences: dict[str, str]) -> list[str]:
    """Ignored files where new ones are to go, which git would overwrite."""
    root, blocked = stage.repository.root, []
    for added in (Path(path) for path, status in differences.items() if status == "A"):
        there = [Path(top, name) for top, _, names in os.walk(root / added) for name in names] or [
            root / path for path in (added, *added.parents[:-1])
        ]
        for path in there:
            name = str(path.relative_to(root))
            if (path.is_symlink() or path.is_file()) and differences.get(name) != "D":
                blocked.append(name)
    return list(dict.fromkeys(blocked))
