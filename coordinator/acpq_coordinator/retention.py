"""Keeping storage bounded. Every coordinator sweeps, and all that a sweep does can be repeated."""

import logging
import math
import time
from contextlib import aclosing, suppress

import anyio

from acpq.bus import cleaning, index, presence, totals
from acpq.bus.jetstream import ApiError
from acpq.bus.layout import JOBS, JOURNAL, SNAPSHOTS, STATE
from acpq.bus.pulls import open_reader
from acpq.bus.store import Store
from acpq.errors import AcpqError, StoreFullError
from acpq.ids import new_id
from acpq.timing import Timing
from acpq.wire.jobs import worker_queue
from acpq.wire.lanes import Lane, is_limit_lane
from acpq.wire.messages import Clean, Entry, Envelope, lane_journal, run_journal
from acpq_coordinator.journals import Journals
from acpq_coordinator.loops.upkeep import clean_loops

# However short the retention, a tombstone outlasts any redelivery by far.
_TOMBSTONE_LEASES = 20

log = logging.getLogger("acpq.coordinator")


def tombstone_seconds(timing: Timing) -> float:
    """How long a cleaned run holds its key. With no retention, it does so for ever."""
    return max(timing.retention, _TOMBSTONE_LEASES * timing.lease) if timing.retention else math.inf


async def sweep_forever(store: Store, journals: Journals, timing: Timing) -> None:
    while timing.retention:
        await anyio.sleep(min(timing.sweep, timing.lease))
        try:
            await _clean_runs(store, journals, time.time() - timing.retention)
            age = tombstone_seconds(timing)
            await _remove_tombstones(store, time.time() - age)
            await _forget_workers(store, time.time() - age)
            await _forget_sessions(store, time.time() - age)
            await clean_loops(store, time.time() - timing.retention)
        except AcpqError as error:
            log.warning("could not clean: %s", error)
        await anyio.sleep(max(timing.sweep - timing.lease, 0))


async def _clean_runs(store: Store, journals: Journals, horizon: float) -> None:
    async with aclosing(index.oldest_first(store, horizon)) as runs:
        async for run in runs:
            if (found := await cleaning.read_head(store, run)) is None or found[0].cleaned:
                await cleaning.erase_run(store, run)
            elif found[1] < horizon and not await cleaning.reason_to_spare(store, run, found[0]):
                clean = Envelope(new_id(), run_journal(run), Clean())
                try:
                    await journals.handle(clean)
                except StoreFullError:
                    await cleaning.erase_contents(store, run)  # Makes room for the tombstone.
                    await journals.handle(clean)


async def _remove_tombstones(store: Store, horizon: float) -> None:
    while (mark := await store.js.first(STATE, cleaning.TOMBSTONES)) and mark.time < horizon:
        run = mark.key.partition(".")[2]
        await totals.forget_ending(store, run, mark.time)
        # By sequence, for once it is gone the key may start a new run on the same subject.
        last = await store.js.last(JOURNAL, run_journal(run))
        if last and last.time <= mark.time:
            await store.js.delete(JOURNAL, last.sequence)
        await store.js.delete(STATE, mark.sequence)


async def _forget_sessions(store: Store, horizon: float) -> None:
    """Delete what pruning left of a session. A `Limit`'s lane stays, as its numbers must go on."""
    pruned = {}
    async with open_reader(store.js, SNAPSHOTS, lane_journal("*")) as lanes:
        while (stored := await lanes.next(follow=False)) and stored.time < horizon:
            name = stored.key.partition(".")[2]
            lane = (await store.decode(stored, Entry[None, Lane])).head
            if not (lane.session or lane.tickets or is_limit_lane(name)):
                pruned[name] = stored.sequence
    for pointer in await store.read_all(STATE, "scope.*", str) if pruned else ():
        if pointer.value in pruned:
            await store.js.delete(STATE, pointer.sequence)
    for sequence in pruned.values():
        await store.js.delete(SNAPSHOTS, sequence)


async def _forget_workers(store: Store, horizon: float) -> None:
    for report in await presence.read_workers(store):
        if report.time < horizon:
            for bulk in (False, True):
                queue = worker_queue(report.value.id, bulk=bulk)
                with suppress(ApiError):  # Another coordinator was first.
                    await store.js.call(f"CONSUMER.DELETE.{JOBS.name}.{queue}")
            await store.js.delete(STATE, report.sequence)
