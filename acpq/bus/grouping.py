"""Sending many small appends to one stream as an atomic batch, for which the broker syncs once.

A broker that syncs each message by itself makes every one of 200 streaming turns wait for 200
syncs. If a batch fails, its messages are appended singly. The batch may have been stored all the
same, as may any request that is repeated, so the stream's readers must drop repeats.
"""

import time
from contextlib import suppress

import anyio
import msgspec

from acpq.bus.connection import Connection, UnavailableError
from acpq.bus.jetstream import FORMAT_HEADER, JetStream
from acpq.bus.layout import Stream
from acpq.errors import BrokerError
from acpq.util.broker_versions import is_older
from acpq.util.ids import new_id
from acpq.wire import FORMAT

LARGEST_GROUPED_BYTES = 16 << 10

_FIRST_TO_SYNC_ONCE = "2.15"
# A batch takes the broker six syncs and several new files, so fewer messages are quicker singly.
_FEWEST = 16
_MOST = 500  # The broker allows 1,000.
_PAUSE_SECONDS = 10.0


def syncs_batches_once(connection: Connection) -> bool:
    """Batches have been measured and tested on a single broker only."""
    is_new_enough = not is_older(connection.server_version, _FIRST_TO_SYNC_ONCE)
    return is_new_enough and not connection.is_clustered


async def allow_batches(js: JetStream, stream: Stream) -> None:
    """Let the stream take batches. If the broker refuses, its messages go on being sent singly."""
    if syncs_batches_once(js.connection) and js.connection.address.role not in ("client", "worker"):
        with suppress(BrokerError):
            config = (await js.call(f"STREAM.INFO.{stream.name}"))["config"]
            if not config.get("allow_atomic"):
                await js.call(f"STREAM.UPDATE.{stream.name}", config | {"allow_atomic": True})


class _WaitingAppend:
    def __init__(self, key: str, body: bytes) -> None:
        self.key = key
        self.body = body
        self.has_had_turn = False
        self.sequence: int | None = None


class GroupedAppends:
    """Appends that arrive during one round form the next, which the first of them sends."""

    def __init__(self, js: JetStream, stream: Stream) -> None:
        self._js = js
        self._stream = stream
        self._appending = 0
        self._waiting: list[_WaitingAppend] = []
        self._round: anyio.Event | None = None
        self._paused_until = 0.0

    async def append(self, key: str, body: bytes) -> int | None:
        """Like `JetStream.append`: the message is stored when this returns."""
        self._appending += 1
        try:
            is_worthwhile = self._appending >= _FEWEST and time.monotonic() >= self._paused_until
            if is_worthwhile and syncs_batches_once(self._js.connection):
                own = _WaitingAppend(key, body)
                await self._wait_for_turn(own)
                if own.sequence is not None:
                    return own.sequence
            return await self._js.append(self._stream, key, body)
        finally:
            self._appending -= 1

    async def _wait_for_turn(self, own: _WaitingAppend) -> None:
        self._waiting.append(own)
        try:
            while not own.has_had_turn:
                await (self._round.wait() if self._round else self._send_round(own))
        except BaseException:
            with suppress(ValueError):
                self._waiting.remove(own)
            raise

    async def _send_round(self, own: _WaitingAppend) -> None:
        self._round = ended = anyio.Event()
        group, self._waiting = self._waiting[:_MOST], self._waiting[_MOST:]
        try:
            if len(group) >= _FEWEST:
                await self._send_batch(group)
            else:
                # More appends gather while this write is under way.
                group, self._waiting = [own], [each for each in group if each is not own]
                own.sequence = await self._js.append(self._stream, own.key, own.body)
        finally:
            for each in group:
                each.has_had_turn = True
            self._round = None
            ended.set()

    async def _send_batch(self, group: list[_WaitingAppend]) -> None:
        connection, subject = self._js.connection, self._stream.subject
        shared = {FORMAT_HEADER: str(FORMAT), "Nats-Batch-Id": new_id()}
        answer = {}
        with suppress(UnavailableError, BrokerError, msgspec.DecodeError):
            for number, each in enumerate(group[:-1], 1):
                headers = shared | {"Nats-Batch-Sequence": str(number)}
                await connection.publish(subject(each.key), each.body, headers=headers)
            headers = shared | {"Nats-Batch-Sequence": str(len(group)), "Nats-Batch-Commit": "1"}
            last = group[-1]
            said = await connection.request(subject(last.key), last.body, headers)
            answer = msgspec.json.decode(said)
        if "error" in answer or answer.get("count") != len(group):
            # The single appends retry, and report the cause if it lasts.
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
            return
        for sequence, each in enumerate(group, answer["seq"] - len(group) + 1):
            each.sequence = sequence
