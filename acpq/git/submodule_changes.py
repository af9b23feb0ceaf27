"""Showing and applying what a run has changed in submodules."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

from msgspec.structs import replace

from acpq.errors import ConflictError, UsageError
from acpq.git import merging
from acpq.git.outgoing import CheckoutState, without_uncommitted
from acpq.git.repository import Repository, object_id
from acpq.git.snapshots import BundleStore, committed_snapshot, fetch, fetch_lfs
from acpq.git.submodule_checkouts import SubmoduleSources
from acpq.git.submodules import checked_out, repository_at
from acpq.wire.worktrees import Snapshot, SubmoduleSnapshot


@dataclass(frozen=True)
class SubmoduleChange:
    path: str  # from the top of the worktree
    stored: SubmoduleSnapshot
    holder: Repository  # has the stored commits
    parent_checkout: Repository | None
    first: Snapshot | None  # the submodule as the run found it, unless that is simply a commit

    @property
    def trees(self) -> merging.TreeChange:
        return merging.TreeChange(self.stored.baseline, self.stored.snapshot.files)

    def beyond(self, applied: "list[SubmoduleChange]") -> "SubmoduleChange":
        """Only what came after an earlier change, if the checkout's submodule has that change."""
        earlier = next((change for change in applied if change.path == self.path), None)
        own = self.parent_checkout and checked_out(self.parent_checkout, self.stored.path)
        if not earlier or not own or earlier.stored.baseline != self.stored.baseline:
            return self
        earlier.copy_trees_to(own)
        if not merging.is_in_files(own, earlier.trees):
            return self
        stored = replace(self.stored, baseline=earlier.trees.after)
        return SubmoduleChange(self.path, stored, self.holder, self.parent_checkout, self.first)

    def copy_trees_to(self, checkout: Repository) -> None:
        if checkout != self.holder:
            self.holder.copy_trees_to(checkout, self.trees)


def submodule_changes(
    sources: SubmoduleSources,
    parent: Repository,
    start: Snapshot | None,
    snapshot: Snapshot,
    checkout: Repository | None,
    prefix: str = "",
) -> Iterator[SubmoduleChange]:
    """`parent` has the snapshot, and `checkout` is the user's, if there is one at hand."""
    for stored in snapshot.state.submodules:
        if stored.has_changes or stored.has_moved:
            own = repository_at(checkout, stored.path) if checkout else None
            holder = sources.find(parent, snapshot, stored.path, stored.snapshot.base, own)
            fetch(holder, sources.bundles, stored.snapshot)
            at_first = start.state.submodule(stored.path) if start else None
            first = at_first.snapshot if at_first else None
            yield SubmoduleChange(path := prefix + stored.path, stored, holder, checkout, first)
            yield from submodule_changes(sources, holder, first, stored.snapshot, own, f"{path}/")


@dataclass
class SubmoduleMerges:
    """The changes for each of a checkout's submodules, which are applied all or not at all."""

    _by_path: dict[str, tuple[Repository, list[SubmoduleChange]]] = field(default_factory=dict)

    def add(self, change: SubmoduleChange, bundles: BundleStore) -> None:
        parent = change.parent_checkout
        if not parent or not (own := checked_out(parent, change.stored.path)):
            raise UsageError(
                f"nothing was changed, for the run changed the submodule {change.path}, which acpq "
                "cannot use here; check it out with `git submodule update --init --recursive`"
            )
        change.copy_trees_to(own)
        fetch_lfs(own, bundles, change.stored.snapshot)
        self._by_path.setdefault(change.path, (own, []))[1].append(change)

    def apply_with(self, repository: Repository, changes: list[merging.TreeChange]) -> list[str]:
        """Merge `changes` into the checkout, and the rest into its submodules."""
        with ExitStack() as stack:
            writers = {"": stack.enter_context(merging.planned(repository, changes))}
            for path, (own, inner) in self._by_path.items():
                trees = [merging.without_submodules(own, change.trees) for change in inner]
                try:
                    writers[f"{path}/"] = stack.enter_context(merging.planned(own, trees))
                except ConflictError as conflict:
                    raise ConflictError([f"{path}/{file}" for file in conflict.files]) from None
            files = [prefix + file for prefix, write in writers.items() for file in write()]
        return sorted([*files, *self._move_heads()])

    def _move_heads(self) -> set[str]:
        """The deepest submodule goes first, since its parent's commits name its commits."""
        copies: dict[str, str] = {}
        moved: set[str] = set()
        entangled: list[str] = []  # Their commits cannot be had without the user's files.
        for path, (own, inner) in sorted(self._by_path.items(), reverse=True):
            if any(deeper.startswith(f"{path}/") for deeper in entangled):
                continue
            for change in (each for each in inner if each.stored.has_moved):
                try:
                    new = _own_commits(own, change, copies)
                except ConflictError:
                    entangled.append(path)
                    continue
                if new and _move_head(own, change.stored.first_head, new):
                    moved.add(path)
        return moved


def _own_commits(own: Repository, change: SubmoduleChange, copies: dict[str, str]) -> str | None:
    """The agent's last commit, without the user's uncommitted files. None if `own` lacks it.

    If HEAD had those files, the next `git submodule update` would delete them from the disk.
    """
    head, built_on, first = change.stored.snapshot.head, change.stored.first_head, change.first
    needed = (head, built_on, *([first.commit] if first else []))
    if not all(own.commit_at(object_id(commit)) for commit in needed):
        return None
    first = first or committed_snapshot(own, built_on)
    user, work = CheckoutState(first.head, first.files), CheckoutState(head, own.tree_of(head))
    taken = [] if built_on == first.head else [built_on]
    return without_uncommitted(own, user, work, taken, copies).head


def _move_head(own: Repository, old: str, new: str) -> bool:
    """A submodule's commit is part of its parent's files. No branch of the user's moves."""
    if old == new or own.head() != old:
        return False
    # The index follows, unless the user has staged another version of a file that differs.
    if own.run("read-tree", "-m", "-i", old, new, allowed=(0, 128)).returncode:
        return False
    own.run("update-ref", "--no-deref", "-m", "acpq: apply", "HEAD", new, old)
    return True
