"""Pushes of a worktree's changes, as data."""

from msgspec import Struct

from acpq.wire import Wire


class PushedCommit(Wire, frozen=True):
    """A commit that acpq has pushed, or was about to push."""

    commit: str
    branch: str
    snapshots: tuple[str, ...]  # the commits of the worktree's snapshots whose work it has
    creates_branch: bool = False


class PushResult(Struct, frozen=True, kw_only=True, rename="camel"):
    item: str | None  # None for the run's own worktree
    url: str
    branch: str
    commit: str
    is_new: bool  # False if the branch had the changes already


class PullResult(Struct, frozen=True, kw_only=True):
    commit: str | None  # where the branch is on `origin`; None if there is no such branch
    conflicts: list[str] = []  # the files of a merge that is still to be finished
