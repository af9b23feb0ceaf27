"""A handle on one run."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import IO, TYPE_CHECKING

from acpq.bus.records.events import open_events
from acpq.client.connection import ClientConnection, Directory, user_at_host
from acpq.history.journal import existing_head, read_spec
from acpq.history.reports import report, summarize
from acpq.history.views import ApplyResult, Diff, Run, RunSummary, WorktreeView
from acpq.history.waiting import WaitReasons
from acpq.wire.events import Event
from acpq.wire.messages import CancelRun, run_journal
from acpq.wire.outcomes import FINAL
from acpq.wire.pushes import PushResult
from acpq.wire.run_events import RunFinishedEvent
from acpq.wire.runs import RunHead
from acpq.wire.worktrees import MergeStrategy

if TYPE_CHECKING:
    from acpq.history.graphs import GraphView


class RunHandle:
    """Dropping a handle, or the client, leaves the run going."""

    def __init__(
        self,
        link: ClientConnection,
        run_id: str,
        *,
        is_new: bool = False,
        was_found_by_key: bool = False,
        differences: Sequence[str] = (),
    ) -> None:
        self.run_id = run_id
        self.is_new = is_new  # False if a run with its key existed already
        self.was_found_by_key = was_found_by_key  # another call submitted the run
        self.differences = differences  # what a retry changed without being asked to
        self._link = link

    def __repr__(self) -> str:
        return f"<run {self.run_id}>"

    async def events(self, after: int = 0, *, follow: bool = True) -> AsyncGenerator[Event]:
        """Each event once and in order, from the cursor `after` to the end of the run."""
        async with aclosing(self.batches(after, follow=follow)) as batches:
            async for batch in batches:
                for event in batch:
                    yield event

    async def batches(self, after: int = 0, *, follow: bool = True) -> AsyncGenerator[list[Event]]:
        """The same events, in lists of those that arrived together."""
        waiting = WaitReasons(self._link)
        async with open_events(self._link.store, self.run_id) as log:
            while (events := await log.next(follow=follow)) is not None or follow:
                if events is None:
                    await self.summary()  # Raises if the run has been cleaned meanwhile.
                    await self._link.check_deadline(self.run_id)
                    if trouble := self._link.local_failure():
                        self._link.notice(f"waiting: {trouble}")
                    await waiting.explain(self._link.notice)
                    continue
                waiting.see(events)
                if unseen := [event for event in events if event.cursor > after]:
                    yield unseen
                if events and isinstance(events[-1].body, RunFinishedEvent):
                    self._link.forget_deadline(self.run_id)
                    return
                if follow and log.is_caught_up:
                    await self._link.check_deadline(self.run_id)
                    if waiting.is_overdue:
                        await waiting.explain(self._link.notice)

    async def wait(self) -> RunSummary:
        """Wait for the run's final state."""
        head, updated = await self._head()
        if head.status in FINAL:
            return await summarize(self._link, self.run_id, head, updated)
        async for _ in self.batches():
            pass
        return await self.summary()

    async def result(self) -> Run:
        """Wait for the run's final state, good or bad: look at `ok`, or call `check()`."""
        await self.wait()
        return await self.show()

    async def cancel(self, reason: str | None = None) -> bool:
        """Ask the run to stop; use `wait` to wait until it has. False if it had already ended."""
        cancel = CancelRun(reason or f"the run was cancelled by {user_at_host()}")
        return (await self._link.command(run_journal(self.run_id), cancel)).changed

    async def summary(self) -> RunSummary:
        return await summarize(self._link, self.run_id, *await self._head())

    async def _head(self) -> tuple[RunHead, float]:
        return await existing_head(self._link.store, self.run_id)

    async def show(self, *, steps: bool = True) -> Run:
        """The run as it is now."""
        return await report(self._link, self.run_id, with_steps=steps)

    async def graphs(self) -> "list[GraphView]":
        """The run's graph, then those of its subflows."""
        from acpq.history.graphs import views_of

        return views_of((await read_spec(self._link.store, self.run_id)).program)

    async def diff(
        self, *items: str | int, cwd: Directory = None, into: IO[bytes] | None = None
    ) -> list[Diff]:
        """What the finished steps changed in these items' worktrees, or else in the run's.

        With `into`, the patches are written to that file in turn, and are not held in memory.
        """
        from acpq.client.runs import worktrees

        await self.summary()
        return await worktrees.diffs(self._link, self.run_id, items, cwd, into)

    async def apply(
        self, *items: str | int, cwd: Directory = None, exclude: Sequence[str] = ()
    ) -> ApplyResult:
        """Merge those changes into the checkout that the run came from, or the one at `cwd`.

        `exclude` has paths or globs to leave out. On a ConflictError nothing has changed.
        """
        from acpq.client.runs import worktrees

        await self.summary()
        return await worktrees.apply(self._link, self.run_id, items, cwd, exclude)

    async def push(
        self,
        item: str | int | None = None,
        *,
        branch: str | None = None,
        message: str | None = None,
        cwd: Directory = None,
    ) -> PushResult:
        """Push the changes to `origin` as a branch. `message` is for what is not committed yet."""
        from acpq.client.runs import landing

        await self.summary()
        return await landing.push(self._link, self.run_id, item, branch, message, cwd)

    async def discard(self, *items: str | int) -> list[WorktreeView]:
        """Give up the changes of these items, or else all, so that their worktrees are removed."""
        from acpq.client.runs import landing

        return await landing.discard(self._link, await self.summary(), items)

    async def merge(
        self, strategy: MergeStrategy = "squash", *, cwd: Directory = None
    ) -> ApplyResult:
        """Like `apply`, but as commits on the branch that is checked out."""
        from acpq.client.runs import worktrees

        return await worktrees.merge(self._link, await self.summary(), strategy, cwd)
