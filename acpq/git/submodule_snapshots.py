"""Storing what a step did in a worktree's submodules."""

from msgspec.structs import replace

from acpq.git.included_copies import IncludedCopies
from acpq.git.nested import has_unpushed_commits, nested_work, recorded_commit
from acpq.git.repository import Repository, printable
from acpq.git.setup_submodules import FilesAndHead, SubmoduleLeftovers
from acpq.git.snapshots import BundleStore, committed_snapshot, extend, fetch
from acpq.git.staging import StagingIndex, staged
from acpq.git.submodules import checked_out, submodules_on_disk
from acpq.git.unfinished import operation_under_way
from acpq.wire.worktrees import GitState, Snapshot, SubmoduleSnapshot


def nested_state(
    stage: StagingIndex,
    start: Snapshot,
    last: Snapshot,
    baseline: str,
    bundles: BundleStore | None,
    copies: IncludedCopies,
    leftovers: SubmoduleLeftovers,
) -> GitState:
    """`nested` and `submodules` as they are now. Without `bundles` they are read, not stored."""
    found = [
        entry
        for path in submodules_on_disk(stage.repository, stage.files)
        if (
            entry := _read(
                stage.repository, path, start, last, baseline, bundles, copies, leftovers
            )
        )
    ]
    # What the user left uncommitted in a submodule is not the run's work.
    untouched = {
        entry.path
        for entry in found
        if entry.is_whole and not (entry.has_changes or entry.has_moved)
    }
    # Undoing such an edit is the run's work, though it leaves the submodule clean.
    edited = {entry.path for entry in found if entry.has_changes and not entry.has_moved}
    nested = sorted({*nested_work(stage, baseline), *edited} - untouched)
    kept = (each for each in found if last.state.submodule(each.path) or not _is_plain(each))
    return GitState(nested=tuple(nested), submodules=tuple(kept))


def _is_plain(entry: SubmoduleSnapshot) -> bool:
    """Whether it is at its first commit, with nothing but what a set-up command left."""
    snapshot = entry.snapshot
    is_unchanged = not entry.has_changes and snapshot.head == snapshot.base
    return (
        entry.is_whole and is_unchanged and snapshot.layer is None and snapshot.state == GitState()
    )


def changed_in_submodules(repository: Repository, state: GitState) -> list[str]:
    """The files that the run changed in the checked-out submodules, and the work not stored."""
    paths = list(state.unstored)
    for entry in state.submodules:
        if entry.has_changes and (inner := checked_out(repository, entry.path)):
            own = inner.differences(entry.baseline, entry.snapshot.files)
            deeper = changed_in_submodules(inner, entry.snapshot.state)
            paths += [f"{entry.path}/{path}" for path in (*own, *deeper)]
    return paths


def contents_of(state: GitState) -> list[object]:
    """The submodules' files and commits, for comparing two states however they were stored."""
    return [
        (each.path, each.snapshot.files, each.snapshot.head, contents_of(each.snapshot.state))
        for each in state.submodules
    ]


def _read(
    parent: Repository,
    path: str,
    start: Snapshot,
    last: Snapshot,
    baseline: str,
    bundles: BundleStore | None,
    copies: IncludedCopies,
    leftovers: SubmoduleLeftovers,
) -> SubmoduleSnapshot | None:
    """None for a submodule that is simply at the commit which the start records."""
    first, previous = start.state.submodule(path), last.state.submodule(path)
    if printable(path) != path or not (inner := checked_out(parent, path)):
        if first is None:
            return None
        as_at_start = first.snapshot
        return SubmoduleSnapshot(
            path, as_at_start, as_at_start.files, as_at_start.head, first.source, False
        )
    if first:
        inner_start = first.snapshot
    elif (commit := recorded_commit(parent, path, start.files)) and inner.commit_at(commit[0]):
        inner_start = committed_snapshot(inner, commit[0])
    else:
        return None
    inner_last, head = previous.snapshot if previous else inner_start, inner.head()
    if bundles:
        fetch(inner, bundles, inner_last)  # `git gc` may have dropped it.
    recorded = [
        commit for tree in (baseline, start.head) for commit in recorded_commit(parent, path, tree)
    ]
    built_on, before = _start_of_work(inner, inner_start, head, recorded)
    with staged(inner, with_hidden=True) as stage:
        stage.keep([inner_start.files])
        state = nested_state(stage, inner_start, inner_last, before, bundles, copies, leftovers)
    now = stage.files, head, state
    if not previous and now == (inner_start.files, inner_start.head, GitState()):
        return None
    on_disk = FilesAndHead(stage.files, head)
    own = leftovers.leave_out(inner, inner_start, inner_last, on_disk, recorded)
    if own.head != head:
        built_on, before = _start_of_work(inner, inner_start, own.head, recorded)
    known = inner_start.head, built_on
    files, stored_head = copies.leave_out(inner, inner_last, own.files, own.head, known)
    if bundles:
        snapshot = extend(inner, bundles, inner_last, files, stored_head, state)
    else:
        snapshot = replace(inner_last, files=files, head=stored_head, state=state)
    is_whole = not (
        state.unstored
        or stored_head != own.head
        or stage.omissions
        or stage.unmerged
        or operation_under_way(inner)
        or has_unpushed_commits(inner, [head, inner_start.head, *recorded])
    )
    source = previous.source if previous else None
    return SubmoduleSnapshot(path, snapshot, before, built_on, source, is_whole)


def _start_of_work(
    inner: Repository, start: Snapshot, head: str, recorded: list[str]
) -> tuple[str, str]:
    """The commit that the run's work is built on, and the files against which it is measured."""
    commit = _built_on(inner, start.head, head, recorded)
    return commit, start.files if commit == start.head else inner.tree_of(commit)


def _built_on(inner: Repository, first: str, head: str, recorded: list[str]) -> str:
    """Going to a commit that the parent records, as `git submodule update` does, is no change."""
    if head == first:
        return first
    for commit in (*recorded[:1], first, *recorded[1:]):
        if inner.commit_at(commit) and inner.is_ancestor(commit, head):
            return commit
    return first
