"""Pulling messages from consumers."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

import anyio
import msgspec
from nats.aio.msg import Msg

from acpq.bus.connection import REQUEST_SECONDS, Connection, status_of
from acpq.bus.jetstream import JetStream, StoredMessage
from acpq.bus.layout import Stream
from acpq.errors import BrokerError
from acpq.util.ids import new_id

_PULL_BYTES = 8 << 20
_READ_BATCH = 256
# Several brokers must agree on a new consumer, which costs more than this many single reads.
_READ_SINGLY = 32
_READ_SECONDS = 2.0
_SHORTEST_PULL_SECONDS = 0.25
_READER_IDLE_SECONDS = 30
# Long enough for an exiting process's pull to end, so that another process gets the message.
_HAND_BACK_SECONDS = 0.25


class Delivery(NamedTuple):
    """A message from a consumer. Its acknowledgements are not fenced, and may be lost."""

    connection: Connection
    stored: StoredMessage
    reply: str
    deliveries: int
    consumer_sequence: int
    pending: int

    async def ack(self) -> None:
        await self.connection.publish(self.reply, b"+ACK")

    async def hold(self) -> None:
        await self.connection.publish(self.reply, b"+WPI")

    async def again_in(self, seconds: float) -> None:
        await self.connection.publish(
            self.reply, b'-NAK {"delay":%d}' % _nanos(max(seconds, 0.001))
        )

    async def hand_back(self) -> None:
        """On shutdown, have the message redelivered soon instead of after the ack timeout."""
        with anyio.move_on_after(1, shield=True), suppress(BrokerError):
            await self.again_in(_HAND_BACK_SECONDS)


class Puller:
    """Pulls from one consumer, through one long-lived subscription."""

    def __init__(self, connection: Connection, stream: Stream, consumer: str) -> None:
        self.consumer = consumer
        self.is_silent = False  # the last pull got no answer: the consumer may be gone
        self.subject = connection.new_subject()
        self._connection = connection
        self._stream = stream
        self._arrived: deque[Delivery] = deque()
        self._numbers = itertools.count()
        self._reply = ""
        self._owed = 0
        self._timer: asyncio.TimerHandle | None = None  # for a pull that the broker never ends
        self._changed = asyncio.Event()

    async def next(self, wait: float = 0, batch: int = 1) -> Delivery | None:
        """A message, or None if the pull ends without one."""
        if not self._arrived and not self._owed:
            await self._pull(wait, batch)
        while not self._arrived and self._owed:
            self._changed.clear()
            await self._changed.wait()
        return self._arrived.popleft() if self._arrived else None

    async def _pull(self, wait: float, batch: int) -> None:
        ask: dict[str, Any] = {"expires": _nanos(wait)} if wait else {"no_wait": True}
        ask |= {"batch": batch, "max_bytes": _PULL_BYTES}
        self._reply = f"{self.subject}.{next(self._numbers)}"
        self._owed, self.is_silent = batch, False
        self._stop_timer()
        self._timer = asyncio.get_running_loop().call_later(wait + REQUEST_SECONDS, self._time_out)
        await self._connection.publish(
            f"$JS.API.CONSUMER.MSG.NEXT.{self._stream.name}.{self.consumer}",
            msgspec.json.encode(ask),
            self._reply,
        )
        if not self._connection.is_connected:
            self._give_up()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _time_out(self) -> None:
        if self._owed:
            self._give_up()

    def _give_up(self) -> None:
        self._owed, self.is_silent = 0, True
        self._changed.set()

    def _receive(self, message: Msg) -> None:
        if status := status_of(message):
            if message.subject == self._reply:
                self._owed, self.is_silent = 0, status == "503"
        else:
            # $JS.ACK[.domain.account].stream.consumer.deliveries.sequence.own.time.pending[.x]
            fields = message.reply.split(".")
            consumer, *numbers = fields[3:9] if len(fields) == 9 else fields[5:11]
            if consumer != self.consumer:
                return
            deliveries, sequence, own, nanos, pending = map(int, numbers)
            key, headers = self._stream.key(message.subject), message.headers or {}
            stored = StoredMessage(key, sequence, nanos / 1e9, headers, message.data)
            self._arrived.append(
                Delivery(self._connection, stored, message.reply, deliveries, own, pending)
            )
            self._owed = max(self._owed - 1, 0)
        self._changed.set()


@asynccontextmanager
async def _pulling(connection: Connection, stream: Stream, consumer: str) -> AsyncIterator[Puller]:
    puller = Puller(connection, stream, consumer)
    connection.on_change.add(puller._give_up)
    try:
        async with connection.subscribed(f"{puller.subject}.*", puller._receive):
            yield puller
    finally:
        connection.on_change.discard(puller._give_up)
        puller._stop_timer()


class QueueConsumer:
    """A durable consumer on a work queue, shared by all who serve it."""

    def __init__(self, js: JetStream, puller: Puller, operation: str, request: dict[str, Any]):
        self._js = js
        self._puller = puller
        self._operation = operation
        self._request = request

    async def declare(self) -> None:
        await self._js.call(self._operation, self._request)

    async def has_messages(self) -> bool:
        puller = self._puller
        info = await self._js.call(f"CONSUMER.INFO.{puller._stream.name}.{puller.consumer}")
        return bool(info["num_pending"] or info["num_ack_pending"])

    async def next(self, wait: float = 0, batch: int = 1) -> Delivery | None:
        delivery = await self._puller.next(wait, batch)
        if delivery is None and self._puller.is_silent:
            await self.declare()
        return delivery

    async def _hand_back(self) -> None:
        if self._puller._owed and self._js.connection.is_connected:
            with anyio.move_on_after(1, shield=True), suppress(BrokerError):
                await self.has_messages()  # The reply arrives after any deliveries in flight.
        for delivery in list(self._puller._arrived):
            await delivery.hand_back()


@asynccontextmanager
async def open_queue(
    js: JetStream, stream: Stream, name: str, pattern: str, ack_wait: float, **more: object
) -> AsyncIterator[QueueConsumer]:
    """`more` goes into the consumer's configuration."""
    config = {
        "durable_name": name,
        "filter_subject": stream.subject(pattern),
        "ack_policy": "explicit",
        "ack_wait": _nanos(ack_wait),
        # Attempts are counted in the journal, and timers stay pending until they are due.
        "max_deliver": -1,
        "max_ack_pending": -1,
        "max_waiting": 100_000,
        **more,
    }
    async with _pulling(js.connection, stream, name) as puller:
        operation = f"CONSUMER.DURABLE.CREATE.{stream.name}.{name}"
        queue = QueueConsumer(js, puller, operation, {"stream_name": stream.name, "config": config})
        await queue.declare()
        try:
            yield queue
        finally:
            await queue._hand_back()


