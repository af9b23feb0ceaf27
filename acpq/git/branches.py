"""Naming a worktree's branch, and finding where a branch is checked out."""

import os
from itertools import count

from acpq.git.repository import Repository, printable


def local_branches(repository: Repository) -> dict[str, str]:
    """Each branch's name, without `refs/heads/`, and its commit."""
    listed = repository.text("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads")
    pairs = (line.rpartition(" ") for line in listed.split("\n") if line)
    return {printable(name).removeprefix("refs/heads/"): commit for name, _, commit in pairs}


def free_branch(repository: Repository, wanted: str, snapshot: str, *, is_ours: bool) -> str:
    """`acpq/RUN`, or if a branch is in its way `acpq-2/RUN`, `acpq-3/RUN` and so on.

    Git cannot have both `a` and `a/b`, nor on some file systems both `A` and `a/b`. A branch with
    exactly that name is reused only if it `is_ours`, or if the snapshot has all of its commits.
    """
    existing = {name.casefold(): tip for name, tip in local_branches(repository).items()}

    def is_free(name: str) -> bool:
        if tip := existing.get(name := name.casefold()):
            return (is_ours and name == wanted.casefold()) or repository.is_ancestor(tip, snapshot)
        return not any(name.startswith(f"{o}/") or o.startswith(f"{name}/") for o in existing)

    if is_free(wanted):
        return wanted
    rest = wanted.partition("/")[2]
    return next(filter(is_free, (f"acpq-{number}/{rest}" for number in count(2))))


def checkout_with(repository: Repository, branch: str) -> Repository | None:
    """Whichever of the repository's checkouts is on the branch, or is rebasing or bisecting it."""
    if repository.branch() == branch:
        return repository
    for entry in repository.text("worktree", "list", "--porcelain", "-z").split("\0\0"):
        first, *facts = entry.split("\0")
        path = first.removeprefix("worktree ")
        may_have_it = f"branch {branch}" in facts or "detached" in facts
        if may_have_it and os.path.exists(f"{path}/.git"):
            other = Repository.around(path, repository.variables)
            if other.branch() == branch:
                return other
    return None
