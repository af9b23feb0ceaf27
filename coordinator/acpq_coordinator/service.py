"""A coordinator: takes messages from INBOX to their journals. Any number may run."""

import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import anyio
from anyio.abc import TaskStatus
from msgspec.structs import replace

from acpq.bus.access import is_inbox
from acpq.bus.consumers import Delivery, QueueConsumer, open_queue
from acpq.bus.layout import COORDINATORS, INBOX
from acpq.bus.records.heads import read_head
from acpq.bus.records.inbox import inbox_key, result_envelope, result_message_id
from acpq.bus.store import Store
from acpq.config.timing import Timing
from acpq.errors import AcpqError, NotFoundError
from acpq.follow_ups import as_follow_up
from acpq.wire.jobs import JobResult
from acpq.wire.loops import loop_journal
from acpq.wire.messages import Envelope, ReleaseHold, SubmitRun, WatchHold, WatchJob, run_journal
from acpq.wire.outcomes import FINAL
from acpq_coordinator.journals import RULES, Journals
from acpq_coordinator.loops.retention import is_stale_timer
from acpq_coordinator.lost_workers import revoke_leases_forever
from acpq_coordinator.monitoring.run_observer import EntryObserver, RunObserver
from acpq_coordinator.reminders import AgentQueueAnnouncer, remind_forever
from acpq_coordinator.retention import sweep_forever, tombstone_seconds
from acpq_coordinator.watchdog import remove_job, watch_hold, watch_job

_AT_ONCE = 128
_PULL_BATCH = 64
_PULL_SECONDS = 5.0
# A timer comes back at least this often, to follow a clock that jumps and to leave with its run.
_TIMER_SECONDS = 60.0
# Pending timers are redelivered in one batch a minute, which costs the broker far less.
# The batch comes at this second, away from cron's usual second 0.
_TIMER_PHASE_SECONDS = 37.25
_ERROR_DELAY_SECONDS = 2.0

log = logging.getLogger("acpq.coordinator")


class _SharedRead:
    """One read of whether a run has ended, shared by all tasks that ask while it is under way."""

    def __init__(self) -> None:
        self.done = anyio.Event()
        self.has_ended: bool | None = None


