"""Submodules, and other repositories inside a worktree. A git tree has only their commit ids."""

import os

from acpq.errors import AcpqError
from acpq.git.history import left_behind
from acpq.git.repository import SUBMODULE_MODE, Repository, TreeEntry, object_id, printable
from acpq.git.staging import StagingIndex, read_index, with_entries
from acpq.git.submodules import git_dirs_under, may_run_commands
from acpq.wire.worktrees import Snapshot


def nested_work(stage: StagingIndex, baseline: str) -> tuple[str, ...]:
    """The nested repositories that hold files or commits which exist nowhere else."""
    repository = stage.repository
    found = [path for path in stage.submodules(baseline) if _has_work(repository, path, baseline)]
    if stage.omissions:  # Git cannot add a repository that has no commit, and lists it as `NAME/`.
        others = repository.text("ls-files", "-z", "-o", "--exclude-standard", index=stage.index)
        found += [path[:-1] for path in others.split("\0") if path.endswith("/")]
    modules = repository.git_dir / "modules"
    for git_dir in git_dirs_under(modules):
        name = str(git_dir.relative_to(modules)).replace("/modules/", "/")
        inner = Repository(git_dir, git_dir, repository.variables)
        if _has_work_without_checkout(
            repository, inner, recorded_commit(repository, name, baseline)
        ):
            found.append(name)
    return tuple(sorted(set(map(printable, found))))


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


def with_submodules_of_baseline(
    repository: Repository, files: str, start: Snapshot, head: str, baseline: str
) -> str:
    """A merge that moves a submodule leaves its checkout behind, which is not the run's change."""
    behind = changed_submodules(repository, baseline, files)
    if not behind:
        return files
    moved = repository.differences(start.files, files) | repository.differences(baseline, head)
    return with_entries(repository, files, {p: e for p, e in behind.items() if p not in moved})


def _has_work(repository: Repository, path: str, baseline: str) -> bool:
    directory = repository.root / path
    if not os.path.lexists(directory / ".git"):
        # Git does not look at files in the directory of a submodule that is not checked out.
        return directory.is_dir() and any(directory.iterdir())
    recorded = recorded_commit(repository, path, baseline)
    if not recorded and not _is_declared(repository, path):
        return True
    try:
        inner = Repository.around(directory, repository.variables)
        if inner.root != directory.resolve() or may_run_commands(repository, inner):
            return True
        own_files = ("--untracked-files=normal", "--ignore-submodules=dirty")
        if inner.text("--no-optional-locks", "status", "--porcelain", *own_files):
            return True
        deeper = [entry.path for entry in read_index(inner) if entry.is_submodule]
        if any(_has_work(inner, each, inner.head()) for each in deeper):
            return True
        return has_unpushed_commits(inner, recorded)
    except AcpqError:
        return True  # What git cannot read may still be somebody's work.


def _has_work_without_checkout(parent: Repository, inner: Repository, recorded: list[str]) -> bool:
    """`git submodule deinit` and `git rm` remove a submodule's files, and leave its commits."""
    try:
        checkout = inner.text("config", "--default=", "core.worktree")
        if checkout and os.path.lexists(inner.git_dir / checkout / ".git"):
            return False
        return may_run_commands(parent, inner) or has_unpushed_commits(inner, recorded)
    except AcpqError:
        return True


def has_unpushed_commits(inner: Repository, recorded: list[str]) -> bool:
    """This includes commits that HEAD has left behind, as it does at `git submodule update`."""
    kept = ("--remotes", *recorded)
    local = ("HEAD", "--branches", "refs/stash", *left_behind(inner, kept), "--not", *kept)
    return bool(inner.text("rev-list", "--ignore-missing", "--max-count=1", *local, "--"))


def recorded_commit(repository: Repository, path: str, baseline: str) -> list[str]:
    """The commit that the baseline has for the submodule, if any."""
    query = ("rev-parse", "-q", "--verify", f"{object_id(baseline)}:{path}")
    return repository.run(*query, allowed=(0, 1)).stdout.decode().split()


def _is_declared(repository: Repository, path: str) -> bool:
    query = ("--file", ".gitmodules", "--fixed-value", "--get-regexp", r"\.path$", path)
    return not repository.run("config", *query, allowed=(0, 1, 128)).returncode
