"""The object store: large values in chunks, named by owner and content."""

from hashlib import sha256
from typing import Any

import msgspec

from acpq.bus.jetstream import FORMAT_HEADER, JetStream, check_format
from acpq.bus.layout import OBJECTS
from acpq.errors import AcpqError, NotFoundError
from acpq.util import crashpoints
from acpq.wire.values import Blob, Value

CHUNK_BYTES = 512 << 10
# A job carries the latest output of every node, so only small values are kept inline.
_INLINE_BYTES = 4 << 10


class ObjectStore:
    def __init__(self, js: JetStream) -> None:
        self.js = js

    async def put(self, owner: str, content: bytes) -> Blob:
        blob = blob_of(owner, content)
        for key, start in _chunks(blob):
            await self.js.append(OBJECTS, key, content[start : start + CHUNK_BYTES], expected=0)
            crashpoints.passed("object.chunked")
        return blob

    async def put_unless_stored(self, owner: str, content: bytes) -> Blob:
        """Chunks are written in order, so the last shows that a value is whole."""
        chunks = _chunks(blob := blob_of(owner, content))
        if chunks and await self.js.last(OBJECTS, chunks[-1][0]):
            return blob
        return await self.put(owner, content)

    async def get(self, blob: Blob) -> bytes:
        parts = []
        for key, _ in _chunks(blob):
            if (chunk := await self.js.last(OBJECTS, key)) is None:
                raise NotFoundError(f"a value of {blob.owner} is gone, since that was cleaned")
            check_format(chunk.headers.get(FORMAT_HEADER, ""))
            parts.append(chunk.body)
        content = b"".join(parts)
        # Clients may write objects (their prompts), and so could overwrite a step's output.
        if _digest(content) != blob.digest:
            raise AcpqError(f"a stored value of {blob.owner} has been altered; run that again")
        return content

    async def put_json(self, owner: str, encoded: bytes) -> Value:
        return encoded.decode() if len(encoded) <= _INLINE_BYTES else await self.put(owner, encoded)

    async def get_json(self, value: Value) -> bytes:
        return value.encode() if isinstance(value, str) else await self.get(value)

    async def put_value(self, owner: str, value: object) -> Value:
        return await self.put_json(owner, msgspec.json.encode(value))

    async def get_value(self, value: Value | None) -> Any:
        return None if value is None else msgspec.json.decode(await self.get_json(value))


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:32]


def blob_of(owner: str, content: bytes) -> Blob:
    return Blob(owner, _digest(content), len(content))


def _chunks(blob: Blob) -> list[tuple[str, int]]:
    starts = range(0, blob.size, CHUNK_BYTES)
    return [(f"{blob.owner}.{blob.digest}.{n}", start) for n, start in enumerate(starts)]
