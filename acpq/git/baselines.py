"""Telling a run's own changes from the commits that it took in by merge, rebase, pull or reset.

A commit counts as somebody else's only on evidence, because a mistake in that direction would drop
the agent's work from the diff.
"""

from collections.abc import Sequence

from acpq.git.history import listed_in, made_in, not_built_on, parents_of, walk
from acpq.git.merging import TreeChange, merge_preferring, patch_size
from acpq.git.repository import Repository
from acpq.wire.worktrees import Snapshot


def taken_commits(
    repository: Repository,
    start: Snapshot,
    head: str,
    last_head: str,
    taken_before: Sequence[str],
    others: Sequence[str],
) -> tuple[str, ...]:
    """The newest commits of others that `head`, or a merge under way, has and the start lacks."""
    tips = [head, *listed_in(repository, "MERGE_HEAD")]
    if not (history := parents_of(repository, tips, [start.head])):
        return ()
    own = {
        *walk(repository, tips, [start.head, *others, *taken_before]),
        # The reflog stays behind when a worktree moves to another host.
        *walk(repository, [last_head], [start.head, *taken_before]),
        *made_in(repository),
    }
    taken = not_built_on(history, own)
    older = {parent for parents in taken.values() for parent in parents}
    return tuple(commit for commit in taken if commit not in older)


def baseline_with(
    repository: Repository, start: Snapshot, taken: Sequence[str], head: str, files: str
) -> str:
    """The files that the worktree would have if the run had done nothing but take in `taken`."""
    is_ahead = any(repository.is_ancestor(start.head, commit) for commit in taken)
    commit = repository.commit(start.files, start.head)
    for other in taken:
        # Resolving a conflict between two histories is the run's work, and must show in its diff.
        commit = merge_preferring(repository, commit, other, other if is_ahead else commit)
    merged = repository.tree_of(commit)
    if not is_ahead and repository.is_ancestor(start.head, head):
        return merged
    # A rebase brings the start's own commits and edits along, and a reset leaves them behind.
    candidates = dict.fromkeys([merged, *map(repository.tree_of, taken)])
    return min(candidates, key=lambda tree: patch_size(repository, TreeChange(tree, files)))
