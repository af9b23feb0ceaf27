"""The changes that wait for a person's decision, one for each worktree."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import anyio
from msgspec.structs import asdict

from acpq.bus.layout import ENDINGS
from acpq.bus.records.changes import changed_worktrees, settled_commits
from acpq.bus.records.continuations import continuations_of
from acpq.bus.records.heads import read_head
from acpq.bus.records.items import read_item
from acpq.bus.store import Store
from acpq.bus.sweeping import stored_messages
from acpq.errors import NotFoundError
from acpq.git.unfinished import describe_left_behind, describe_redacted
from acpq.history.approvals import pending_approvals
from acpq.history.change_facts import ChangeCheck, read_facts, worktree_at, worktree_in
from acpq.history.journal import RunHistory, no_such_run, read_history
from acpq.history.reports import describe_failure
from acpq.history.views import Approval, WorktreeView, moment
from acpq.history.worktrees import worktree_view
from acpq.util.ids import derived_id, retry_id
from acpq.wire.items import LoopItem, item_id
from acpq.wire.outcomes import FINAL, RunStatus, Usage
from acpq.wire.totals import ChangedWorktree, RunEnding
from acpq.wire.worktrees import Worktree

_KEPT_HISTORIES = 1000


class Change(WorktreeView, frozen=True, kw_only=True):
    """A worktree's changes, as the newest of its run's retries and continuations has them."""

    id: str  # stays the same through retries and continuations
    revision: str  # differs whenever the diff, or the run to act on, does
    run_id: str  # the run whose `diff`, `apply`, `push` and `discard` have these changes
    latest_run_id: str  # differs from `run_id` only while a later run has stored nothing here
    status: RunStatus  # of the latest run
    error: str | None
    name: str  # of the loop's item, or else of the first run
    agent: str
    cwd: str
    owner: str | None
    links: dict[str, str]  # of a loop's item, such as its ticket
    summary: str  # the agent's last reply
    checks: list[ChangeCheck]
    usage: Usage  # of all the runs that have worked on it
    warnings: list[str]  # about work that the diff lacks
    approval: Approval | None  # the checkpoint at which it waits
    can_continue: bool
    created_at: datetime  # of the first run
    updated_at: datetime


class ChangeFinder:
    """The stored endings tell which runs left changes, so no other run is read."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = anyio.Lock()
        self._last_ending = 0
        self._left: dict[str, tuple[ChangedWorktree, ...]] = {}  # by run
        self._histories: dict[str, RunHistory] = {}

    async def waiting(self) -> list[Change]:
        """Oldest first."""
        async with self._lock:
            await self._read_endings()
            settled = await settled_commits(self._store) if self._left else set()
            checkpoints = await pending_approvals(self._store, "*", kind="checkpoint")
            found: dict[str, Change] = {}
            for run, worktrees in list(self._left.items()):
                unsettled = [w.item for w in worktrees if (w.first_run, w.commit) not in settled]
                try:
                    changes = [await self._describe(run, item, checkpoints) for item in unsettled]
                except NotFoundError:
                    del self._left[run]  # It has been cleaned.
                    continue
                found |= {change.id: change for change in changes if change}
            for run in dict.fromkeys(approval.run_id for approval in checkpoints):
                with suppress(NotFoundError):
                    changes = await self._at_checkpoints(run, checkpoints)
                    found |= {change.id: change for change in changes if change}
        return sorted((each for each in found.values() if each.is_pending), key=_order)

    async def of_run(self, run: str) -> list[Change]:
        """Those of this run's worktrees, decided or not."""
        history = await self._history(run)
        checkpoints = await pending_approvals(self._store, "*", kind="checkpoint")
        saved = (finished.result.worktree for finished in history.finished)
        items = dict.fromkeys(worktree.item for worktree in saved if worktree)
        changes = [await self._describe(run, item, checkpoints) for item in items]
        return [change for change in changes if change and change.has_changes]

    async def _read_endings(self) -> None:
        for stored in await stored_messages(self._store, ENDINGS, ">", self._last_ending):
            left = (await self._store.decode(stored, RunEnding)).changes
            if left is None and (head := await read_head(self._store, stored.key)):
                left = await changed_worktrees(self._store, stored.key, head[0])
            if left:
                self._left[stored.key] = left
            self._last_ending = stored.sequence

    async def _at_checkpoints(self, run: str, waiting: Sequence[Approval]) -> list[Change | None]:
        if not (head := await read_head(self._store, run)) or not head[0].has_changes:
            return []
        history = await self._history(run)
        at = (worktree_at(history, each.branch) for each in waiting if each.run_id == run)
        items = dict.fromkeys(worktree.item for worktree in at if worktree)
        return [await self._describe(run, item, waiting) for item in items]

    async def _history(self, run: str) -> RunHistory:
        if (head := await read_head(self._store, run)) is None or head[0].cleaned:
            raise no_such_run(run, is_cleaned=head is not None)
        history = self._histories.pop(run, None)
        if history is None or (history.head, history.updated) != head:
            history = await read_history(self._store, run)
        self._histories[run] = history
        if len(self._histories) > _KEPT_HISTORIES:
            del self._histories[next(iter(self._histories))]
        return history

    async def _next_run(self, run: str, item: str) -> str | None:
        """The retry or the continuation that has gone on in the item's worktree."""
        if (retry := await read_head(self._store, retry_id(run))) and retry[0].kind:
            return None if retry[0].cleaned else retry_id(run)
        for later in await continuations_of(self._store, run):
            with suppress(NotFoundError):  # It is still being submitted.
                continuation = (await self._history(later)).spec.continuation
                if continuation and continuation.worktree and continuation.worktree.item == item:
                    return later
        return None

    async def _runs_in(self, run: str, item: str) -> dict[str, RunHistory]:
        """All the stored runs that have gone on from one another in the worktree, oldest first."""
        runs = {run: await self._history(run)}
        head = runs[run].head
        with suppress(NotFoundError):
            while (earlier := head.retry_of or head.continuation_of) and earlier not in runs:
                runs = {earlier: await self._history(earlier)} | runs
                head = runs[earlier].head
        while (later := await self._next_run(run, item)) and later not in runs:
            run, runs[later] = later, await self._history(later)
        return runs

    async def _describe(self, run: str, item: str, waiting: Sequence[Approval]) -> Change | None:
        runs = await self._runs_in(run, item)
        states = [(run, w) for run, history in runs.items() if (w := worktree_in(history, item))]
        first, (latest_run, latest) = next(iter(runs.values())), next(reversed(runs.items()))
        if not states or first.spec.session:  # A saved session's worktree is the session's.
            return None
        run, worktree = states[-1]
        if worktree.latest is None:
            return None
        own = (each for each in waiting if each.run_id == latest_run)
        approval = next(
            (a for a in own if (at := worktree_at(latest, a.branch)) and at.item == item), None
        )
        facts = await read_facts(self._store, [*runs.values()], worktree)
        ticket = await self._item_of(first)
        head, is_final = latest.head, latest.head.status in FINAL
        step = approval.id if approval else str(is_final)
        return Change(
            **asdict(await worktree_view(self._store, worktree)),
            id=worktree.name,
            revision=derived_id(run, worktree.latest.commit, latest_run, step),
            run_id=run,
            latest_run_id=latest_run,
            status=head.status,
            error=describe_failure(head.failure) if head.failure else None,
            name=f"{ticket.key} · {ticket.title}" if ticket and ticket.title else first.head.name,
            agent=head.agent,
            cwd=first.head.cwd,
            owner=first.head.owner,
            links=ticket.links if ticket else {},
            summary=facts.summary,
            checks=facts.checks,
            usage=facts.usage,
            warnings=_warnings(worktree),
            approval=approval,
            can_continue=is_final and facts.has_conversation,
            created_at=moment(first.head.created),
            updated_at=moment(latest.updated),
        )

    async def _item_of(self, history: RunHistory) -> LoopItem | None:
        loop, key = history.spec.loop, history.spec.item_key
        return await read_item(self._store, loop, item_id(key)) if loop and key else None


def _order(change: Change) -> tuple[datetime, str]:
    return change.created_at, change.id


def _warnings(worktree: Worktree) -> list[str]:
    warnings = [
        f"the diff lacks the work in the nested repository {path}"
        for path in worktree.state.unstored
    ]
    if worktree.state.left_behind:
        warnings.append(f"{describe_left_behind(worktree)}; the diff lacks that work")
    if worktree.redacted:
        warnings.append(f"{describe_redacted(worktree.redacted)}; the diff has a marker there")
    if worktree.state.unfinished:
        warnings.append(f"the agent left a {worktree.state.unfinished} unfinished")
    return warnings
