"""Merging a branch on `origin` into a run's worktree, whose own work is usually not committed."""

import os
import re
from collections.abc import Callable, Collection
from dataclasses import replace

from acpq.errors import FinalError
from acpq.git.identity import check_identity
from acpq.git.remote_branches import RemoteBranch
from acpq.git.remotes import download_lfs
from acpq.git.repository import Repository, error_text, printable
from acpq.git.unfinished import operation_under_way
from acpq.wire.pushes import PullResult

_CONFLICT_MARKER = re.compile(rb"^(<{7}|>{7}) ", re.MULTILINE)


def merge_branch(
    remote: RemoteBranch, commit_work: Callable[[str], str | None], pushed: Collection[str]
) -> PullResult:
    """`remote.repository` is the worktree.

    `commit_work` is given the branch's commit, and makes a commit of the worktree's changes, if it
    has any. `pushed` are the commits that the worktree has pushed.
    """
    worktree = replace(remote.repository, is_as_user=True)
    if (tip := remote.fetch()) is None:
        return PullResult(commit=None)
    # This ref is the evidence that the branch's commits are not the run's own changes.
    worktree.run("update-ref", f"refs/remotes/origin/{remote.name}", tip)
    download_lfs(worktree, tip)
    if operation_under_way(worktree) == "merge":
        if conflicts := _finish_merge(worktree):
            return PullResult(commit=tip, conflicts=conflicts)
        return PullResult(commit=tip) if _has(worktree, tip) else _merge(worktree, remote, tip)
    if _has(worktree, tip):
        return PullResult(commit=tip)
    if work := commit_work(tip):
        worktree.run("reset", "--quiet", "--mixed", work)
    if work and work not in pushed:
        return _merge(worktree, remote, tip)
    # With nothing unpushed the branch is taken as it is, even if a person has rewritten it.
    _set_aside_leftovers(worktree, tip)
    if (done := worktree.run("reset", "--quiet", "--keep", tip, allowed=(0, 1, 128))).returncode:
        raise FinalError(f"cannot move {worktree.root} to {remote.name}: {error_text(done)}")
    return PullResult(commit=tip)


def _has(worktree: Repository, commit: str) -> bool:
    return worktree.is_ancestor(commit, worktree.head())


def _merge(worktree: Repository, remote: RemoteBranch, tip: str) -> PullResult:
    check_identity(worktree)
    _set_aside_leftovers(worktree, tip)
    flags = ("--quiet", "--ff", "--no-autostash", "-m", f"Merge origin/{remote.name}")
    done = worktree.run("merge", *flags, tip, allowed=(0, 1, 2, 128))
    conflicts = _unmerged(worktree)
    if done.returncode and not conflicts:
        raise FinalError(f"cannot merge {remote.name} in {worktree.root}: {error_text(done)}")
    return PullResult(commit=tip, conflicts=[*map(printable, conflicts)])


def _set_aside_leftovers(worktree: Repository, tip: str) -> None:
    """The run's work is in HEAD by now, so an edit is what the set-up command left.

    Git refuses to update such a file, as when both `npm install` and a person changed the lock.
    """
    edited = worktree.text("diff", "--name-only", "-z", "--diff-filter=M", "HEAD").split("\0")
    if in_the_way := worktree.differences(worktree.head(), tip).keys() & set(edited):
        paths = os.fsencode("\0".join(f":(literal){path}" for path in in_the_way))
        flags = ("--pathspec-from-file=-", "--pathspec-file-nul")
        worktree.run("checkout", "--quiet", "HEAD", *flags, stdin=paths)


def _finish_merge(worktree: Repository) -> list[str]:
    """Commit the merge, unless some files still have conflict markers. Gives those files."""
    unmerged = _unmerged(worktree)
    files = (path for path in unmerged if (worktree.root / path).is_file())
    if marked := [p for p in files if _CONFLICT_MARKER.search((worktree.root / p).read_bytes())]:
        return [*map(printable, marked)]
    if unmerged:
        worktree.run("add", "--all", "--", *(f":(literal){path}" for path in unmerged))
    worktree.run("commit", "--quiet", "--no-edit", "--cleanup=strip")
    return []


def _unmerged(worktree: Repository) -> list[str]:
    return worktree.text("diff", "--name-only", "-z", "--diff-filter=U").split("\0")[:-1]
