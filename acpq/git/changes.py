"""Showing and applying what a run has changed, from its stored bundles."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from acpq.bus.store import Store
from acpq.bus.worktrees import mark_applied
from acpq.errors import NotFoundError, UsageError
from acpq.git import merging
from acpq.git.repository import Repository
from acpq.git.snapshots import Vault, fetch, in_thread
from acpq.text import one_line
from acpq.wire.trees import Worktree


def with_items(worktrees: Sequence[Worktree], items: Sequence[str | int]) -> list[Worktree]:
    known = {worktree.item: worktree for worktree in worktrees}
    for item in map(str, items):
        if item not in known:
            choices = one_line(", ".join(name for name in known if name))
            advice = f"choose from {choices}" if choices else "it has no items"
            raise NotFoundError(f"the run has no worktree for the item {item!r}; {advice}")
    return [known[item] for item in dict.fromkeys(map(str, items))]


async def patch_of(
    store: Store, worktree: Worktree, directory: Path, variables: Mapping[str, str]
) -> bytes:
    def work() -> bytes:
        repository = Repository.around(directory, variables)
        return merging.patch(repository, _fetched(store, repository, worktree))

    return await in_thread(work)


async def apply_to(
    store: Store, worktrees: Sequence[Worktree], directory: Path, variables: Mapping[str, str]
) -> tuple[Path, list[str]]:
    """The checkout that holds the directory, and the files that changed in it."""

    def work() -> tuple[Path, list[str]]:
        repository = Repository.around(directory, variables)
        if any(worktree.directory == str(repository.root) for worktree in worktrees):
            raise UsageError(f"{repository.root} is that very worktree; apply it somewhere else")
        changes = [_fetched(store, repository, worktree) for worktree in worktrees]
        return repository.root, merging.apply(repository, changes)

    done = await in_thread(work)
    for worktree in worktrees:
        await mark_applied(store, worktree)
    return done


def _fetched(store: Store, repository: Repository, worktree: Worktree) -> merging.Change:
    start, latest = worktree.origin.start, worktree.latest
    assert start is not None
    assert latest is not None
    fetch(repository, Vault(store.objects, worktree.first_run), latest)
    return merging.Change(start.files, latest.files)
