"""What a worktree on disk holds now."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from acpq.git.baselines import baseline_with, taken_commits
from acpq.git.copies import may_have_copied, with_copied_commits, with_copied_files
from acpq.git.history import left_behind, tips_of_others
from acpq.git.included import committed_files, without_files
from acpq.git.included_copies import IncludedCopies
from acpq.git.nested import with_submodules_of_baseline, with_submodules_of_start
from acpq.git.redacting import KeyHolder
from acpq.git.repository import Repository, printable
from acpq.git.setup_commits import CleanedCommits
from acpq.git.setup_submodules import SubmoduleLeftovers
from acpq.git.snapshots import BundleStore
from acpq.git.staging import staged
from acpq.git.submodule_snapshots import nested_state
from acpq.git.unfinished import operation_under_way
from acpq.wire.worktrees import GitState, Snapshot, Worktree

_MOST_CONFLICTS = 100


class WorktreeContents(NamedTuple):
    files: str
    head: str
    state: GitState
    omissions: list[str]
    cleaned: CleanedCommits
    holders: Mapping[str, KeyHolder] = {}


def read_contents(
    repository: Repository,
    worktree: Worktree,
    branches: Sequence[str],
    copies: IncludedCopies,
    leftovers: SubmoduleLeftovers,
    bundles: BundleStore | None = None,
) -> WorktreeContents:
    """`worktree` is as last stored, and `branches` are those that its source had at first.

    With `bundles`, the work in submodules is stored as it is read.
    """
    start, before = worktree.origin.start, worktree.state
    assert start is not None
    last = worktree.latest or start
    head = repository.commit_at("HEAD") or last.head
    unfinished = operation_under_way(repository)
    with staged(repository, with_hidden=True) as stage:
        if stage.files != last.files:
            stage.keep([start.files])
        files = stage.files
        if files != last.files:
            files = with_submodules_of_start(repository, files, start)
        taken, baseline = before.taken, before.baseline
        may_have_merged = head != last.head or unfinished or before.unfinished
        has_copies, others = may_have_copied(repository), []
        if may_have_merged or (has_copies and files != last.files):
            others = tips_of_others(repository, worktree.first_run, branches)
        if may_have_merged:
            taken = taken_commits(repository, start, head, last.head, taken, others)
        if (files, head, taken) != (last.files, last.head, before.taken):
            base = baseline_with(repository, start, taken, head, files) if taken else start.files
            if has_copies:
                now, known = repository.commit(files, head), [start.head, *taken]
                base = with_copied_commits(repository, base, now, last.commit, known, others)
            base = with_copied_files(repository, start, base, files)
            baseline = None if base == start.files else base
        if baseline:
            files = with_submodules_of_baseline(repository, files, start, head, baseline)
        nested = nested_state(
            stage, start, last, baseline or start.files, bundles, copies, leftovers
        )
    conflicts = tuple(map(printable, stage.unmerged[:_MOST_CONFLICTS]))
    state = replace(
        nested,
        taken=taken,
        baseline=baseline,
        unfinished=unfinished,
        conflicts=conflicts,
        left_behind=left_behind(repository, ("--branches", "--tags", "--remotes")),
    )
    return WorktreeContents(files, head, state, stage.omissions, leftovers.commits.cleaned)


def without_included(
    repository: Repository, now: WorktreeContents, last: Snapshot, paths: Sequence[str]
) -> WorktreeContents:
    if not (included := frozenset(paths)):
        return now
    now = now._replace(files=without_files(repository, now.files, last.files, included))
    known = last.head, *now.state.taken
    if now.head != last.head and (
        committed := committed_files(repository, now.head, known, included)
    ):
        omission = f"the commits, because they have the ignored file {committed[0]}"
        return now._replace(head=last.head, omissions=[omission, *now.omissions])
    return now
