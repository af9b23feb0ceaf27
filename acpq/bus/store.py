"""Typed reads and writes on the streams."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar, overload

import msgspec

from acpq.bus.access import BrokerAddress
from acpq.bus.connection import Connection, open_connection
from acpq.bus.consumers import open_reader
from acpq.bus.grouping import LARGEST_GROUPED_BYTES, GroupedAppends, allow_batches
from acpq.bus.jetstream import FORMAT_HEADER, JetStream, StoredMessage, check_format
from acpq.bus.layout import EVENTS, STATE, Stream
from acpq.bus.objects import CHUNK_BYTES, ObjectStore
from acpq.bus.streams import prepare
from acpq.errors import DamagedDataError
from acpq.wire.values import Blob

T = TypeVar("T")

# The body of a message with this header is a Blob, which holds the real body.
_SPILLED_HEADER = "Acpq-Spilled"


class StoredValue(NamedTuple, Generic[T]):
    value: T
    sequence: int
    time: float


class Store:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.js = JetStream(connection)
        self.objects = ObjectStore(self.js)
        self._events = GroupedAppends(self.js, EVENTS)

    async def write(
        self, stream: Stream, key: str, value: object, owner: str, expected: int | None = None
    ) -> int | None:
        """Like `JetStream.append`. A value too large for a message becomes a blob of `owner`."""
        body, headers = msgspec.json.encode(value), {}
        if stream is EVENTS and expected is None and len(body) <= LARGEST_GROUPED_BYTES:
            return await self._events.append(key, body)
        if len(body) > CHUNK_BYTES:
            body = msgspec.json.encode(await self.objects.put(owner, body))
            headers[_SPILLED_HEADER] = "1"
        return await self.js.append(stream, key, body, expected, headers)

    @overload
    async def decode(self, stored: StoredMessage, kind: type[T]) -> T: ...
    @overload
    async def decode(self, stored: StoredMessage, kind: object) -> Any: ...
    async def decode(self, stored: StoredMessage, kind: Any) -> Any:
        check_format(stored.headers.get(FORMAT_HEADER, ""))
        try:
            return _decoder(kind).decode(await self.body(stored))
        except (msgspec.DecodeError, RecursionError) as error:
            raise DamagedDataError(
                f"cannot read the stored message {stored.key} ({error}); "
                "check that every acpq on this cluster has the same version"
            ) from error

    async def body(self, stored: StoredMessage) -> bytes:
        if _SPILLED_HEADER in stored.headers:
            return await self.objects.get(_decoder(Blob).decode(stored.body))
        return stored.body

    @overload
    async def read(self, stream: Stream, key: str, kind: type[T]) -> StoredValue[T] | None: ...
    @overload
    async def read(self, stream: Stream, key: str, kind: object) -> StoredValue[Any] | None: ...
    async def read(self, stream: Stream, key: str, kind: object) -> StoredValue[Any] | None:
        """The last message on a subject."""
        if (stored := await self.js.last(stream, key)) is None:
            return None
        return StoredValue(await self.decode(stored, kind), stored.sequence, stored.time)

    async def read_all(
        self, stream: Stream, pattern: str, kind: type[T], after: int = 0
    ) -> list[StoredValue[T]]:
        found = []
        async with open_reader(self.js, stream, pattern, after) as reader:
            while stored := await reader.next(follow=False):
                found.append(
                    StoredValue(await self.decode(stored, kind), stored.sequence, stored.time)
                )
        return found

    async def remove(self, stream: Stream, pattern: str, *, keep_last: bool = False) -> None:
        """Delete the matching messages. `keep_last` does not apply to queues."""
        if (stored := await self.js.first(stream, pattern)) is None:
            return
        if not stream.is_queue:
            which = {"filter": stream.subject(pattern), "keep": int(keep_last)}
            await self.js.call(f"STREAM.PURGE.{stream.name}", which)
            return
        while stored:
            await self.js.delete(stream, stored.sequence)
            stored = await self.js.first(stream, pattern, stored.sequence)

    async def now(self) -> float:
        """The broker's time. Leases are judged by it, so that no two clocks are compared."""
        await self.js.append(STATE, "clock", b"")
        stored = await self.js.last(STATE, "clock")
        assert stored is not None
        return stored.time


@asynccontextmanager
async def open_store(
    address: BrokerAddress, name: str, retry_for: float = math.inf
) -> AsyncIterator[Store]:
    async with open_connection(address, name, retry_for) as connection:
        store = Store(connection)
        # A broker without JetStream should fail a command quickly, but an election should not.
        if retry_for < math.inf and not connection.is_clustered:
            connection.retry_for = min(retry_for, 3)
        await prepare(store.js)
        if retry_for == math.inf:  # A command would pay for the request at every start.
            await allow_batches(store.js, EVENTS)
        connection.retry_for = retry_for
        yield store


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)
