"""Finds the workers whose leases have run out, and hands their jobs to the watchdog."""

import logging
from contextlib import aclosing

import anyio
from msgspec.structs import replace

from acpq.bus.records import leases
from acpq.bus.records.claims import allow_for_clock_jump
from acpq.bus.records.inbox import post
from acpq.bus.store import Store, StoredValue
from acpq.config.timing import Timing
from acpq.errors import AcpqError
from acpq.util import crashpoints
from acpq.wire.jobs import run_of
from acpq.wire.leases import WorkerLease
from acpq.wire.messages import Envelope, WatchJob, run_journal

log = logging.getLogger("acpq.coordinator")


async def revoke_leases_forever(store: Store, timing: Timing) -> None:
    while True:
        seconds = timing.renewal
        try:
            seconds = min(seconds, await revoke_expired_leases(store, timing))
        except AcpqError as error:
            log.warning("could not check the workers' leases: %s", error)
        await anyio.sleep(seconds)


async def revoke_expired_leases(store: Store, timing: Timing) -> float:
    """The seconds until the next lease may expire. Of the live leases, only the oldest is read."""
    expired: list[tuple[float, StoredValue[WorkerLease]]] = []
    now, soonest = None, timing.takeover
    async with aclosing(leases.oldest_first(store)) as oldest_first:
        async for lease in oldest_first:
            now = now or await store.now()
            left = 0 if lease.value.is_revoked else lease.time + lease.value.takeover - now
            if left <= 0:
                expired.append((left, lease))
                continue
            soonest = min(soonest, left)
            # A lease that is longer than the coordinator's must not hide those behind it.
            if now - lease.time < timing.takeover:
                break
    if not expired:
        return soonest
    left, most_overdue = min(expired, key=lambda each: each[0])
    await allow_for_clock_jump(left, most_overdue.value.takeover)
    for _, lease in expired:
        await _revoke(store, lease)
    return 0


async def _revoke(store: Store, stored: StoredValue[WorkerLease]) -> None:
    """The lease is deleted last, so another coordinator finishes what a killed one has begun."""
    lease = replace(stored.value, is_revoked=True)
    if (sequence := await leases.write_lease(store, lease, stored.sequence)) is None:
        return
    crashpoints.passed("lease.revoked")
    log.warning("the worker %s stopped renewing its lease", lease.worker)
    for held in lease.jobs:
        watch = WatchJob(held.job, held.branch, held.queue)
        await post(store, Envelope(f"revoked.{held.job}", run_journal(run_of(held.job)), watch))
    await leases.delete_lease(store, sequence)
