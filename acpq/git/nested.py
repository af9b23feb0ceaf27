"""Submodules, and other repositories inside a worktree. A git tree has only their commit ids."""

import os

from acpq.errors import AcpqError
from acpq.git.repository import SUBMODULE_MODE, Repository, TreeEntry, object_id, printable
from acpq.git.staging import StagingIndex, read_index, with_entries
from acpq.wire.worktrees import Snapshot

# Filters, and what makes git fetch a missing object by itself.
_RUNS_COMMANDS = r"^(filter\.|extensions\.partialclone|remote\..*\.(promisor|partialclonefilter))"


def nested_work(stage: StagingIndex, baseline: str) -> tuple[str, ...]:
    """The nested repositories that hold files or commits which exist nowhere else."""
    repository = stage.repository
    found = [
        entry.path
        for entry in read_index(repository, stage.index)
        if entry.is_submodule and _has_work(repository, entry.path, baseline)
    ]
    if stage.omissions:  # Git cannot add a repository that has no commit, and lists it as `NAME/`.
        others = repository.text("ls-files", "-z", "-o", "--exclude-standard", index=stage.index)
        found += [path[:-1] for path in others.split("\0") if path.endswith("/")]
    return tuple(sorted(map(printable, found)))


def changed_submodules(repository: Repository, before: str, after: str) -> dict[str, TreeEntry]:
    """The nested repositories that were added, moved or removed, with what `before` has there."""
    return {
        path: old
        for path, (old, new) in repository.differing_entries(before, after).items()
        if SUBMODULE_MODE in (old.mode, new.mode)
    }


def with_submodules_of_start(repository: Repository, files: str, start: Snapshot) -> str:
    """A worktree cannot hold the uncommitted state of its source's nested repositories.

    Without this, the run would seem to have removed them or moved them back.
    """
    if start.layer is None:
        return files
    if not (uncommitted := changed_submodules(repository, start.files, start.head)):
        return files
    touched = repository.differences(start.head, files)
    untouched = {
        path: entry
        for path, entry in uncommitted.items()
        if not any(f"{other}/".startswith(f"{path}/") for other in touched)
    }
    return with_entries(repository, files, untouched)


def _has_work(repository: Repository, path: str, baseline: str) -> bool:
    directory = repository.root / path
    if not os.path.lexists(directory / ".git"):
        # Git does not look at files in the directory of a submodule that is not checked out.
        return directory.is_dir() and any(directory.iterdir())
    asked = ("rev-parse", "-q", "--verify", f"{object_id(baseline)}:{path}")
    recorded = repository.run(*asked, allowed=(0, 1)).stdout.decode().split()
    if not recorded and not _is_declared(repository, path):
        return True
    try:
        inner = Repository.around(directory, repository.variables)
        if inner.root != directory.resolve() or _may_run_commands(inner):
            return True
        own_files = ("--untracked-files=normal", "--ignore-submodules=dirty")
        if inner.text("--no-optional-locks", "status", "--porcelain", *own_files):
            return True
        deeper = [entry.path for entry in read_index(inner) if entry.is_submodule]
        if any(_has_work(inner, each, inner.head()) for each in deeper):
            return True
        local = ("HEAD", "--branches", "refs/stash", "--not", "--remotes", *recorded)
        return bool(inner.text("rev-list", "--ignore-missing", "--max-count=1", *local, "--"))
    except AcpqError:
        return True  # What git cannot read may still be somebody's work.


def _may_run_commands(inner: Repository) -> bool:
    """An agent can write a nested repository's configuration, and acpq's git is in no sandbox."""
    query = ("--show-scope", "--name-only", "--get-regexp", _RUNS_COMMANDS)
    found = inner.run("config", *query, allowed=(0, 1)).stdout.splitlines()
    return any(line.startswith((b"local", b"worktree")) for line in found)


def _is_declared(repository: Repository, path: str) -> bool:
    query = ("--file", ".gitmodules", "--fixed-value", "--get-regexp", r"\.path$", path)
    return not repository.run("config", *query, allowed=(0, 1, 128)).returncode
