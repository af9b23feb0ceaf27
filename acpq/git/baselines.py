"""Telling a run's own changes from the commits that it took in by merge, rebase, pull or reset.

A commit counts as somebody else's only on evidence, because a mistake in that direction would drop
the agent's work from the diff.
"""

import re
from collections.abc import Sequence

from acpq.git.merging import TreeChange, merge_commits, patch
from acpq.git.repository import Repository, object_id
from acpq.git.staging import with_entries
from acpq.wire.worktrees import Snapshot

# The entries of a reflog by which HEAD went to a commit that existed already.
_ONLY_MOVED = re.compile(
    r"$|(checkout|reset|branch): "
    r"|(rebase|pull)\b.*\((start|finish|abort|reset)\): "
    r"|(merge|pull|rebase|cherry-pick)\b.*: [Ff]ast-forward( \(.*\))?$"
)


def taken_commits(
    repository: Repository,
    start: Snapshot,
    head: str,
    last_head: str,
    taken_before: Sequence[str],
    branches: Sequence[str],
) -> tuple[str, ...]:
    """The newest commits of others that `head`, or a merge under way, has and the start lacks.

    `branches` are the source's. One that is newer than the worktree may be the agent's own.
    """
    tips = [head, *_listed_in(repository, "MERGE_HEAD")]
    history = _walk(repository, tips, [start.head], "--parents", "--topo-order", "--reverse")
    if not history:
        return ()
    elsewhere = [
        *repository.text("rev-parse", "--remotes", "--tags").split(),
        *_listed_in(repository, "FETCH_HEAD"),
        *branches,
        "main-worktree/HEAD",
        *taken_before,
    ]
    own = {
        *_walk(repository, tips, [start.head, *elsewhere]),
        # The reflog stays behind when a worktree moves to another host.
        *_walk(repository, [last_head], [start.head, *taken_before]),
        *_made_here(repository),
    }
    taken: dict[str, None] = {}
    for commit, *parents in map(str.split, history):
        if commit in own or not own.isdisjoint(parents):
            own.add(commit)
            continue
        for parent in parents:
            taken.pop(parent, None)
        taken[commit] = None
    return tuple(taken)


def baseline_with(
    repository: Repository, start: Snapshot, taken: Sequence[str], head: str, files: str
) -> str:
    """The files that the worktree would have if the run had done nothing but take in `taken`."""
    is_ahead = any(repository.is_ancestor(start.head, commit) for commit in taken)
    commit = repository.commit(start.files, start.head)
    for other in taken:
        # Resolving a conflict between two histories is the run's work, and must show in its diff.
        commit = _merge_preferring(repository, commit, other, other if is_ahead else commit)
    merged = repository.tree_of(commit)
    if not is_ahead and repository.is_ancestor(start.head, head):
        return merged
    # A rebase brings the start's own commits and edits along, and a reset leaves them behind.
    candidates = dict.fromkeys([merged, *map(repository.tree_of, taken)])
    return min(candidates, key=lambda tree: len(patch(repository, TreeChange(tree, files))))


def with_copied_files(repository: Repository, start: Snapshot, baseline: str, files: str) -> str:
    """A cherry-pick or a squashed merge leaves no trace in the history, so go by the files.

    The baseline gains each file that is just as the starting branch has since made it.
    """
    tip = repository.commit_at(start.branch) if start.branch else None
    if tip is None or tip == start.head:
        return baseline
    theirs = repository.differing_entries(start.head, tip)
    copied = {
        path: entry
        for path, (_, entry) in repository.differing_entries(baseline, files).items()
        if path in theirs and theirs[path][1] == entry
    }
    return with_entries(repository, baseline, copied)


def _merge_preferring(repository: Repository, ours: str, theirs: str, winner: str) -> str:
    """A merge commit, in which each file that conflicts is as in `winner`."""
    tree, conflicts = merge_commits(repository, ours, theirs)
    if conflicts:
        entries = repository.differing_entries(tree, winner)
        resolved = {path: entries[path][1] for path in conflicts if path in entries}
        tree = with_entries(repository, tree, resolved)
    return repository.commit(tree, ours, theirs)


def _walk(
    repository: Repository, tips: Sequence[str], excluded: Sequence[str], *flags: str
) -> list[str]:
    wanted = "".join([*(f"{tip}\n" for tip in tips), *(f"^{name}\n" for name in excluded)])
    done = repository.run("rev-list", "--ignore-missing", *flags, "--stdin", stdin=wanted.encode())
    return done.stdout.decode().splitlines()


def _made_here(repository: Repository) -> list[str]:
    flags = ("--walk-reflogs", "--no-show-signature", "--format=%H %gs", "-z")
    log = repository.run("log", *flags, "HEAD", "--", allowed=(0, 128)).stdout
    entries = (entry.partition(" ") for entry in log.decode(errors="replace").split("\0")[:-1])
    return [commit for commit, _, reason in entries if not _ONLY_MOVED.match(reason)]


def _listed_in(repository: Repository, name: str) -> list[str]:
    """The commits in MERGE_HEAD or FETCH_HEAD, of which `rev-parse` gives only the first."""
    if not (path := repository.git_dir / name).is_file():
        return []
    found = re.findall(rb"^[0-9a-f]{40,64}\b", path.read_bytes(), re.MULTILINE)
    return [object_id(commit.decode()) for commit in found]