class Coordinator:
    def __init__(self, store: Store, timing: Timing, observer: EntryObserver | None = None) -> None:
        self._store = store
        self._timing = timing
        self._run_observer = RunObserver(store, observer)
        # Half of a tombstone's life, to allow for clocks that differ.
        self._journals = Journals(store, self._run_observer.observe, tombstone_seconds(timing) / 2)
        self._announcer = AgentQueueAnnouncer(store, timing.renewal)
        self._inbox: QueueConsumer | None = None
        self._room = anyio.Semaphore(_AT_ONCE, fast_acquire=True)
        self._unacknowledged: dict[str, Delivery] = {}
        self._reads: dict[str, _SharedRead] = {}

    async def serve(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        async with (
            open_queue(self._store.js, INBOX, COORDINATORS, ">", self._timing.lease) as inbox,
            self._handing_back(),
            anyio.create_task_group() as tasks,
        ):
            log.info("coordinating on %s", self._store.connection.address)
            self._inbox = inbox
            task_status.started()
            tasks.start_soon(sweep_forever, self._store, self._journals, self._timing)
            tasks.start_soon(revoke_leases_forever, self._store, self._timing)
            tasks.start_soon(remind_forever, self._store)
            tasks.start_soon(self._run_observer.keep_totals)
            tasks.start_soon(self._run_observer.costs.keep_up)
            while True:
                if delivery := await inbox.next(_PULL_SECONDS, _PULL_BATCH):
                    self._unacknowledged[delivery.reply] = delivery
                    await self._room.acquire()
                    tasks.start_soon(self._take, delivery)

    @asynccontextmanager
    async def _handing_back(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            for delivery in self._unacknowledged.values():
                await delivery.hand_back()

    async def has_messages(self) -> bool:
        """Whether anything waits in INBOX, timers included."""
        return self._inbox is None or await self._inbox.has_messages()

    async def _take(self, delivery: Delivery) -> None:
        # Whatever goes wrong, the message stays, and the other journals go on.
        try:
            delay = await self._handle(delivery)
        except NotFoundError:
            delay = None  # A late repeat, whose body was cleaned with its run.
        except AcpqError as error:
            log.warning("%s", error)
            delay = min(_ERROR_DELAY_SECONDS * delivery.deliveries, _TIMER_SECONDS)
        except Exception:
            log.exception("could not handle message %d", delivery.stored.sequence)
            delay = _TIMER_SECONDS
        finally:
            self._room.release()
        await (delivery.ack() if delay is None else delivery.again_in(delay))
        self._unacknowledged.pop(delivery.reply, None)

    async def _handle(self, delivery: Delivery) -> float | None:
        """The seconds after which the message should come again, or None to acknowledge it."""
        envelope = await self._store.decode(delivery.stored, Envelope)
        is_addressed = envelope.to.partition(".")[0] in RULES
        if inbox_key(envelope.body) != delivery.stored.key or not is_addressed:
            log.warning("dropped a message to %r that came on the wrong subject", envelope.to)
            return None
        if envelope.reply and not is_inbox(envelope.reply):
            # Otherwise a client could publish anywhere, using the coordinator's permissions.
            log.warning("dropped a message to %r whose receipt was not for an inbox", envelope.to)
            return None
        if (early := envelope.due - time.time()) > 0:
            if delivery.deliveries > 1 and await self._has_ended(envelope.to):
                return None
            # Check for a stale timer only now and then, so that an idle loop costs little.
            is_looked_at = (delivery.deliveries + delivery.stored.sequence) % 10 == 0
            if is_looked_at and early > _TIMER_SECONDS:
                if await is_stale_timer(self._store, envelope):
                    return None
                early = envelope.due - time.time()
            return min(early, (_TIMER_PHASE_SECONDS - time.time()) % _TIMER_SECONDS)
        if isinstance(envelope.body, WatchJob):
            if self._journals.has_handled(envelope.to, result_message_id(envelope.body.job)):
                await remove_job(self._store, envelope.body)
                return None
            if await self._has_ended(envelope.to):
                if delivery.deliveries > 1:
                    # The job's result may have ended the run, leaving the last effects undone.
                    await self._journals.handle(envelope)
                await remove_job(self._store, envelope.body)
                return None  # The run's claims may have been cleaned.
            announce = partial(self._announcer.announce, has_waited=delivery.deliveries > 1)
            outcome = await watch_job(self._store, envelope.body, announce)
            if not isinstance(outcome, JobResult):
                return outcome
            envelope = result_envelope(outcome)
        elif isinstance(envelope.body, WatchHold):
            looks = delivery.deliveries
            release = await watch_hold(self._store, envelope.body.hold, looks)
            if not isinstance(release, ReleaseHold):
                # A wide fork's last entry is large, so it is read only now and then.
                return None if looks % 10 == 2 and await self._has_ended(envelope.to) else release
            envelope = Envelope(envelope.id, envelope.to, release)
        elif isinstance(submit := envelope.body, SubmitRun) and submit.follows:
            run = envelope.to.partition(".")[2]
            if not (spec := await as_follow_up(self._store, run, submit.spec, submit.follows)):
                return min(_ERROR_DELAY_SECONDS * delivery.deliveries, _TIMER_SECONDS)
            envelope = replace(envelope, body=SubmitRun(spec))
        if envelope.to.startswith(loop_journal("")):
            spent = await self._run_observer.costs.spent_ceilings()
            envelope = replace(envelope, spent_ceilings=spent)
        await self._journals.handle(envelope)
        return None

    async def _has_ended(self, journal: str) -> bool:
        if not journal.startswith(run_journal("")):
            return False
        # A wide fork's entry is large, and a copy for each of its jobs would flood the connection.
        while read := self._reads.get(journal):
            await read.done.wait()
            if read.has_ended is not None:
                return read.has_ended
        read = self._reads[journal] = _SharedRead()
        try:
            found = await read_head(self._store, journal.partition(".")[2])
            read.has_ended = found is None or found[0].status in FINAL
            return read.has_ended
        finally:
            del self._reads[journal]
            read.done.set()
