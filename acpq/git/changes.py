"""Showing and applying what a run has changed, from its stored bundles."""

import shutil
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import IO

from acpq.bus.records.worktrees import applied_before, mark_applied
from acpq.bus.store import Store
from acpq.config.home import Home
from acpq.errors import AcpqError, NotFoundError, UsageError
from acpq.git import merging
from acpq.git.clones import open_clone
from acpq.git.nested import changed_submodules
from acpq.git.patches import stat_of, submodules_without, without_paths
from acpq.git.repository import Repository, object_id, printable
from acpq.git.snapshots import BundleStore, fetch, fetch_lfs, in_thread
from acpq.git.staging import with_entries
from acpq.git.submodule_changes import SubmoduleChange, SubmoduleMerges, submodule_changes
from acpq.git.submodule_checkouts import SubmoduleSources
from acpq.git.unfinished import describe_left_behind, refuse_unfinished
from acpq.rules.branch_keys import spellings
from acpq.util.text import one_line
from acpq.wire.worktrees import Worktree


def with_items(worktrees: Sequence[Worktree], items: Sequence[str | int]) -> list[Worktree]:
    known = {worktree.item: worktree for worktree in worktrees}
    chosen = {}
    for item in map(str, items):
        if (found := next((name for name in spellings(item) if name in known), None)) is None:
            choices = one_line(", ".join(name for name in known if name))
            advice = f"choose from {choices}" if choices else "it has no items"
            raise NotFoundError(f"the run has no worktree for the item {item!r}; {advice}")
        chosen[found] = known[found]
    return list(chosen.values())


async def patch_of(
    store: Store, home: Home, worktree: Worktree, directory: Path, variables: Mapping[str, str]
) -> bytes:
    patch = BytesIO()
    await (await fetch_patch(store, home, worktree, directory, variables)).write(patch)
    return patch.getvalue()


class FetchedPatch:
    """A worktree's change and those in its submodules, each in a repository that has its trees."""

    def __init__(
        self, holder: Repository, change: merging.TreeChange, inner: list[SubmoduleChange]
    ) -> None:
        self._holder = holder
        self._change = change
        self._inner = inner

    async def write(self, into: IO[bytes]) -> int:
        """Returns the number of bytes."""

        def work() -> int:
            with self._holder.scratch_file() as file:
                self._fill(file, with_binary=True)
                file.seek(0)
                shutil.copyfileobj(file, into)
                return file.tell()

        return await in_thread(work)

    async def stat(self) -> str:
        def work() -> str:
            with self._holder.scratch_file() as file:
                # Git reads the whole patch into memory, and counts no lines of a binary file.
                self._fill(file, with_binary=False)
                return stat_of(file, self._holder.variables)

        return await in_thread(work)

    def _fill(self, file: IO[bytes], *, with_binary: bool) -> None:
        merging.write_patch(self._holder, self._change, file, with_binary=with_binary)
        for each in self._inner:
            merging.write_patch(
                each.holder, each.trees, file, f"{each.path}/", with_binary=with_binary
            )


async def fetch_patch(
    store: Store, home: Home, worktree: Worktree, directory: Path, variables: Mapping[str, str]
) -> FetchedPatch:
    def work() -> FetchedPatch:
        try:
            checkout = Repository.around(directory, variables)
        except UsageError:
            if not worktree.origin.travels:
                raise
            checkout = None
        holder = _holder(store, home, checkout, worktree, variables)
        change = _fetch_change(store, holder, worktree)
        inner = _in_submodules(store, home, checkout, worktree, variables)
        return FetchedPatch(holder, change, inner)

    return await in_thread(work)


