"""Worktrees as data: each can be rebuilt from its source and the stored bundles."""

from typing import Literal

from acpq.wire import Wire
from acpq.wire.values import Blob, Value

# How a worktree's changes become commits on the user's branch.
MergeStrategy = Literal["squash", "merge", "rebase"]


class CheckoutSource(Wire, frozen=True, tag="Checkout"):
    """A repository on one host."""

    host: str
    root: str


class RemoteSource(Wire, frozen=True, tag="Remote"):
    """A repository that each worker fetches for itself."""

    url: str
    ref: str | None = None

    def __str__(self) -> str:
        return f"{self.url}#{self.ref}" if self.ref else self.url


class ShippedSource(Wire, frozen=True, tag="Shipped"):
    """A checkout whose commits are in the store."""

    host: str
    root: str
    history: Blob  # a git pack
    origin: str | None = None  # the URL of that remote
    shallow: tuple[str, ...] = ()  # commits whose parents are not in the pack
    lfs: Blob | None = None  # a JSON list of `LargeFile`
    hooks: str | None = None  # `core.hooksPath`, if that is a folder of the checkout


# Where a worktree's history comes from.
WorktreeSource = CheckoutSource | RemoteSource | ShippedSource


class LargeFile(Wire, frozen=True):
    """Content that is stored beside a bundle, and for several runs only once."""

    object: str  # its id in git, or in Git LFS
    content: Blob
    is_lfs: bool = False


class BundleLayer(Wire, frozen=True):
    """A git bundle that leads to `commit` from the layer below, or from the source's history."""

    commit: str
    bundle: Blob
    below: Blob | None = None
    large_files: tuple[LargeFile, ...] = ()


class SubmoduleSnapshot(Wire, frozen=True):
    """A submodule with edits or commits of its own, or one that was shipped."""

    path: str  # within its parent
    snapshot: "Snapshot"
    baseline: str  # the git tree against which the run's changes are measured
    first_head: str  # the commit that the run's work in it is built on
    source: ShippedSource | None = None
    is_whole: bool = True  # False if it has more work than `snapshot` holds, such as a stash

    @property
    def has_changes(self) -> bool:
        deeper = self.snapshot.state.submodules
        return self.snapshot.files != self.baseline or any(each.has_changes for each in deeper)

    @property
    def has_moved(self) -> bool:
        return self.snapshot.head != self.first_head


class RedactedFile(Wire, frozen=True):
    """A file that is stored with a marker in place of each key."""

    path: str
    keys: str  # in words, such as "the value of API_KEY"


class GitState(Wire, frozen=True):
    """What a worktree's files and HEAD do not tell about the work in it."""

    taken: tuple[str, ...] = ()  # the newest of others' commits that it merged or moved to
    baseline: str | None = None  # a git tree: the start's files with those commits merged in
    nested: tuple[str, ...] = ()  # submodules and repositories inside, with work that is not pushed
    unfinished: str | None = None  # such as "merge" or "rebase"
    conflicts: tuple[str, ...] = ()  # the first of the files that git has as unmerged
    submodules: tuple[SubmoduleSnapshot, ...] = ()
    left_behind: tuple[str, ...] = ()  # commits of a detached HEAD that only the reflog has
    redacted: tuple[RedactedFile, ...] = ()  # those in submodules too

    def submodule(self, path: str) -> SubmoduleSnapshot | None:
        return next((each for each in self.submodules if each.path == path), None)

    @property
    def unstored(self) -> tuple[str, ...]:
        """Those of `nested` whose work is only in the worktree."""
        stored = {each.path for each in self.submodules if each.is_whole}
        return tuple(path for path in self.nested if path not in stored)


class Snapshot(Wire, frozen=True):
    """A directory's files at one moment, committed or not."""

    commit: str  # has the tree `files`, and descends from `head` and the previous snapshot
    files: str  # a git tree
    head: str
    base: str  # the source's commit that the lowest layer stands on
    layer: Blob | None = None  # if None, `commit` is `base`
    number: int = 0  # rises with each snapshot of a worktree
    branch: str | None = None  # of a checkout's first snapshot: the full name of its branch
    state: GitState = GitState()
    # An earlier `commit`, whose large files are only in the user's repository.
    partly_stored: str | None = None

    @property
    def has_uncommitted(self) -> bool:
        """For a checkout's first snapshot."""
        return bool(self.layer) or any(s.snapshot.has_uncommitted for s in self.state.submodules)

    remote_branch: str | None = None  # the full name of a base that was fetched for `branch`


class WorktreeOrigin(Wire, frozen=True):
    """What a worktree starts from."""

    source: WorktreeSource
    subdirectory: str = ""  # where steps run
    start: Snapshot | None = None  # if None, the source as the first step finds it

    @property
    def travels(self) -> bool:
        return not isinstance(self.source, CheckoutSource)


class Worktree(Wire, frozen=True):
    """A retry goes on in the worktrees of the run before, so they are named for the first run."""

    first_run: str
    item: str  # "" for the run's own
    git_branch: str
    origin: WorktreeOrigin
    latest: Snapshot | None = None
    directory: str | None = None
    changed: Value = "[]"  # the paths in which `latest` differs from `baseline`
    host: str | None = None  # where `directory` is

    @property
    def name(self) -> str:
        return f"{self.first_run}-{self.item}" if self.item else self.first_run

    @property
    def state(self) -> GitState:
        """The start's state is that of the worktree from which this one was forked."""
        start, latest = self.origin.start, self.latest
        return latest.state if start and latest and latest.commit != start.commit else GitState()

    @property
    def redacted(self) -> tuple[RedactedFile, ...]:
        """Those that the run's own changes have, unlike those that a fork has inherited."""
        inherited = self.origin.start.state.redacted if self.origin.start else ()
        return tuple(each for each in self.state.redacted if each not in inherited)

    @property
    def baseline(self) -> str:
        """The git tree against which the run's own changes are measured."""
        assert self.origin.start is not None
        return self.state.baseline or self.origin.start.files

    @property
    def has_changes(self) -> bool:
        start, latest, state = self.origin.start, self.latest, self.state
        if start is None or latest is None:
            return False
        has_commits = latest.head not in (start.head, *state.taken)
        return (
            has_commits or latest.files != self.baseline or bool(state.nested or state.left_behind)
        )

    def is_behind(self, other: "Worktree") -> bool:
        if self.latest is None or other.latest is None:
            return other.latest is not None
        return self.latest.number < other.latest.number


class RebasedWorktree(Wire, frozen=True):
    """A session's worktree on a newer start. It counts only if no other turn came between."""

    replaces: str  # the commit of the snapshot that it was made from
    worktree: Worktree
