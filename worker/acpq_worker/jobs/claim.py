"""Claiming a job, renewing the claim's lease, and replacing the claim with the result."""

import asyncio
import time

import anyio
from msgspec.structs import replace

from acpq.bus.records.claims import read_claim, write_claim
from acpq.bus.records.queues import JobDelivery
from acpq.bus.store import Store
from acpq.config.timing import Timing
from acpq.util import crashpoints
from acpq.wire.jobs import ActiveClaim, InlineStep, JobResult
from acpq.wire.leases import LeasedJob
from acpq_worker.jobs.attempt import Attempt
from acpq_worker.jobs.event_writer import when_there_is_room
from acpq_worker.processes import Spawner

_CORRECTION_SECONDS = 0.05


class GuardianDeadlines:
    """Tells the guardians when the first lease ends, so they can stop a frozen worker's agents."""

    def __init__(self, spawner: Spawner) -> None:
        self._spawner = spawner
        self._deadlines: dict[str, float] = {}
        self._told: float | None = None
        self._is_stale = False

    def set(self, job: str, deadline: float | None) -> None:
        if deadline is None:
            self._deadlines.pop(job, None)
        else:
            self._deadlines[job] = deadline
        if deadline is not None and (self._told is None or deadline < self._told):
            self._tell()
        elif not self._is_stale:
            # The guardians' deadline is now too early, which is safe, so correct it in a batch.
            self._is_stale = True
            asyncio.get_running_loop().call_later(_CORRECTION_SECONDS, self._tell)

    def _tell(self) -> None:
        self._told, self._is_stale = min(self._deadlines.values(), default=None), False
        # The event loop's clock need not be the one that processes share.
        offset = time.monotonic() - asyncio.get_running_loop().time()
        self._spawner.hold_until(None if self._told is None else self._told + offset)

    def renew(self, job: str, deadline: float) -> None:
        if job in self._deadlines:
            self.set(job, deadline)


class Lease:
    """A worker's claim on a job. Once `is_fenced`, another has taken it, and we must not write.

    The claim is written again once the worker's lease lists the job. From then on each write of the
    worker's lease renews the claim. After a coordinator has revoked that lease, the claim must
    again be written by itself, which settles who has the job.
    """

    def __init__(
        self,
        store: Store,
        timing: Timing,
        deadlines: GuardianDeadlines,
        leased_job: LeasedJob,
        worker: str,
    ) -> None:
        self.is_fenced = False
        self.leased_job = leased_job
        # Taken before the write, so that we never think the lease longer than others do.
        self.renewed = anyio.current_time()
        self._store = store
        self._timing = timing
        self._deadlines = deadlines
        self._job = leased_job.job
        self._held = ActiveClaim(leased_job.holder, worker, time.time(), timing.takeover)
        self._sequence = 0
        # The terms of the worker's lease in which the job was last listed, and the claim written.
        self._listed_in = self._written_in = 0
        self._until_expiry = anyio.CancelScope()
        self._waiting = anyio.CancelScope()

    @property
    def expiry(self) -> float:
        return self.renewed + self._timing.lease

    @property
    def is_listed(self) -> bool:
        """Whether the job may have left its queue, so that nobody would get it again."""
        return self._held.is_listed

    @property
    def has_run_out(self) -> bool:
        return anyio.current_time() >= self.expiry

    @property
    def must_stop(self) -> bool:
        return self._held.stop

    @property
    def inline_steps(self) -> tuple[InlineStep, ...]:
        return self._held.inline_steps

    async def take(self) -> bool:
        """Claim the job. False if somebody else has claimed it."""
        await self._renew()
        return await self._renew_if_stale()

    async def pass_on(self, passed: InlineStep) -> bool:
        """Store a step's result and claim the next step, in one write. False if taken over."""
        self._held = replace(
            self._held, since=time.time(), inline_steps=(*self.inline_steps, passed)
        )
        while not self.is_fenced and not await self._renew():
            pass
        return await self._renew_if_stale()

    async def _renew_if_stale(self) -> bool:
        """Renew again if the last write was slow, so that no step starts on a stale lease."""
        while not self.is_fenced and anyio.current_time() > self.renewed + self._timing.renewal:
            await self._renew()
        return not self.is_fenced

    def on_listed(self, began: float, term: int) -> None:
        """The worker's lease has been written with the job in it, by a write begun at `began`."""
        self._listed_in = term
        if term != self._written_in:
            self._waiting.cancel()
        elif not self.has_run_out:
            self._extend(began)

    async def keep(self, attempt: Attempt, delivery: JobDelivery) -> None:
        """Run until cancelled. Stops the attempt if told to, or if the claim is lost."""
        with anyio.CancelScope(deadline=self.expiry) as self._until_expiry:
            while not self.is_fenced:
                if self.must_stop:
                    attempt.interrupt("cancelled")
                if self._listed_in != self._written_in:
                    await self._rely_on_listing(delivery)
                    continue
                with anyio.CancelScope() as self._waiting:
                    await attempt.signalled.wait()
                if not self._waiting.cancelled_caught:
                    await self._reread()
        attempt.interrupt("lost", "the worker's lease ran out")

    async def _rely_on_listing(self, delivery: JobDelivery) -> None:
        term, self._held = self._listed_in, replace(self._held, is_listed=True)
        if await self._renew():
            crashpoints.passed("lease.listed")
            self._written_in = term
            await delivery.ack()

    def _extend(self, began: float) -> None:
        self.renewed = max(self.renewed, began)
        self._until_expiry.deadline = self.expiry
        self._deadlines.renew(self._job, self.expiry)

    async def settle(self, result: JobResult) -> bool:
        """Store the result. A lease that ran out does not matter unless somebody took over."""
        while not self.is_fenced:
            if await when_there_is_room(lambda: self._write(result)):
                return True
            if (found := await read_claim(self._store, self._job)) and found.value == result:
                return True
            await self._reread()
        return False

    async def _renew(self) -> bool:
        began = anyio.current_time()
        if await when_there_is_room(lambda: self._write(self._held)):
            self._extend(began)
            return True
        await self._reread()
        return False

    async def _write(self, claim: ActiveClaim | JobResult) -> bool:
        sequence = await write_claim(self._store, self._job, claim, self._sequence)
        self._sequence = sequence or self._sequence
        return sequence is not None

    async def _reread(self) -> None:
        """Read the claim again. A coordinator may want a stop, or another worker may have it."""
        found = await read_claim(self._store, self._job)
        if (
            found
            and isinstance(found.value, ActiveClaim)
            and found.value.holder == self._held.holder
        ):
            self._sequence, self._held = found.sequence, replace(self._held, stop=found.value.stop)
        else:
            self.is_fenced = True
