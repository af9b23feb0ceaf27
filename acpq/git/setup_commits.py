"""Taking what a set-up command left out of the agent's commits.

Only the worker knows what the command left, so the worker stores each commit's files without that.
A push or a merge then makes the commits anew from those files, on any host.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from acpq.git.history import parents_of
from acpq.git.repository import Repository, TreeEntry, object_id
from acpq.git.setup_changes import SetupChanges, without_setup_changes
from acpq.git.staging import with_entries
from acpq.wire.worktrees import CommitWithoutSetup, Snapshot


def commits_without_setup(
    repository: Repository,
    start: Snapshot,
    last: Snapshot,
    head: str,
    taken: Sequence[str],
    changes: SetupChanges,
) -> tuple[CommitWithoutSetup, ...]:
    """Those of `last`, and each newer commit up to `head` that has some of the command's work."""
    found = {each.commit: each for each in last.state.without_setup}
    if head == last.head or not (changes or found):
        return last.state.without_setup
    # New commits may still have what a command left on another worker, or before a fork.
    earlier: dict[tuple[str, TreeEntry], TreeEntry] = {}
    for each in found.values():
        for path, (left, own) in repository.differing_entries(each.commit, each.files).items():
            earlier[path, left] = own
    for commit in parents_of(repository, [head], [last.head, start.head, *taken]):
        committed = repository.tree_of(commit)
        entries = repository.differing_entries(start.base, committed)
        undone = {p: earlier[p, now] for p, (_, now) in entries.items() if (p, now) in earlier}
        others = {path: change for path, change in changes.items() if path not in undone}
        files = without_setup_changes(repository, committed, start.head, others)
        if (files := with_entries(repository, files, undone)) != committed:
            found.setdefault(commit, CommitWithoutSetup(commit, files))
    return tuple(found.values())


def with_cleaned_heads(
    repository: Repository, start: Snapshot, latest: Snapshot
) -> tuple[Snapshot, Snapshot]:
    """The two snapshots, with heads whose history has nothing that a set-up command left."""
    cleaned = {each.commit: object_id(each.files) for each in latest.state.without_setup}
    if not cleaned:
        return start, latest
    copies: dict[str, str] = {}
    history = parents_of(repository, [latest.head], [latest.base, *latest.state.taken])
    for commit, parents in history.items():
        new_parents = [copies.get(parent, parent) for parent in parents]
        if commit in cleaned or new_parents != parents:
            files = cleaned.get(commit) or repository.tree_of(commit)
            copies[commit] = changed_commit(repository, commit, files, new_parents)
    return (
        replace(start, head=copies.get(start.head, start.head)),
        replace(latest, head=copies.get(latest.head, latest.head)),
    )


def changed_commit(repository: Repository, commit: str, files: str, parents: Sequence[str]) -> str:
    """The commit with other files and parents, or its parent if no change is left.

    The same input always gives the same id. A signature would no longer fit, and is dropped.
    """
    if len(parents) == 1 and files == repository.tree_of(parents[0]):
        return parents[0]
    header, _, message = repository.run("cat-file", "commit", commit).stdout.partition(b"\n\n")
    kept = (b"author ", b"committer ", b"encoding ")
    lines = [
        f"tree {files}".encode(),
        *(f"parent {parent}".encode() for parent in parents),
        *(line for line in header.split(b"\n") if line.startswith(kept)),
    ]
    content = b"\n".join([*lines, b"", message])
    made = repository.run("hash-object", "-t", "commit", "-w", "--stdin", stdin=content)
    return made.stdout.decode().strip()
