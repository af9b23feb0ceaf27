"""Reading an event log. Following it live and replaying it are the same code."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from acpq.bus.consumers import StreamReader, open_reader
from acpq.bus.layout import EVENTS
from acpq.bus.store import Store
from acpq.wire.events import Event, EventBatch
from acpq.wire.jobs import StepRef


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
        log, usual = self._log, _fields_of(batch.step)
        events = [
            Event(cursor, e.type, e.time, log, e.data, *(_fields_of(e.step) if e.step else usual))
            for cursor, e in enumerate(batch.events, self._cursor + 1)
        ]
        self._cursor += len(events)
        return events


def _fields_of(step: StepRef | None) -> tuple[Any, ...]:
    return (step.node, step.branch, step.ordinal, step.attempt, step.label) if step else ()


@asynccontextmanager
async def open_events(store: Store, log: str) -> AsyncIterator[EventLog]:
    async with open_reader(store.js, EVENTS, log) as reader:
        yield EventLog(store, reader, log)
