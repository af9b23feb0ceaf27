"""The agent's commits without the user's uncommitted files, and a push's commit for the rest."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from acpq.git.closing_words import without_closing_words
from acpq.git.history import parents_of
from acpq.git.identity import check_identity, signing_flag
from acpq.git.merging import TreeChange, merge_preferring, merged_tree
from acpq.git.remotes import works_for_forge
from acpq.git.repository import SUBMODULE_MODE, Repository, TreeEntry, object_id
from acpq.git.setup_commits import changed_commit
from acpq.git.staging import with_entries


class CheckoutState(NamedTuple):
    """A commit, and the git tree of the files that were on disk with it."""

    head: str
    files: str


def without_uncommitted(
    repository: Repository,
    user: CheckoutState,
    work: CheckoutState,
    taken: Sequence[str],
    copies: dict[str, str],
) -> CheckoutState:
    """The run's work, as if the user had had no uncommitted changes when the run began.

    An agent's `git add -A` commits those changes, so they are taken out of each of its commits.
    Commits that need no change keep their ids, and the same work always gives the same ids.
    For a forge, the commits' messages are also made to close no ticket.
    `copies` gains each changed commit's new id, and has those of the submodules' commits.
    Raises `ConflictError` if the work builds on those changes.
    """
    reworded = _reworded(repository, work.head, [user.head, *taken])
    if user.files == repository.tree_of(user.head) and not copies and not reworded:
        return work

    def relinked(files: str) -> str:
        links = {
            path: TreeEntry(SUBMODULE_MODE, copies[new.object])
            for path, (_, new) in repository.differing_entries(user.files, files).items()
            if new.mode == SUBMODULE_MODE and new.object in copies
        }
        return with_entries(repository, files, links)

    def cleaned(files: str, commit: str) -> str:
        dirty, clean = repository.commit(user.files, user.head), user.head
        for other in taken:  # The user may have published some of those changes since.
            if repository.is_ancestor(other, commit):
                dirty = merge_preferring(repository, dirty, other, other)
                clean = merge_preferring(repository, clean, other, other)
        removal = TreeChange(repository.tree_of(dirty), repository.tree_of(clean))
        return merged_tree(repository, relinked(files), removal)

    for commit, parents in parents_of(repository, [work.head], [user.head, *taken]).items():
        old_files = repository.tree_of(commit)
        files, new_parents = cleaned(old_files, commit), [copies.get(p, p) for p in parents]
        if (files, new_parents) == (old_files, parents) and commit not in reworded:
            continue
        copies[commit] = changed_commit(
            repository, commit, files, new_parents, reworded.get(commit)
        )
    return CheckoutState(copies.get(work.head, work.head), cleaned(work.files, work.head))


def _reworded(repository: Repository, head: str, others: Sequence[str]) -> dict[str, bytes]:
    """A new message for each of the agent's commits that would close a ticket when merged."""
    if not works_for_forge(repository) or head in others:
        return {}
    found = {}
    for commit in parents_of(repository, [head], others):
        message = repository.run("cat-file", "commit", commit).stdout.partition(b"\n\n")[2]
        if (harmless := without_closing_words(message)) != message:
            found[commit] = harmless
    return found


def commit_for(
    repository: Repository, work: CheckoutState, pushed: str | None, message: str
) -> str:
    """A commit that has the work's files, and descends from its head and from `pushed`."""
    if pushed is None or repository.is_ancestor(pushed, work.head):
        parents = [work.head]
    elif repository.is_ancestor(work.head, pushed):
        parents = [pushed]
    else:
        parents = [pushed, work.head]
    if len(parents) == 1 and repository.tree_of(parents[0]) == work.files:
        return parents[0]
    check_identity(repository)
    flags = [word for parent in parents for word in ("-p", object_id(parent))]
    made = replace(repository, is_as_user=True).run(
        "commit-tree",
        signing_flag(repository),
        *flags,
        object_id(work.files),
        stdin=f"{message.strip()}\n".encode(errors="replace"),
    )
    return made.stdout.decode().strip()
