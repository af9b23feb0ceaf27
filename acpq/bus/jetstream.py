"""JetStream's requests, on bytes.

nats-py's own helpers are not used: their pulls outlive a cancel, and their reads leave consumers
behind.
"""

from base64 import b64decode
from datetime import datetime
from typing import Any, NamedTuple

import anyio
import msgspec

from acpq.bus.connection import Connection, UnavailableError
from acpq.bus.layout import Stream
from acpq.bus.nats_client import parse_headers
from acpq.errors import BrokerError, JetStreamError, NewerFormatError, StoreFullError
from acpq.wire import FORMAT

FORMAT_HEADER = "Acpq-Format"
_EXPECTED_HEADER = "Nats-Expected-Last-Subject-Sequence"

_CONFLICT = 10071
_NO_MESSAGE = {10037, 10043, 10057}
_NO_STREAM = 10059
# A competing write is in progress. It may still fail, or not be readable yet.
_RIVAL_UNDER_WAY = 10164
_FULL = {10002, 10023, 10047, 10077}
_DELETE_SECONDS = 0.5


class StoredMessage(NamedTuple):
    key: str
    sequence: int
    time: float  # by the broker's clock
    headers: dict[str, str]
    body: bytes


class JetStream:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    async def call(self, operation: str, arguments: dict[str, Any] | None = None) -> dict[str, Any]:
        body = b"" if arguments is None else msgspec.json.encode(arguments)
        return await self._request(f"$JS.API.{operation}", body)

    async def call_once(self, operation: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Send the request once. Wrap the call in `with_retries`."""
        return await self._try(f"$JS.API.{operation}", msgspec.json.encode(arguments), None)

    async def append(
        self,
        stream: Stream,
        key: str,
        body: bytes,
        expected: int | None = None,
        headers: dict[str, str] | None = None,
    ) -> int | None:
        """The new sequence number, or None if the subject's last message is not `expected`.

        A retried write conflicts with its own first try. After None, read back to see who wrote.
        """
        headers = {FORMAT_HEADER: str(FORMAT), **(headers or {})}
        if expected is not None:
            headers[_EXPECTED_HEADER] = str(expected)
        try:
            return int((await self._request(stream.subject(key), body, headers))["seq"])
        except JetStreamError as error:
            if error.code == _CONFLICT:
                return None
            raise

    async def last(self, stream: Stream, key: str) -> StoredMessage | None:
        return await self._get(stream, {"last_by_subj": stream.subject(key)})

    async def at(self, stream: Stream, sequence: int) -> StoredMessage | None:
        return await self._get(stream, {"seq": sequence})

    async def first(self, stream: Stream, pattern: str, after: int = 0) -> StoredMessage | None:
        return await self._get(stream, {"seq": after + 1, "next_by_subj": stream.subject(pattern)})

    async def delete(self, stream: Stream, sequence: int) -> None:
        async def attempt() -> None:
            with anyio.move_on_after(_DELETE_SECONDS):
                request = {"seq": sequence, "no_erase": True}
                await self.call_once(f"STREAM.MSG.DELETE.{stream.name}", request)
                return
            # After a network fault, a stream's new leader (seen on 2.15.1) can carry out every
            # deletion and answer none. This read fails with "no message" if the message has gone.
            await self.call_once(f"STREAM.MSG.GET.{stream.name}", {"seq": sequence})
            raise UnavailableError("no answer")

        try:
            await self.connection.with_retries(attempt)
        except JetStreamError as error:
            if error.code not in _NO_MESSAGE:
                raise

    async def state(self, stream: Stream) -> dict[str, Any]:
        return dict((await self.call(f"STREAM.INFO.{stream.name}"))["state"])

    async def keys(self, stream: Stream, pattern: str = ">") -> list[str]:
        """The keys that have a message. No message is read."""
        keys: list[str] = []
        while True:
            page = {"subjects_filter": stream.subject(pattern), "offset": len(keys)}
            info = await self.call(f"STREAM.INFO.{stream.name}", page)
            subjects = info["state"].get("subjects") or {}
            keys += map(stream.key, subjects)
            if not subjects or len(keys) >= info.get("total", 0):
                return keys

    async def _get(self, stream: Stream, which: dict[str, Any]) -> StoredMessage | None:
        try:
            found = (await self.call(f"STREAM.MSG.GET.{stream.name}", which))["message"]
        except JetStreamError as error:
            if error.code in _NO_MESSAGE:
                return None
            raise
        return StoredMessage(
            stream.key(found["subject"]),
            found["seq"],
            datetime.fromisoformat(found["time"]).timestamp(),
            parse_headers(b64decode(found.get("hdrs", ""))),
            b64decode(found.get("data", "")),
        )

    async def _request(
        self, subject: str, body: bytes, headers: dict[str, str] | None = None
    ) -> dict[str, Any]:
        return await self.connection.with_retries(lambda: self._try(subject, body, headers))

    async def _try(
        self, subject: str, body: bytes, headers: dict[str, str] | None
    ) -> dict[str, Any]:
        answer: dict[str, Any] = msgspec.json.decode(
            await self.connection.request(subject, body, headers)
        )
        if error := answer.get("error"):
            # A clustered broker reports a missing stream while it catches up with its peers.
            if self.connection.is_clustered and error.get("err_code") == _NO_STREAM:
                raise UnavailableError(error.get("description", ""))
            raise _exception(error)
        return answer


def check_format(version: str) -> None:
    if version.isdecimal() and int(version) > FORMAT:
        raise NewerFormatError(
            f"the cluster holds data of format {version}, and this acpq knows format {FORMAT}; "
            "upgrade acpq"
        )


def _exception(error: dict[str, Any]) -> Exception:
    code, description = error.get("err_code", 0), error.get("description", "")
    if code in _FULL:
        return StoreFullError(
            f"the broker cannot store more ({description}); "
            "free some space on its disk, or run `acpq runs clean`"
        )
    if error.get("code") == 503 or code == _RIVAL_UNDER_WAY:
        return UnavailableError(description)
    if code == _NO_STREAM:
        return BrokerError("the broker has lost acpq's streams; check its store directory")
    return JetStreamError(code, description)
