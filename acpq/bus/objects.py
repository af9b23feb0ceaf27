"""The object store: large values in chunks, named by owner and content."""

import os
from hashlib import sha256
from typing import IO, Any, NamedTuple

import msgspec

from acpq.bus.jetstream import FORMAT_HEADER, JetStream, check_format
from acpq.bus.layout import OBJECTS
from acpq.errors import AcpqError, NotFoundError
from acpq.util import crashpoints
from acpq.wire.values import Blob, Value

CHUNK_BYTES = 512 << 10
# A job carries the latest output of every node, so only small values are kept inline.
_INLINE_BYTES = 4 << 10
_DIGEST_LENGTH = 32


class FileContent(NamedTuple):
    """A value that is too large to hold in memory. The file must not change while it is stored.

    Chunks are named by the whole value's digest, so a pipe has to go through a file first.
    """

    descriptor: int
    size: int
    sha256: str

    @classmethod
    def of(cls, file: IO[bytes]) -> "FileContent":
        """Reads the whole file, and so belongs in a thread."""
        file.flush()
        digest, size = sha256(), 0
        while chunk := os.pread(file.fileno(), CHUNK_BYTES, size):
            digest.update(chunk)
            size += len(chunk)
        return cls(file.fileno(), size, digest.hexdigest())


class ObjectStore:
    def __init__(self, js: JetStream) -> None:
        self.js = js

    async def put(self, owner: str, content: bytes | FileContent) -> Blob:
        blob = blob_of(owner, content)
        for number, key in enumerate(chunk_keys(blob)):
            await self.js.append(OBJECTS, key, _chunk_at(content, number * CHUNK_BYTES), expected=0)
            crashpoints.passed("object.chunked")
        return blob

    async def put_unless_stored(self, owner: str, content: bytes | FileContent) -> Blob:
        """Chunks are written in order, so the last shows that a value is whole."""
        keys = chunk_keys(blob := blob_of(owner, content))
        if keys and await self.js.last(OBJECTS, keys[-1]):
            return blob
        return await self.put(owner, content)

    async def get(self, blob: Blob) -> bytes:
        content = b"".join([await self.get_chunk(blob, key) for key in chunk_keys(blob)])
        check_digest(blob, sha256(content).hexdigest())
        return content

    async def get_chunk(self, blob: Blob, key: str) -> bytes:
        """The caller must pass the digest of all chunks to `check_digest` before it uses any."""
        if (chunk := await self.js.last(OBJECTS, key)) is None:
            raise NotFoundError(f"a value of {blob.owner} is gone, since that was cleaned")
        check_format(chunk.headers.get(FORMAT_HEADER, ""))
        return chunk.body

    async def put_json(self, owner: str, encoded: bytes) -> Value:
        return encoded.decode() if len(encoded) <= _INLINE_BYTES else await self.put(owner, encoded)

    async def get_json(self, value: Value) -> bytes:
        return value.encode() if isinstance(value, str) else await self.get(value)

    async def put_value(self, owner: str, value: object) -> Value:
        return await self.put_json(owner, msgspec.json.encode(value))

    async def get_value(self, value: Value | None) -> Any:
        return None if value is None else msgspec.json.decode(await self.get_json(value))


def blob_of(owner: str, content: bytes | FileContent) -> Blob:
    if isinstance(content, FileContent):
        return Blob(owner, content.sha256[:_DIGEST_LENGTH], content.size)
    return Blob(owner, sha256(content).hexdigest()[:_DIGEST_LENGTH], len(content))


def check_digest(blob: Blob, sha256_read: str) -> None:
    # Clients may write objects (their prompts), and so could overwrite a step's output.
    if sha256_read[:_DIGEST_LENGTH] != blob.digest:
        raise AcpqError(f"a stored value of {blob.owner} has been altered; run that again")


def chunk_keys(blob: Blob) -> list[str]:
    starts = range(0, blob.size, CHUNK_BYTES)
    return [f"{blob.owner}.{blob.digest}.{number}" for number in range(len(starts))]


def _chunk_at(content: bytes | FileContent, start: int) -> bytes:
    if isinstance(content, FileContent):
        return os.pread(content.descriptor, CHUNK_BYTES, start)
    return content[start : start + CHUNK_BYTES]