async def apply_to(
    store: Store,
    home: Home,
    worktrees: Sequence[Worktree],
    directory: Path,
    variables: Mapping[str, str],
    exclude: Sequence[str] = (),
) -> tuple[Path, list[str]]:
    """The checkout that holds the directory, and the files that changed in it.

    Work that no bundle has cannot be applied. The rest is, and then an error names that work.
    """
    for worktree in worktrees:
        refuse_unfinished(worktree, exclude)
    unapplied = {worktree.item: set(worktree.state.unstored) for worktree in worktrees}
    applied_in_part: set[str] = set()
    applied = {worktree.item: await applied_before(store, worktree) for worktree in worktrees}

    def work() -> tuple[Path, list[str]]:
        repository = Repository.around(directory, variables)
        if any(worktree.directory == str(repository.root) for worktree in worktrees):
            raise UsageError(f"{repository.root} is that very worktree; apply it somewhere else")
        changes, merges = [], SubmoduleMerges()
        for worktree in worktrees:
            whole = _import_change(store, home, repository, worktree)
            assert worktree.latest is not None
            fetch_lfs(repository, _bundles(store, worktree), worktree.latest)
            inner = _in_submodules(store, home, repository, worktree, variables)
            # A continuation may have undone what was applied, or changed the same lines again.
            for earlier in applied[worktree.item]:
                done = _import_change(store, home, repository, earlier)
                if done.before == whole.before and merging.is_in_files(repository, done):
                    whole = merging.TreeChange(done.after, whole.after)
                    done_inside = _in_submodules(store, home, repository, earlier, variables)
                    inner = [change.beyond(done_inside) for change in inner]
                    break
            before, after = without_paths(repository, whole, exclude)
            submodules = changed_submodules(repository, before, after)
            included = submodules_without(inner, exclude)
            if (after, included) != (whole.after, inner):
                applied_in_part.add(worktree.item)
            for change in included:
                merges.add(change, _bundles(store, worktree))
            left = submodules.keys() - {change.path for change in inner}
            unapplied[worktree.item].update(map(printable, left))
            changes.append(merging.TreeChange(before, with_entries(repository, after, submodules)))
        return repository.root, merges.apply_with(repository, changes)

    root, files = await in_thread(work)
    for worktree in worktrees:
        is_whole = not (unapplied[worktree.item] or worktree.state.left_behind)
        if is_whole and worktree.item not in applied_in_part:
            await mark_applied(store, worktree)
    others = f"applied {one_line(', '.join(files))}, but " if files else ""
    left_behind = "; ".join(describe_left_behind(w) for w in worktrees if w.state.left_behind)
    if places := [
        f"{worktree.directory}/{path}"
        for worktree in worktrees
        for path in sorted(unapplied[worktree.item])
    ]:
        others += f"{left_behind}, and " if left_behind else ""
        raise AcpqError(
            f"{others}the work in a submodule or nested repository cannot be applied; "
            f"take it from {', '.join(places[:5])}, then use `acpq runs clean --force`"
        )
    if left_behind:
        raise AcpqError(
            f"{others}{left_behind}; take what you need from there, "
            "then use `acpq runs clean --force`"
        )
    return root, files


def _bundles(store: Store, worktree: Worktree) -> BundleStore:
    return BundleStore(store.objects, worktree.first_run)


def _needs_clone(repository: Repository, worktree: Worktree) -> bool:
    assert worktree.latest is not None
    return worktree.origin.travels and not repository.commit_at(object_id(worktree.latest.base))


def _holder(
    store: Store,
    home: Home,
    checkout: Repository | None,
    worktree: Worktree,
    variables: Mapping[str, str],
) -> Repository:
    """The checkout if it has the commit that the run started from, or else a clone."""
    if checkout and not _needs_clone(checkout, worktree):
        return checkout
    with open_clone(home, worktree.origin, _bundles(store, worktree), variables) as (clone, _):
        return clone


def _in_submodules(
    store: Store,
    home: Home,
    checkout: Repository | None,
    worktree: Worktree,
    variables: Mapping[str, str],
) -> list[SubmoduleChange]:
    if not worktree.latest or not worktree.state.submodules:
        return []
    sources = SubmoduleSources(home, _bundles(store, worktree))
    holder = _holder(store, home, checkout, worktree, variables)
    return list(
        submodule_changes(sources, holder, worktree.origin.start, worktree.latest, checkout)
    )


def _import_change(
    store: Store, home: Home, repository: Repository, worktree: Worktree
) -> merging.TreeChange:
    """A checkout that is behind gets the two trees from a clone, and none of their commits."""
    if not _needs_clone(repository, worktree):
        return _fetch_change(store, repository, worktree)
    bundles = _bundles(store, worktree)
    with open_clone(home, worktree.origin, bundles, repository.variables) as (clone, start):
        history = clone.run("rev-list", object_id(start.base), "--").stdout
        if b" commit " not in repository.run("cat-file", "--batch-check", stdin=history).stdout:
            raise UsageError(
                f"{repository.root} has no commit in common with the run's repository; "
                "give a clone of that with --cwd"
            )
        change = _fetch_change(store, clone, worktree)
        clone.copy_trees_to(repository, change)
    return change


def _fetch_change(store: Store, repository: Repository, worktree: Worktree) -> merging.TreeChange:
    latest = worktree.latest
    assert latest is not None
    fetch(repository, _bundles(store, worktree), latest)
    return merging.TreeChange(worktree.baseline, latest.files)