class StreamReader:
    """Reads a subject's messages once each and in order, across reconnects.

    The reader pulls only when its caller asks, so a slow caller delays nobody else. In a cluster
    the consumer may be on a broker that lags or is cut off, so the end of the stream is confirmed
    with the stream's leader.
    """

    def __init__(self, js: JetStream, puller: Puller, stream: Stream, pattern: str, after: int):
        self.is_caught_up = False
        self.batch = _READ_BATCH  # A caller that may stop early lowers this.
        self._js = js
        self._puller = puller
        self._stream = stream
        self._pattern = pattern
        self._subject = stream.subject(pattern)
        self._singly = _READ_SINGLY if js.connection.is_clustered else 0
        self._after = after
        self._expected = 0  # the consumer's next number; 0 while we have no consumer
        self._last_pull = 0.0

    async def next(self, *, follow: bool) -> StoredMessage | None:
        """The next message. None means the end or, with `follow`, a few quiet seconds."""
        if self._singly and not follow and not self._expected:
            self._singly -= 1
            return await self._ask_leader()
        stored = await self._consume(follow)
        if stored is None and self._js.connection.is_clustered:
            return await self._ask_leader()
        return stored

    async def _ask_leader(self) -> StoredMessage | None:
        stored = await self._js.first(self._stream, self._pattern, self._after)
        self.is_caught_up = stored is None
        if stored:
            self._after, self._expected = stored.sequence, 0
        return stored

    async def _consume(self, follow: bool) -> StoredMessage | None:
        quiet_at = time.monotonic() + _READ_SECONDS
        while True:
            if self._puller.is_silent and not self._puller._arrived:
                self._expected = 0  # The last pull's messages may be lost, with none to follow.
            if not self._expected or time.monotonic() - self._last_pull > _READER_IDLE_SECONDS / 2:
                # Each try uses a new consumer name: a name stays tied to its broker, even a dead
                # one.
                await self._js.connection.with_retries(self._restart)
            if self.is_caught_up and not follow:
                return None
            # An earlier call's pull ends at its own time, however busy the log is.
            is_earlier_pull = self._puller._owed > 0
            wait = max(quiet_at - time.monotonic(), _SHORTEST_PULL_SECONDS) if follow else 0
            delivery = await self._puller.next(wait, self.batch)
            self._last_pull = time.monotonic()
            if delivery is None:
                if self._puller.is_silent or not follow:
                    self._expected = 0
                elif not is_earlier_pull or self._last_pull > quiet_at - _SHORTEST_PULL_SECONDS:
                    return None
            elif delivery.consumer_sequence != self._expected:
                self._expected = 0
            else:
                self._expected += 1
                self.is_caught_up = not delivery.pending
                # A lagging broker starts at its own last message, which we have already read.
                if delivery.stored.sequence > self._after:
                    self._after = delivery.stored.sequence
                    return delivery.stored

    async def close(self) -> None:
        if self._puller.consumer:
            # No need to wait for the reply: the broker also deletes idle consumers.
            operation = f"$JS.API.CONSUMER.DELETE.{self._stream.name}.{self._puller.consumer}"
            connection = self._js.connection
            if connection.is_connected:
                await connection.publish(operation, reply=connection.new_subject())

    async def _restart(self) -> None:
        await self.close()
        name = self._puller.consumer = new_id()
        self._puller._arrived.clear()
        self._puller._owed, self._puller.is_silent = 0, False
        config = {
            "name": name,
            "filter_subject": self._subject,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": self._after + 1,
            "ack_policy": "none",
            "mem_storage": True,
            "num_replicas": 1,
            "inactive_threshold": _nanos(_READER_IDLE_SECONDS),
        }
        created = await self._js.call_once(
            f"CONSUMER.CREATE.{self._stream.name}.{name}.{self._subject}",
            {"stream_name": self._stream.name, "config": config},
        )
        self._expected, self._last_pull = 1, time.monotonic()
        self.is_caught_up = not created["num_pending"]


@asynccontextmanager
async def open_reader(
    js: JetStream, stream: Stream, pattern: str, after: int = 0
) -> AsyncIterator[StreamReader]:
    async with _pulling(js.connection, stream, "") as puller:
        reader = StreamReader(js, puller, stream, pattern, after)
        try:
            yield reader
        finally:
            with anyio.move_on_after(1, shield=True):
                await reader.close()


def _nanos(seconds: float) -> int:
    return int(seconds * 1e9)
