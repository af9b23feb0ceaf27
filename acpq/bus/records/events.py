"""Reading an event log. Following it live and replaying it are the same code."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from acpq.bus.consumers import StreamReader, open_reader
from acpq.bus.layout import EVENTS
from acpq.bus.store import Store
from acpq.wire.events import Event, EventBatch


class EventLog:
    def __init__(self, store: Store, reader: StreamReader, log: str) -> None:
        self._store = store
        self._reader = reader
        self._log = log
        self._cursor = 0
        self._numbers: dict[str, int] = {}
        self._closed: set[str] = set()

    @property
    def is_caught_up(self) -> bool:
        return self._reader.is_caught_up

    async def next(self, *, follow: bool) -> list[Event] | None:
        """The next events. None at the end, or when following, after a few quiet seconds."""
        if (stored := await self._reader.next(follow=follow)) is None:
            return None
        batch = await self._store.decode(stored, EventBatch)
        if batch.writer in self._closed or batch.number <= self._numbers.get(batch.writer, -1):
            return []
        self._numbers[batch.writer] = batch.number
        self._closed.update(batch.closes)
        events = []
        for cursor, each in enumerate(batch.events, self._cursor + 1):
            step = each.step or batch.step
            where = (step.node, step.branch, step.ordinal, step.attempt, step.label) if step else ()
            events.append(Event(cursor, each.type, each.time, self._log, each.data, *where))
        self._cursor += len(events)
        return events


@asynccontextmanager
async def open_events(store: Store, log: str) -> AsyncIterator[EventLog]:
    async with open_reader(store.js, EVENTS, log) as reader:
        yield EventLog(store, reader, log)
