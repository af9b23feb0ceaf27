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


class Remote(Wire, frozen=True, tag=True):
    """A repository that each worker fetches for itself."""

    url: str
    ref: str | None = None

    def __str__(self) -> str:
        return f"{self.url}#{self.ref}" if self.ref else self.url


class Shipped(Wire, frozen=True, tag=True):
    """A checkout whose commits are in the store."""

    host: str
    root: str
    history: Blob  # a git pack
    origin: str | None = None  # the URL of that remote
    shallow: tuple[str, ...] = ()  # commits whose parents are not in it


# Where a worktree's history comes from.
Source = Checkout | Remote | Shipped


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

    @property
    def travels(self) -> bool:
        return not isinstance(self.source, Checkout)


class Worktree(Wire, frozen=True):
    """A retry goes on in the worktrees of the run before, so they are named for the first run."""

    first_run: str
    item: str  # "" for the run's own
    git_branch: str
    origin: Origin
    latest: Snapshot | None = None
    directory: str | None = None
    changed: Value = "[]"  # the paths in which `latest` differs from the start
    host: str | None = None  # where `directory` is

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


class Reshipped(Wire, frozen=True):
    """A session's worktree on a newer start. It counts only if no other turn came between."""

    replaces: str  # the commit of the snapshot that it was made from
    worktree: Worktree
