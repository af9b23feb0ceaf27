"""Moving changes between a shipped session's worktree and the checkout that it came from."""

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from acpq.bus.records.worktrees import is_applied
from acpq.client.connection import ClientConnection
from acpq.errors import ConflictError, UsageError
from acpq.git.changes import apply_to, patch_of
from acpq.git.merging import TreeChange, merged_tree
from acpq.git.outgoing_secrets import refuse_untracked_credentials
from acpq.git.repository import Repository
from acpq.git.shipping import refuse_incomplete, ship_submodules
from acpq.git.snapshots import BundleStore, extend, fetch, in_thread
from acpq.git.staging import staged
from acpq.git.submodule_snapshots import contents_of
from acpq.history.views import ApplyResult
from acpq.wire.sessions import SavedSession
from acpq.wire.worktrees import GitState, RebasedWorktree, ShippedSource, Worktree


class ShippedCheckout:
    """`here` is the checkout and `there` the worktree, as of when the session was looked up."""

    def __init__(self, link: ClientConnection, saved: SavedSession) -> None:
        worktree = saved.conversation.worktree
        source = worktree.origin.source if worktree else None
        if (
            not worktree
            or not isinstance(source, ShippedSource)
            or source.host != link.home.host_id
        ):
            raise UsageError(f"the session {saved.id} was not shipped from here; start one that is")
        self.here = source.root
        self.there = worktree.directory or source.root
        self._link = link
        self._session = saved.id
        self._worktree = worktree

    async def diff(self) -> bytes:
        """What the agent has changed and `apply` has not brought here, as a patch."""
        link, worktree = self._link, self._worktree
        if not await self._has_unapplied_changes():
            return b""
        return await patch_of(link.store, link.home, worktree, Path(self.here), os.environ)

    async def apply(self) -> ApplyResult:
        """Merge the agent's changes into the checkout. On a ConflictError nothing has changed."""
        link, here = self._link, Path(self.here)
        files: list[str] = []
        if await self._has_unapplied_changes():
            _, files = await apply_to(link.store, link.home, [self._worktree], here, os.environ)
        return ApplyResult(directory=self.here, items=[], files=files)

    async def reshipped(self, env: Mapping[str, str] | None) -> RebasedWorktree | None:
        """The checkout as it is now, with the agent's unapplied changes on top."""
        keeps_changes = await self._has_unapplied_changes()
        bundles = BundleStore(self._link.store.objects, self._session)

        def work() -> RebasedWorktree | None:
            repository = Repository.around(Path(self.here), os.environ if env is None else env)
            return _rebased(repository, bundles, self._worktree, keeps_changes=keeps_changes)

        try:
            return await in_thread(work)
        except ConflictError as conflict:
            self._link.notice(
                "this turn does not see your latest edits, for they conflict with the agent's in "
                f"{', '.join(conflict.files[:20])}; undo yours there, or start a new session"
            )
            return None

    async def _has_unapplied_changes(self) -> bool:
        return self._worktree.has_changes and not await is_applied(self._link.store, self._worktree)


def _rebased(
    repository: Repository, bundles: BundleStore, worktree: Worktree, *, keeps_changes: bool
) -> RebasedWorktree | None:
    was, last, head = worktree.origin.start, worktree.latest, repository.head()
    assert was is not None
    assert last is not None
    source = worktree.origin.source
    assert isinstance(source, ShippedSource)
    with staged(repository) as stage:
        refuse_untracked_credentials(repository, head, stage.files)
        shipped = ship_submodules(repository, stage.files, source.host, bundles)
        is_the_same = (stage.files, head) == (was.files, was.head)
        is_the_same &= contents_of(shipped) == contents_of(was.state)
        if is_the_same and keeps_changes == worktree.has_changes:
            return None
        refuse_incomplete(repository, stage.files, str(repository.root))
        fetch(repository, bundles, last)
        files, their_head, state = stage.files, head, shipped
        if keeps_changes:
            stage.keep([was.files, last.files])
            files = merged_tree(repository, stage.files, TreeChange(was.files, last.files))
            their_head = last.head if head == was.head else head
            # A submodule with unapplied work keeps its start, and misses the user's later edits.
            busy = {s.path for s in worktree.state.submodules if s.has_changes or s.has_moved}
            state = _with_submodules(worktree.state, shipped, busy)
            shipped = replace(
                shipped, submodules=_with_submodules(was.state, shipped, busy).submodules
            )
            if state.baseline:
                baseline = merged_tree(
                    repository, stage.files, TreeChange(was.files, state.baseline)
                )
                state = replace(state, baseline=baseline)
        start = extend(repository, bundles, last, stage.files, head, shipped, large="shared")
        latest = extend(repository, bundles, start, files, their_head, state)
    differing = repository.differences(state.baseline or start.files, latest.files)
    changed = bundles.put_paths(sorted({*differing, *state.nested}))
    origin = replace(worktree.origin, start=start)
    return RebasedWorktree(
        last.commit, replace(worktree, origin=origin, latest=latest, changed=changed)
    )


def _with_submodules(state: GitState, newer: GitState, kept: set[str]) -> GitState:
    old = [each for each in state.submodules if each.path in kept]
    new = [each for each in newer.submodules if each.path not in kept]
    return replace(state, submodules=tuple(sorted(old + new, key=lambda each: each.path)))
