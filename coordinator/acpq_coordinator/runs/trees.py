"""Which worktree each branch works in, and what it is called."""

from msgspec import Struct
from msgspec.structs import replace

from acpq.wire.jobs import Result
from acpq.wire.runs import Spec
from acpq.wire.trees import Origin, Worktree


class Footing(Struct, frozen=True):
    """A branch's part in the run's worktrees."""

    item: str = ""
    forks: int = 0  # those of its forks so far that led to worktrees
    owner: str | None = None  # the branch whose worktree it works in
    is_shared: bool = False  # other branches may work there at the same time
    worktree: Worktree | None = None  # if it is the owner
    origin: Origin | None = None  # its files after its last step, for a fork to start from


def of_root(run: str, spec: Spec, branch: str) -> Footing:
    if (origin := spec.options.worktree) is None:
        return Footing()
    first = spec.options.owner or spec.first_run or run
    return Footing(owner=branch, worktree=Worktree(first, "", f"acpq/{first}", origin))


def of_subflow(parent: Footing) -> Footing:
    return replace(parent, worktree=None, origin=None)


def of_fork(run: str, spec: Spec, branch: str, parent: Footing, *, is_own: bool) -> Footing:
    """Item 2 is `2`, of a later fork `2.2`, `3.2` and so on, and within item 0 it is `0-2`."""
    index = branch.rpartition(".")[2]
    item = f"{parent.forks + 1}.{index}" if parent.forks else index
    item = f"{parent.item}-{item}" if parent.item else item
    if not is_own:
        return Footing(item, owner=parent.owner, is_shared=True)
    assert parent.origin is not None
    first = spec.first_run or run
    # Git cannot have both acpq/RUN and acpq/RUN/ITEM.
    git_branch = f"acpq/{first}{'-' if spec.options.worktree else '/'}{item}"
    return Footing(item, owner=branch, worktree=Worktree(first, item, git_branch, parent.origin))


def after_step(footing: Footing, result: Result) -> Footing:
    if worktree := result.worktree:
        return replace(footing, origin=replace(worktree.origin, start=worktree.latest))
    return replace(footing, origin=result.origin) if result.origin else footing


def after_saving(owner: Footing, saved: Worktree) -> Footing:
    """The results of branches that share a worktree come in any order."""
    is_stale = owner.worktree is None or saved.is_behind(owner.worktree)
    return owner if is_stale else replace(owner, worktree=saved)


def after_gathering(parent: Footing, children: list[Footing], *, is_fork: bool) -> Footing:
    if not is_fork:
        return replace(parent, forks=children[0].forks)
    had_worktrees = any(child.worktree or child.forks for child in children)
    return replace(parent, forks=parent.forks + 1) if had_worktrees else parent
