"""Finding others' changes that a run copied with `git cherry-pick` or `git merge --squash`.

A copy has no parent that leads to its original. Equal content alone proves nothing, since an agent
can write the same fix as somebody else, so the reflog must also show the command.
"""

import os
from collections.abc import Iterable, Sequence
from itertools import islice

from acpq.git.history import made_in, not_built_on, parents_of, reflog, walk
from acpq.git.merging import merge_commits, merge_preferring
from acpq.git.repository import Repository, TreeEntry
from acpq.git.staging import with_entries
from acpq.wire.worktrees import Snapshot

# These bound the search in a repository with many branches. What is missed stays in the diff.
_MOST_COMMITS = 1000
_MOST_TRIAL_MERGES = 50


def may_have_copied(repository: Repository) -> bool:
    """A quick look at the files of the reflogs that `with_copied_commits` reads."""
    logs = repository.git_dir / "logs"
    try:
        text = (logs / "HEAD").read_bytes() + (logs / "ORIG_HEAD").read_bytes()
    except OSError:
        return True
    is_in_files = not (repository.git_dir / "reftable").exists()
    return not is_in_files or b"cherry-pick" in text or b"updating ORIG_HEAD" in text


def with_copied_commits(
    repository: Repository,
    baseline: str,
    now: str,
    last: str,
    known: Sequence[str],
    others: Sequence[str],
) -> str:
    """The baseline, with the changes that the run cherry-picked or squashed from `others`.

    `now` is a commit of the worktree's files on top of HEAD, and `last` is the last snapshot.
    `known` are the commits that the baseline already has.
    """
    log = reflog(repository)
    picks = [c for c, why in log if why.startswith(("cherry-pick", "commit (cherry-pick)"))]
    merged_at = {c for c, why in reflog(repository, "ORIG_HEAD") if why == "updating ORIG_HEAD"}
    if not picks and not merged_at:
        return baseline
    own = {*made_in(repository), *walk(repository, [now, last], known)}
    foreign = not_built_on(parents_of(repository, others, known), own)
    history = parents_of(repository, [now], known)
    merged = repository.commit(baseline, *known)
    for commit, parents in history.items():
        # A squash is in the commit that follows a merge command, or is not committed yet.
        if len(parents) == 1 and parents[0] in merged_at:
            for source in _squashed_into(repository, commit, parents[0], list(foreign)):
                merged = merge_preferring(repository, merged, source, merged)
    baseline = repository.tree_of(merged)
    written = [commit for commit, why in log if why.startswith("commit: ")]
    picked = _by_authorship(repository, picks).keys() - _by_authorship(repository, written).keys()
    originals = _by_authorship(repository, foreign) if picked else {}
    for authorship in reversed(_by_authorship(repository, reversed(history))):
        if authorship in picked and (original := originals.get(authorship)) and foreign[original]:
            parent = foreign[original][0]
            ours = repository.commit(baseline, parent)
            baseline = repository.tree_of(merge_preferring(repository, ours, original, ours))
    return baseline


def with_copied_files(repository: Repository, start: Snapshot, baseline: str, files: str) -> str:
    """The baseline, with each file that is exactly as the starting branch has had it since.

    No evidence is needed here, because the user already has those changes.
    """
    branch = start.remote_branch or start.branch
    tip = repository.commit_at(branch) if branch else None
    if tip is None or tip == start.head:
        return baseline
    at_tip = repository.differing_entries(start.head, tip)
    commits = walk(repository, [tip], [start.head], f"--max-count={_MOST_COMMITS}")
    versions = {(path, entry) for path, (_, entry) in at_tip.items()}
    for entries in _changes_of(repository, commits).values():
        # A deletion, or a change that the user has reverted, may be the agent's own idea.
        versions |= {(p, e) for p, e in entries.items() if p in at_tip and int(e.mode)}
    copied = {
        path: entry
        for path, (_, entry) in repository.differing_entries(baseline, files).items()
        if (path, entry) in versions
    }
    return with_entries(repository, baseline, copied)


def _squashed_into(
    repository: Repository, commit: str, parent: str, foreign: Sequence[str]
) -> list[str]:
    """The foreign commits whose whole branch `commit` brought in. Merging them changes nothing."""
    if not (paths := repository.differences(parent, commit).keys()):
        return []
    changes = _changes_of(repository, foreign[::-1][:_MOST_COMMITS])
    candidates = (other for other, entries in changes.items() if entries.keys() <= paths)
    unchanged = repository.tree_of(commit), None
    return [
        other
        for other in islice(candidates, _MOST_TRIAL_MERGES)
        if merge_commits(repository, commit, other) == unchanged
    ]


def _by_authorship(repository: Repository, commits: Iterable[str]) -> dict[str, str]:
    """The commits by author, date and subject, all of which a cherry-pick keeps."""
    flags = ("--no-walk=unsorted", "--no-commit-header", "--format=%H %ae %at %s")
    lines = (line.partition(" ") for line in walk(repository, commits, [], *flags))
    return {authorship: commit for commit, _, authorship in lines}


def _changes_of(repository: Repository, commits: Sequence[str]) -> dict[str, dict[str, TreeEntry]]:
    """What each commit put at each path that it changed. Merge commits are left out."""
    listed = "".join(f"{commit}\n" for commit in commits).encode()
    output = repository.run("diff-tree", "--stdin", "-r", "-z", "--raw", stdin=listed).stdout
    changes: dict[str, dict[str, TreeEntry]] = {}
    fields = iter(os.fsdecode(output).split("\0")[:-1])
    for field in fields:
        if not field.startswith(":"):
            entries = changes[field] = {}
        else:
            _, mode, _, blob, _ = field.split()
            entries[next(fields)] = TreeEntry(mode, blob)
    return changes
