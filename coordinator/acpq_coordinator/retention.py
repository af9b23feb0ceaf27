"""Keeping storage bounded. Every coordinator sweeps, and all that a sweep does can be repeated."""

import math
import time
from contextlib import aclosing, suppress

import anyio

from acpq.bus.consumers import open_reader
from acpq.bus.layout import JOBS, JOURNAL, SNAPSHOTS, STATE, Stream
from acpq.bus.records import cleaning, index, notifications, totals
from acpq.bus.records.heads import read_head
from acpq.bus.shared_objects import delete_unheld
from acpq.bus.store import Store
from acpq.bus.streams import lift_consumer_limits
from acpq.bus.sweeping import skipping_on_error, stored_messages
from acpq.config.timing import Timing
from acpq.errors import JetStreamError, StoreFullError
from acpq.util.ids import new_id
from acpq.wire.effects import JournalEntry
from acpq.wire.lanes import Lane, is_limit_lane
from acpq.wire.messages import CleanRun, Envelope, lane_journal, run_journal
from acpq.wire.queues import QueueName, worker_address
from acpq.wire.workers import WorkerHeartbeat
from acpq_coordinator.journals import Journals
from acpq_coordinator.loops.retention import clean_loops

# However short the retention, a tombstone outlasts any redelivery by far.
_TOMBSTONE_LEASES = 20


def tombstone_seconds(timing: Timing) -> float:
    """How long a cleaned run holds its key. Without retention, that is for ever."""
    return max(timing.retention, _TOMBSTONE_LEASES * timing.lease) if timing.retention else math.inf


async def sweep_forever(store: Store, journals: Journals, timing: Timing) -> None:
    with skipping_on_error("workers' consumers"):
        await _delete_workers_consumers(store)
    while True:
        await anyio.sleep(min(timing.sweep, timing.lease))
        with skipping_on_error("the streams' limits"):
            await lift_consumer_limits(store.js)  # The brokers may have been upgraded meanwhile.
        with skipping_on_error("the tombstones of polls"):
            horizon = time.time() - _TOMBSTONE_LEASES * timing.lease
            await remove_tombstones(store, cleaning.POLL_TOMBSTONES, horizon)
        if timing.retention:
            await sweep(store, journals, timing, time.time())
        await anyio.sleep(max(timing.sweep - timing.lease, 0))


async def sweep(store: Store, journals: Journals, timing: Timing, now: float) -> None:
    horizon, tombstone_horizon = now - timing.retention, now - tombstone_seconds(timing)
    with skipping_on_error("runs"):
        await _clean_runs(store, journals, horizon)
    with skipping_on_error("shared files"):
        await delete_unheld(store.js)  # Finishes a cleaning that was cut short.
    with skipping_on_error("tombstones"):
        await remove_tombstones(store, cleaning.TOMBSTONES, tombstone_horizon)
    with skipping_on_error("workers' reports"):
        await _forget_workers(store, tombstone_horizon)
    with skipping_on_error("sessions"):
        await _forget_sessions(store, tombstone_horizon)
    with skipping_on_error("notifications"):
        await notifications.forget_old(store, now)
    with skipping_on_error("loops"):
        await clean_loops(store, horizon)


async def _clean_runs(store: Store, journals: Journals, horizon: float) -> None:
    async with aclosing(index.oldest_first(store, horizon)) as runs:
        async for run in runs:
            with skipping_on_error(f"the run {run}"):
                await _clean_run(store, journals, run, horizon)


async def _clean_run(store: Store, journals: Journals, run: str, horizon: float) -> None:
    if (found := await read_head(store, run)) is None or found[0].cleaned:
        await cleaning.erase_run(store, run)
    elif found[1] < horizon and not await cleaning.reason_to_spare(store, run, found[0]):
        clean = Envelope(new_id(), run_journal(run), CleanRun())
        try:
            await journals.handle(clean)
        except StoreFullError:
            await cleaning.erase_contents(store, run)  # Makes room for the tombstone.
            await journals.handle(clean)


async def remove_tombstones(store: Store, marks: str, horizon: float) -> None:
    after = 0
    while (mark := await store.js.first(STATE, marks, after)) and mark.time < horizon:
        after, run = mark.sequence, mark.key.partition(".")[2]
        with skipping_on_error(f"the tombstone of {run}"):
            await totals.forget_ending(store, run, mark.time)
            # Delete by sequence: the key may then start a new run on the same subject.
            last = await store.js.last(JOURNAL, run_journal(run))
            if last and last.time <= mark.time:
                await store.js.delete(JOURNAL, last.sequence)
            await store.js.delete(STATE, mark.sequence)


async def _forget_sessions(store: Store, horizon: float) -> None:
    """Delete what pruning left of a session. A `Limit`'s lane stays, as its numbers must go on."""
    # For each pruned session, its messages in the order of deletion.
    pruned: dict[str, list[tuple[Stream, int]]] = {}
    async with open_reader(store.js, SNAPSHOTS, lane_journal("*")) as lanes:
        while (stored := await lanes.next(follow=False)) and stored.time < horizon:
            name = stored.key.partition(".")[2]
            with skipping_on_error(f"the session {name}"):
                lane = (await store.decode(stored, JournalEntry[None, Lane])).head
                if not (lane.session or lane.tickets or is_limit_lane(name)):
                    pruned[name] = [(SNAPSHOTS, stored.sequence)]
    for pointer in await stored_messages(store, STATE, "scope.*") if pruned else ():
        with skipping_on_error(pointer.key):
            if (name := await store.decode(pointer, str)) in pruned:
                pruned[name].insert(0, (STATE, pointer.sequence))
    for name, messages in pruned.items():
        with skipping_on_error(f"the session {name}"):
            for stream, sequence in messages:
                await store.js.delete(stream, sequence)


async def _delete_workers_consumers(store: Store) -> None:
    """In a store of format 1, each worker's own queues have consumers. Their jobs stay."""
    names: list[str] = []
    while True:
        page = await store.js.call(f"CONSUMER.NAMES.{JOBS.name}", {"offset": len(names)})
        names += page["consumers"] or []
        if not page["consumers"] or len(names) >= page["total"]:
            break
    for name in names:
        if QueueName.parse(name).worker:
            with suppress(JetStreamError):  # Another coordinator has deleted it.
                await store.js.call(f"CONSUMER.DELETE.{JOBS.name}.{name}")


async def _forget_workers(store: Store, horizon: float) -> None:
    for departed in await stored_messages(store, STATE, "departed.*"):
        if departed.time < horizon:
            await store.js.delete(STATE, departed.sequence)
    for report in await stored_messages(store, STATE, "worker.*"):
        if report.time < horizon:
            with skipping_on_error(report.key):
                worker = (await store.decode(report, WorkerHeartbeat)).id
                await store.remove(STATE, f"targets.{worker_address(worker)}")
                await store.js.delete(STATE, report.sequence)
