"""Posting notifications, each once, and what their senders store."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from acpq.bus.consumers import QueueConsumer, open_queue
from acpq.bus.layout import NOTIFICATIONS, STATE
from acpq.bus.records import heartbeats
from acpq.bus.records.claims import read_claim
from acpq.bus.store import Store, StoredValue
from acpq.bus.sweeping import stored_messages
from acpq.errors import JetStreamError
from acpq.util.ids import derived_id
from acpq.wire.jobs import ActiveClaim
from acpq.wire.notifications import FollowerMark, Notification, TargetStatus
from acpq.wire.questions import Question
from acpq.wire.queues import worker_address

# A sender waits this long, so that questions that come together make one message.
GATHER_SECONDS = 2.0
# A follower's mark counts for this long.
FOLLOWER_SECONDS = 15.0

_CLUSTER = "cluster"
# Longer than any period of a ceiling, so that its notification is not posted again.
_KEPT_SECONDS = 62 * 86400.0
# The broker forgets a target that no worker has had for this long.
_UNUSED_NANOSECONDS = 30 * 86400 * 10**9
_NO_CONSUMER = 10014


async def post(store: Store, notification: Notification) -> None:
    """Store the notification, unless its key has been posted before."""
    owner = notification.run or notification.loop or _CLUSTER
    key = f"{owner}.{derived_id(notification.key)}"
    await store.write(NOTIFICATIONS, key, notification, owner, expected=0)


async def announce_questions(store: Store, run: str) -> None:
    """Call this when a run's questions have changed.

    A run has one such notification at a time. The next is posted when a question is open, and all
    the questions that the last one covered are closed.
    """
    if (oldest := await _oldest_question(store, run)) is None:
        return
    key = f"{run}.approvals"
    last = await store.read(NOTIFICATIONS, key, Notification)
    if last and (last.value.key == oldest.value.id or oldest.time < last.time + GATHER_SECONDS):
        return
    notification = Notification("waiting", oldest.value.id, "", run=run, lists_approvals=True)
    await store.write(NOTIFICATIONS, key, notification, run, last.sequence if last else 0)


async def _oldest_question(store: Store, run: str) -> StoredValue[Question] | None:
    after = 0
    while stored := await store.js.first(STATE, f"question.{run}.*", after):
        question, after = await store.decode(stored, Question), stored.sequence
        # A worker that died has left its questions behind.
        claim = await read_claim(store, question.job) if question.job else None
        if question.job is None or (claim and isinstance(claim.value, ActiveClaim)):
            return StoredValue(question, stored.sequence, stored.time)
    return None


@asynccontextmanager
async def open_target(
    store: Store, target: str, since: float, ack_wait: float
) -> AsyncIterator[QueueConsumer]:
    """The target's notifications. `since` counts only for the first worker that has the target."""
    name, start = f"target-{target}", datetime.fromtimestamp(since, UTC).isoformat()
    try:
        info = await store.js.call(f"CONSUMER.INFO.{NOTIFICATIONS.name}.{name}")
        start = info["config"]["opt_start_time"]
    except JetStreamError as error:
        if error.code != _NO_CONSUMER:
            raise
    async with open_queue(
        store.js,
        NOTIFICATIONS,
        name,
        ">",
        ack_wait,
        deliver_policy="by_start_time",
        opt_start_time=start,
        inactive_threshold=_UNUSED_NANOSECONDS,
    ) as queue:
        yield queue


async def forget_old(store: Store, now: float) -> None:
    """Delete the old notifications that no run or loop takes with it."""
    while (old := await store.js.first(NOTIFICATIONS, f"{_CLUSTER}.*")) and (
        old.time < now - _KEPT_SECONDS
    ):
        await store.js.delete(NOTIFICATIONS, old.sequence)


async def mark_follower(store: Store, followed: str, mark: FollowerMark) -> None:
    await store.write(STATE, f"follower.{followed}", mark, followed)


async def read_follower(store: Store, followed: str) -> StoredValue[FollowerMark] | None:
    return await store.read(STATE, f"follower.{followed}", FollowerMark)


async def write_statuses(store: Store, worker: str, statuses: list[TargetStatus]) -> None:
    address = worker_address(worker)
    await store.write(STATE, f"targets.{address}", statuses, address)


async def read_statuses(store: Store, worker: str) -> list[TargetStatus]:
    found = await store.read(STATE, f"targets.{worker_address(worker)}", list[TargetStatus])
    return found.value if found else []


async def live_targets(store: Store) -> list[TargetStatus]:
    """The targets of the live workers. Of a target that several have, the latest try counts."""
    if not (stored := await stored_messages(store, STATE, "targets.*")):
        return []
    live = {f"targets.{worker_address(each.id)}" for each in await heartbeats.live_workers(store)}
    statuses: list[TargetStatus] = []
    for of_worker in stored:
        if of_worker.key in live:
            statuses += await store.decode(of_worker, list[TargetStatus])
    latest = {status.id: status for status in sorted(statuses, key=lambda s: s.tried or 0)}
    return sorted(latest.values(), key=lambda status: (status.name, status.id))
