"""Finding the commit that `--base` names. A remote's branch is fetched first."""

import os
import re

from acpq.errors import GitError
from acpq.git.remotes import run_remote, run_without_token
from acpq.git.repository import Repository, error_text, printable
from acpq.wire.worktrees import Snapshot

# Runs that start together fetch the same branch, and git lets only one of them move its ref.
_FETCH_TRIES = 4


def base_snapshot(repository: Repository, base: str) -> Snapshot:
    """That commit alone, without anything that is uncommitted. Call it within `in_thread`."""
    name = re.split(r"[~^]|@\{", base)[0] or "HEAD"
    suffix = base.removeprefix(name)
    remotes = repository.text("remote").splitlines()
    ref = _full_name(repository, name) or _likely_ref(repository, name, remotes)
    if tracked := _remote_branch(ref, remotes):
        _fetch(repository, *tracked)
    if (commit := repository.commit_at(ref + suffix if tracked else base)) is None:
        raise GitError(
            f"the base {base!r} is no commit in {repository.root}; give a branch, a tag or a commit"
        )
    branch = f"refs/heads/{tracked[1]}" if tracked else ref
    return Snapshot(
        commit,
        repository.tree_of(commit),
        commit,
        commit,
        branch=printable(branch) if branch.startswith("refs/heads/") else None,
        remote_branch=printable(ref) if tracked else None,
    )


def _full_name(repository: Repository, name: str) -> str:
    flags = ("--verify", "--quiet", "--symbolic-full-name", "--end-of-options")
    found = repository.run("rev-parse", *flags, name, allowed=(0, 1, 128)).stdout
    return os.fsdecode(found).strip()


def _likely_ref(repository: Repository, name: str, remotes: list[str]) -> str:
    """The ref of a remote's branch that was never fetched. A bare name stands for origin's."""
    if repository.commit_at(name):
        return ""
    short = name.removeprefix("refs/").removeprefix("remotes/")
    has_remote = any(short.startswith(f"{remote}/") for remote in remotes)
    ref = f"refs/remotes/{short}" if has_remote else f"refs/remotes/origin/{name}"
    return "" if repository.run("check-ref-format", ref, allowed=(0, 1)).returncode else ref


def _remote_branch(ref: str, remotes: list[str]) -> tuple[str, str] | None:
    """The remote and its branch. A remote's name may have slashes too."""
    for remote in sorted(remotes, key=len, reverse=True):
        if ref.startswith(prefix := f"refs/remotes/{remote}/"):
            return remote, ref.removeprefix(prefix)
    return None


def _fetch(repository: Repository, remote: str, branch: str) -> None:
    flags = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
    theirs = "HEAD" if branch == "HEAD" else f"refs/heads/{branch}"
    refspec = f"+{theirs}:refs/remotes/{remote}/{branch}"
    run = run_remote if remote == "origin" else run_without_token
    for _ in range(_FETCH_TRIES):
        done = run(repository, "fetch", *flags, "--", remote, refspec)
        if not done.returncode:
            return
        if b"cannot lock ref" not in done.stderr:
            break
    raise GitError(
        f"cannot fetch {remote}/{branch}: {error_text(done)}; "
        "check the base, and this host's access to the remote"
    )
