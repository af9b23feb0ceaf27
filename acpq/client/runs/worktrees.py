"""A run's worktrees, from the caller's side."""

import os
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import IO

from msgspec.structs import asdict, replace

from acpq.bus.records.worktrees import read_worktrees
from acpq.client.connection import ClientConnection, Directory
from acpq.client.places import directory_of
from acpq.errors import UsageError
from acpq.git.bases import base_snapshot
from acpq.git.changes import apply_to, fetch_patch, with_items
from acpq.git.later_edits import LaterEdits
from acpq.git.origins import root_of
from acpq.git.patches import matches
from acpq.git.repository import Repository
from acpq.git.shipping import ship
from acpq.git.snapshots import BundleStore, first_snapshot, in_thread
from acpq.git.unfinished import describe_left_behind, describe_redacted
from acpq.history.views import ApplyResult, Diff, RunSummary
from acpq.history.worktrees import worktree_view
from acpq.util.text import one_line
from acpq.wire.worktrees import MergeStrategy, RemoteSource, Worktree, WorktreeOrigin


async def snapshot_origin(
    link: ClientConnection,
    owner: str,
    origin: WorktreeOrigin,
    env: Mapping[str, str] | None,
    *,
    base: str,
    is_shipped: bool,
) -> WorktreeOrigin:
    root, bundles = root_of(origin), BundleStore(link.store.objects, owner)

    def freeze() -> WorktreeOrigin:
        repository = Repository.around(root, os.environ if env is None else env)
        start = base_snapshot(repository, base) if base else None
        if not is_shipped:
            return replace(origin, start=start or first_snapshot(repository, bundles))
        source, start = ship(repository, link.home.host_id, bundles, start)
        return replace(origin, source=source, start=start)

    made = await in_thread(freeze)
    if made.start and made.start.has_uncommitted:
        link.notice(f"the worktree starts with the uncommitted changes in {root}")
    return made


async def diffs(
    link: ClientConnection,
    run: str,
    items: Sequence[str | int],
    cwd: Directory,
    into: IO[bytes] | None = None,
) -> list[Diff]:
    found = []
    for worktree in await chosen_worktrees(link, run, items, None):
        checkout = _checkout(link, worktree, cwd)
        fetched = await fetch_patch(link.store, link.home, worktree, checkout, os.environ)
        if nested := worktree.state.unstored:
            where = f"{one_line(', '.join(nested))}, which is only in {worktree.directory}"
            link.notice(f"the patch lacks the work in the nested repository {where}")
        if worktree.state.left_behind:
            link.notice(f"{describe_left_behind(worktree)}; the patch lacks that work")
        if worktree.redacted:
            link.notice(f"{describe_redacted(worktree.redacted)}; the patch has a marker there")
        view = await worktree_view(link.store, worktree)
        held = BytesIO()
        size, stat = await fetched.write(held if into is None else into), await fetched.stat()
        found.append(Diff(**asdict(view), patch=held.getvalue(), patch_size=size, stat=stat))
    return found


async def apply(
    link: ClientConnection,
    run: str,
    items: Sequence[str | int],
    cwd: Directory,
    exclude: Sequence[str],
) -> ApplyResult:
    exclude = [exclude] if isinstance(exclude, str) else exclude
    chosen = await chosen_worktrees(link, run, items, "applied")
    if len(chosen) > 1 and not items:
        names = one_line(", ".join(worktree.item for worktree in chosen))
        raise UsageError(f"the items {names} each have changes; choose with --item, once or more")
    if not chosen:
        return ApplyResult(directory=None, items=[], files=[])
    checkout = _checkout(link, chosen[0], cwd)
    changed = [path for w in chosen for path in await link.store.objects.get_value(w.changed)]
    for pattern in exclude:
        if not any(matches(path, [pattern]) for path in changed):
            link.notice(f"no changed file matches {pattern!r}, so that excludes nothing")
    root, files = await apply_to(link.store, link.home, chosen, checkout, os.environ, exclude)
    return ApplyResult(directory=str(root), items=[w.item for w in chosen if w.item], files=files)


async def merge(
    link: ClientConnection, run: RunSummary, strategy: MergeStrategy, cwd: Directory
) -> ApplyResult:
    from acpq.git.committing import commit_to

    if not run.is_final:
        raise UsageError(f"the run {run.run_id} has not ended; wait for it, or cancel it")
    if not (chosen := await chosen_worktrees(link, run.run_id, (), "merged")):
        return ApplyResult(directory=None, items=[], files=[])
    if len(chosen) > 1:
        raise UsageError("several items have changes; choose with `acpq runs apply --item`")
    checkout = _checkout(link, chosen[0], cwd)
    root, files = await commit_to(link.store, chosen[0], checkout, os.environ, strategy, run.name)
    return ApplyResult(directory=str(root), items=[w.item for w in chosen if w.item], files=files)


async def all_worktrees(link: ClientConnection, run: str) -> list[Worktree]:
    if not (worktrees := await read_worktrees(link.store, run)):
        advice = "runs get one from --worktree, --repo or --ship"
        raise UsageError(f"no step of {run} has ended in a worktree; {advice}")
    return worktrees


async def chosen_worktrees(
    link: ClientConnection, run: str, items: Sequence[str | int], action: str | None
) -> list[Worktree]:
    """The named items' worktrees; else the run's own, if changed; else the changed items'.

    `action` is what will be done with their changes, and is refused if it would miss later edits.
    """
    worktrees = await all_worktrees(link, run)
    worktrees = with_items(worktrees, items) if items else worktrees
    later_edits = LaterEdits(link.store, link.home, os.environ, link.notice)
    if action:
        await later_edits.refuse(worktrees, action)
    elif edited := await later_edits.describe(worktrees):
        link.notice(f"{edited}; the patch lacks those edits")
    if items:
        return worktrees
    changed = [worktree for worktree in worktrees if worktree.has_changes]
    if len(changed) > 1 and not changed[0].item:
        link.notice("this is the run's own worktree; --item chooses that of a branch")
        return changed[:1]
    return changed


def _checkout(link: ClientConnection, worktree: Worktree, cwd: Directory) -> Path:
    source = worktree.origin.source
    if isinstance(source, RemoteSource):
        return directory_of(cwd)
    is_here = source.host == link.home.host_id and os.path.isdir(source.root)
    return Path(source.root) if is_here and cwd is None else directory_of(cwd)
