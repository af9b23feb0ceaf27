"""Worktrees as data: any one can be rebuilt from its source and the stored bundles."""

from typing import Literal

from acpq.wire import Wire
from acpq.wire.values import Blob, Value

# How a worktree's changes become commits on the user's branch.
Strategy = Literal["squash", "merge", "rebase"]


class Checkout(Wire, frozen=True, tag=True):
    """A repository on one host."""

    host: str
    root: str


# Where a worktree's history comes from. It is tagged, so that it can become a union.
Source = Checkout


class Layer(Wire, frozen=True):
    """A git bundle that leads to `commit` from the layer below, or from the source's history."""

    commit: str
    bundle: Blob
    below: Blob | None = None


class Snapshot(Wire, frozen=True):
    """A directory's files at one moment, committed or not."""

    commit: str  # it has `files`, and descends from `head` and from the snapshot before
    files: str  # a git tree
    head: str
    base: str  # the source's commit that the lowest layer stands on
    layer: Blob | None = None  # without it, `commit` is `base`
    number: int = 0  # of two snapshots of one worktree, the later has the higher


class Origin(Wire, frozen=True):
    """What a worktree starts from."""

    source: Source
    subdirectory: str = ""  # where steps run
    start: Snapshot | None = None  # without it, the source as the first step finds it


class Worktree(Wire, frozen=True):
    """A retry goes on in the worktrees of the run before, so they are named for the first run."""

    first_run: str
    item: str  # "" for the run's own
    git_branch: str
    origin: Origin
    latest: Snapshot | None = None
    directory: str | None = None
    changed: Value = "[]"  # the paths in which `latest` differs from the start

    @property
    def name(self) -> str:
        return f"{self.first_run}-{self.item}" if self.item else self.first_run

    @property
    def has_changes(self) -> bool:
        start, latest = self.origin.start, self.latest
        return bool(start and latest and (start.files, start.head) != (latest.files, latest.head))

    def is_behind(self, other: "Worktree") -> bool:
        if self.latest is None or other.latest is None:
            return other.latest is not None
        return self.latest.number < other.latest.number
