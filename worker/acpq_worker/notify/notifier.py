"""Each target has a consumer of NOTIFICATIONS, which all workers that have the target share.

A notification is acknowledged after it is sent, so a crash can repeat a message but not lose it.
"""

import logging
import time
from pathlib import Path

import anyio
import anyio.to_thread
from msgspec.structs import replace

from acpq.bus.consumers import Delivery, QueueConsumer
from acpq.bus.records import notifications
from acpq.bus.store import Store
from acpq.config.home import Home
from acpq.config.notify_targets import NotifyTarget
from acpq.config.settings import load_settings
from acpq.config.timing import Timing
from acpq.errors import AcpqError
from acpq.util import crashpoints
from acpq.wire.notifications import Notification, TargetStatus
from acpq_worker.jobs.cluster_access import worker_variables

_SETTINGS_SECONDS = 2.0
_PULL_SECONDS = 30.0
_ERROR_SECONDS = 5.0
_FOLLOWED_SECONDS = 3.0
_LONGEST_RETRY_SECONDS = 300.0
_GIVE_UP_SECONDS = 86400.0

log = logging.getLogger("acpq.notify")


def retry_delay(age: float) -> float | None:
    """When to try again after a failure, by the notification's age. None gives up."""
    return min(max(age / 2, 1.0), _LONGEST_RETRY_SECONDS) if age < _GIVE_UP_SECONDS else None


class Notifier:
    def __init__(self, worker: str, name: str, home: Home, store: Store, timing: Timing) -> None:
        self._worker = worker
        self._name = name
        self._home = home
        self._store = store
        self._timing = timing
        self._statuses: dict[str, TargetStatus] = {}
        self._queues: dict[str, QueueConsumer] = {}

    async def has_messages(self) -> bool:
        return any([await queue.has_messages() for queue in list(self._queues.values())])

    async def serve(self) -> None:
        """Follow the settings file, and keep a task for each of its targets."""
        running: dict[str, anyio.CancelScope] = {}
        applied: object = "nothing yet"
        async with anyio.create_task_group() as tasks:
            while True:
                if (saved := _saved_at(self._home.path / "config.json")) != applied:
                    try:
                        if (targets := await self._read_targets()) is not None:
                            await self._announce(targets)
                            for gone in running.keys() - targets.keys():
                                running.pop(gone).cancel()
                            for new in targets.keys() - running.keys():
                                running[new] = scope = anyio.CancelScope()
                                tasks.start_soon(self._serve_one, new, targets[new], saved, scope)
                        applied = saved
                    except AcpqError as error:
                        log.warning("could not announce the targets: %s", error)
                await anyio.sleep(_SETTINGS_SECONDS)

    async def _read_targets(self) -> dict[str, NotifyTarget] | None:
        try:
            targets = load_settings(self._home, self._home.path).settings.notify
        except AcpqError as error:
            log.warning("the targets of notifications stay as they were: %s", error)
            return None
        if not targets:
            return {}
        from acpq.notify.sending import target_id

        return {await anyio.to_thread.run_sync(target_id, target): target for target in targets}

    async def _announce(self, targets: dict[str, NotifyTarget]) -> None:
        # A failure from before this worker's restart stays in view until the next try.
        stored = {s.id: s for s in await notifications.read_statuses(self._store, self._worker)}
        known = stored | self._statuses
        self._statuses = {
            key: replace(
                known.get(key) or TargetStatus(key, "", ""), name=target.label, worker=self._name
            )
            for key, target in targets.items()
        }
        if self._statuses != stored:
            await self._write_statuses()

    async def _write_statuses(self) -> None:
        await notifications.write_statuses(self._store, self._worker, [*self._statuses.values()])

    async def _serve_one(
        self, key: str, target: NotifyTarget, saved: float | None, scope: anyio.CancelScope
    ) -> None:
        # A new target gets what has happened since it was saved, even if no worker was running.
        since = min(max(saved or 0, time.time() - _GIVE_UP_SECONDS), time.time())
        with scope:
            while True:
                # Whatever goes wrong, the notification comes again, and the worker carries on.
                try:
                    await self._consume(key, target, since)
                except AcpqError as error:
                    log.warning("could not notify %s: %s", target.label, error)
                except Exception:
                    log.exception("could not notify %s", target.label)
                await anyio.sleep(_ERROR_SECONDS)

    async def _consume(self, key: str, target: NotifyTarget, since: float) -> None:
        async with notifications.open_target(self._store, key, since, self._timing.lease) as queue:
            self._queues[key] = queue
            try:
                while True:
                    if delivery := await queue.next(_PULL_SECONDS):
                        try:
                            delay = await self._handle(key, target, delivery)
                        except anyio.get_cancelled_exc_class():
                            await delivery.hand_back()
                            raise
                        await (delivery.ack() if delay is None else delivery.again_in(delay))
            finally:
                self._queues.pop(key, None)

    async def _handle(self, key: str, target: NotifyTarget, delivery: Delivery) -> float | None:
        """The seconds after which the notification should come again, or None if it is done."""
        from acpq.notify.sending import send
        from acpq_worker.notify.messages import follower_state, outgoing_message

        store, stored = self._store, delivery.stored
        notification = await store.decode(stored, Notification)
        if notification.event not in target.on:
            return None
        now = await store.now()
        if (early := stored.time + notifications.GATHER_SECONDS - now) > 0:
            return early
        if (follower := await follower_state(store, notification, stored.time, now)) != "left":
            return _FOLLOWED_SECONDS if follower == "following" else None
        if (message := await outgoing_message(store, stored, notification)) is None:
            return None
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._hold, delivery)
            failure = await send(target, message, worker_variables(), self._home.path)
            tasks.cancel_scope.cancel()
        crashpoints.passed("notifier.sent")
        delay = retry_delay(now - stored.time) if failure else None
        if failure:
            then = "giving up" if delay is None else f"trying again in {delay:.0f}s"
            log.warning("could not notify %s: %s; %s", target.label, failure.cause, then)
        await self._record(key, now, failure.cause if failure else None)
        return delay

    async def _hold(self, delivery: Delivery) -> None:
        while True:
            await anyio.sleep(self._timing.renewal)
            await delivery.hold()

    async def _record(self, key: str, tried: float, error: str | None) -> None:
        if status := self._statuses.get(key):
            self._statuses[key] = replace(status, tried=tried, error=error)
            try:
                await self._write_statuses()
            except AcpqError as problem:  # This must not cause the message to be sent again.
                log.warning("could not store the state of %s: %s", status.name, problem)


def _saved_at(path: Path) -> float | None:
    try:
        return path.stat().st_mtime
    except OSError:
        return None
