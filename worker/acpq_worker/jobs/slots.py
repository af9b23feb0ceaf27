"""A worker's slots, and how a turn that waits for a person lets other work go on."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

import anyio

from acpq.bus.records import resumptions
from acpq.bus.records.inbox import post
from acpq.bus.store import Store
from acpq.wire.jobs import Job
from acpq.wire.messages import Envelope, WaitReported, run_journal
from acpq_worker.jobs.event_writer import when_there_is_room

# A waiting turn keeps its agent in memory, so only this many for each slot give their slot up.
_WAITING_PER_SLOT = 4
_POLL_SECONDS = 0.5
_LAST_REPORT_SECONDS = 2.0


class Slots:
    def __init__(self, store: Store, size: int) -> None:
        self.waiting = 0  # turns that have given their slot up
        self.on_release: Callable[[], None] = lambda: None
        self._store = store
        self._size = size
        self._busy = 0
        self._returning = 0
        self._changed = anyio.Event()

    def try_to_take(self) -> bool:
        """Take a slot for a new job, if one is free. Turns that come back from a wait go first."""
        is_free = self._busy + self._returning < self._size
        self._busy += is_free
        return is_free

    def release(self) -> None:
        self._busy -= 1
        self._wake()
        self.on_release()

    @asynccontextmanager
    async def given_up(self, job: Job, question: int) -> AsyncIterator[None]:
        """Free the job's slot and its place in a fork's limit, and wait to get them back."""
        if self.waiting >= _WAITING_PER_SLOT * self._size:
            yield
            return
        self.waiting += 1
        self.release()
        try:
            await self._report(job, question, is_answered=False)
            try:
                yield
            except anyio.get_cancelled_exc_class():
                # The agent may have dropped its question and gone on with the turn.
                with anyio.move_on_after(_LAST_REPORT_SECONDS, shield=True):
                    await self._report(job, question, is_answered=True)
                raise
            await self._report(job, question, is_answered=True)
            while job.in_limited_fork:
                if await resumptions.may_resume(self._store, job.id, question):
                    break
                await anyio.sleep(_POLL_SECONDS)
            await self._wait_to_return()
        finally:
            self.waiting -= 1
            self._busy += 1

    async def _wait_to_return(self) -> None:
        self._returning += 1
        try:
            while self._busy >= self._size:
                await self._changed.wait()
        finally:
            self._returning -= 1

    def _wake(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    async def _report(self, job: Job, question: int, *, is_answered: bool) -> None:
        if job.in_limited_fork:
            report = WaitReported(job.id, job.step.branch, question, is_answered)
            envelope = Envelope(
                f"wait.{job.id}.{question}.{is_answered}", run_journal(job.run), report
            )
            await when_there_is_room(partial(post, self._store, envelope))
