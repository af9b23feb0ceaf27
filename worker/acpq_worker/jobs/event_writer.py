"""Writing events, in numbered batches of whatever queued up during the last write."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio
import msgspec

from acpq.bus.layout import EVENTS
from acpq.bus.objects import CHUNK_BYTES
from acpq.bus.store import Store
from acpq.errors import StoreFullError
from acpq.util import crashpoints
from acpq.util.limits import EVENT_BYTES, MIB
from acpq.wire.events import EventBatch, EventBody, StoredEvent
from acpq.wire.jobs import StepRef
from acpq.wire.run_events import NoticeEvent, StepStartedEvent, TurnFinishedEvent

T = TypeVar("T")

_BATCH_BYTES = CHUNK_BYTES // 2
_BACKLOG_BYTES = 4 << 20
_FULL_SECONDS = 1.0
# Each write costs a sync, so an event waits for others that can share it. It waits twice as long
# as the last write took, within these bounds, so that a busy broker gets fewer writes.
_SHORTEST_WAIT_SECONDS = 0.005
WITH_NEXT = 0.06  # also for an event that is seldom the last for long

PAST_THE_LIMIT = f"the output is past the limit of {EVENT_BYTES // MIB} MiB of events"

log = logging.getLogger("acpq.worker")


class EventWriter:
    def __init__(self, store: Store, log: str, writer: str, step: StepRef | None = None) -> None:
        self.is_past_limit = False
        self.on_limit: Callable[[], None] = lambda: None
        self._size = 0
        self._store = store
        self._log = log
        self._writer = writer
        self._step = step
        self._queued: deque[bytes] = deque()
        self._backlog = 0
        self._batches = 0
        self._added = anyio.Event()
        self._written = anyio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._due = math.inf
        self._usual_wait = _SHORTEST_WAIT_SECONDS

    def emit(self, body: EventBody, within: float | None = None) -> None:
        """The write begins within this many seconds, or else after the one that is under way."""
        self._queue(body)
        within = self._usual_wait if within is None else within
        if not within:
            self._wake()
        elif (due := time.monotonic() + within) < self._due:
            self._stop_timer()
            self._timer = asyncio.get_running_loop().call_later(within, self._wake)
            self._due = due

    def _wake(self) -> None:
        self._stop_timer()
        if self._queued:
            self._added.set()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer, self._due = None, math.inf

    def _queue(self, body: EventBody) -> None:
        """Past the limit only the end of the turn is kept, because it has the turn's usage."""
        if self.is_past_limit and not isinstance(body, TurnFinishedEvent):
            return
        encoded = msgspec.json.encode(body.at(time.time()))
        self._size += len(encoded)
        if self._size > EVENT_BYTES and not isinstance(body, TurnFinishedEvent):
            notice = NoticeEvent("limit", f"{PAST_THE_LIMIT}, and no more is stored")
            encoded = msgspec.json.encode(notice.at(time.time()))
            self.is_past_limit = True
            self.on_limit()
        self._queued.append(encoded)
        self._backlog += len(encoded)

    def take_lone_start(self) -> StoredEvent | None:
        """Withdraw the step's start, if that is the only event and is not written yet."""
        if self._batches or len(self._queued) != 1:
            return None
        first = msgspec.json.decode(self._queued[0], type=StoredEvent)
        if not isinstance(first.body, StepStartedEvent):
            return None
        self._queued.clear()
        self._stop_timer()
        self._backlog = 0
        return first

    async def keep_up(self, backlog: int = _BACKLOG_BYTES) -> None:
        """Wait until no more than this is unwritten, so that a flood slows its source."""
        while self._backlog > backlog:
            self._wake()
            await self._written.wait()

    async def flush(self) -> None:
        await self.keep_up(0)

    async def write_forever(self) -> None:
        try:
            while True:
                await self._added.wait()
                self._added = anyio.Event()
                while self._queued:
                    await self._write_batch()
        finally:
            self._backlog = -(1 << 62)  # Nobody may wait for a writer that has gone.
            self._written.set()

    async def _write_batch(self) -> None:
        events: list[Any] = []
        size = 0
        while self._queued and size < _BATCH_BYTES:
            size += len(self._queued[0])
            events.append(msgspec.Raw(self._queued.popleft()))
        self._batches += 1
        batch = EventBatch(self._writer, self._batches, events, self._step)
        began = time.monotonic()
        await when_there_is_room(lambda: self._store.write(EVENTS, self._log, batch, self._log))
        took = time.monotonic() - began
        self._usual_wait = min(max(2 * took, _SHORTEST_WAIT_SECONDS), WITH_NEXT)
        crashpoints.passed("worker.evented")
        self._backlog -= size
        self._written.set()
        self._written = anyio.Event()


async def when_there_is_room(write: Callable[[], Awaitable[T]]) -> T:
    """Repeat a write while the store is full, so that paid work is not dropped."""
    has_warned = False
    while True:
        try:
            return await write()
        except StoreFullError as error:
            if not has_warned:
                log.warning("%s", error)
            has_warned = True
        await anyio.sleep(_FULL_SECONDS)
