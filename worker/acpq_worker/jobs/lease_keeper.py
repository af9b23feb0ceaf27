"""Renewing all of a worker's claims with one write, of the worker's lease."""

import logging
from contextlib import aclosing

import anyio

from acpq.bus.records import leases
from acpq.bus.store import Store
from acpq.config.timing import Timing
from acpq.errors import AcpqError
from acpq.util import crashpoints
from acpq.wire.leases import WorkerLease
from acpq_worker.jobs.claim import Lease
from acpq_worker.jobs.event_writer import when_there_is_room

log = logging.getLogger("acpq.worker")


class LeaseKeeper:
    """The stored lease lists each job from before its claim until its result is reported.

    A listed job leaves its queue, so only the list brings the job back if the worker is lost.
    """

    def __init__(self, store: Store, worker: str, timing: Timing) -> None:
        self._store = store
        self._worker = worker
        self._timing = timing
        self._claims: set[Lease] = set()
        self._added = anyio.Event()
        self._sequence = 0
        # Goes up whenever somebody else may have written the stored lease.
        self._term = 1

    def add(self, claim: Lease) -> None:
        self._claims.add(claim)
        self._added.set()

    def remove(self, claim: Lease) -> None:
        self._claims.remove(claim)

    async def keep_forever(self) -> None:
        while True:
            while not self._claims:
                self._added = anyio.Event()
                await self._added.wait()
            renewed = min(claim.renewed for claim in self._claims)
            while True:
                await anyio.sleep_until(renewed + self._timing.renewal)
                renewed = anyio.current_time()
                try:
                    if not self._claims:
                        await self.give_back()
                        break
                    await when_there_is_room(self._renew)
                except AcpqError as error:
                    log.warning("could not renew the lease: %s", error)

    async def give_back(self) -> None:
        """Delete the stored lease, unless it is still needed for a job."""
        if self._sequence and not self._claims:
            await leases.delete_lease(self._store, self._sequence)
            self._sequence = 0

    async def is_any_other_stored(self) -> bool:
        async with aclosing(leases.oldest_first(self._store)) as stored:
            async for lease in stored:
                if lease.value.worker != self._worker:
                    return True
        return False

    async def _renew(self) -> None:
        while True:
            began, claims = anyio.current_time(), list(self._claims)
            jobs = tuple(claim.leased_job for claim in claims)
            lease = WorkerLease(self._worker, self._timing.takeover, jobs)
            if sequence := await leases.write_lease(self._store, lease, self._sequence):
                break
            found = await leases.read_lease(self._store, self._worker)
            self._sequence = found.sequence if found else 0
            self._term += 1
        self._sequence = sequence
        crashpoints.passed("worker.renewed")
        for claim in claims:
            claim.on_listed(began, self._term)
