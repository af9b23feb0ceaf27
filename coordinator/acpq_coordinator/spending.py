"""Adding up the cluster's costs, and telling people of its ceilings. Any step may be repeated."""

import logging
import time
from typing import Any

import anyio

from acpq.bus.records import costs, notifications
from acpq.bus.records.ceilings import CeilingReader
from acpq.bus.store import Store
from acpq.errors import AcpqError
from acpq.rules.ceilings import notification_of
from acpq.util import crashpoints
from acpq.wire.ceilings import Ceiling
from acpq.wire.effects import JournalEntry
from acpq.wire.outcomes import NO_USAGE
from acpq.wire.runs import RunHead

# One write of the totals covers all that is spent in this time.
_GATHER_SECONDS = 0.5
# Another coordinator may have died before it counted what it saw.
_IDLE_SECONDS = 30.0

log = logging.getLogger("acpq.coordinator")


class CostKeeper:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._ceilings = CeilingReader(store)
        self._posted: set[str] = set()  # Only saves writes: a key is sent once anyway.
        self._has_news = anyio.Event()

    def observe(self, entry: JournalEntry[Any, Any]) -> None:
        if isinstance(entry.head, RunHead) and entry.head.usage != NO_USAGE:
            self._has_news.set()

    async def spent_ceilings(self) -> tuple[Ceiling, ...]:
        uses, _ = await self._ceilings.read(time.time())
        return tuple(use.ceiling for use in uses if use.is_spent)

    async def keep_up(self) -> None:
        while True:
            with anyio.move_on_after(_IDLE_SECONDS):
                await self._has_news.wait()
            await anyio.sleep(_GATHER_SECONDS)
            self._has_news = anyio.Event()
            try:
                await costs.advance(self._store)
                crashpoints.passed("coordinator.summed")
                await self._post_notifications()
            except AcpqError as error:
                log.warning("could not add up the cluster's costs: %s", error)

    async def _post_notifications(self) -> None:
        uses, _ = await self._ceilings.read(time.time())
        due = [notification for use in uses if (notification := notification_of(use))]
        for notification in due:
            if notification.key not in self._posted:
                await notifications.post(self._store, notification)
        self._posted = {notification.key for notification in due}
