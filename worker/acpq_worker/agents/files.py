"""ACP's `fs/*` methods, confined to a session's directory. These calls block."""

import os
import stat
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec

from acpq.acp.peer import INTERNAL_ERROR, INVALID_PARAMS, NOT_FOUND, RpcError
from acpq.util.nofollow import open_in, open_parent
from acpq_worker.sandbox.confinement import Confinement

# Leaves room for JSON's escapes in one ACP frame.
READ_LIMIT = 10 << 20

_Params = TypeVar("_Params")


class SandboxRefusalError(RpcError):
    """The agent asked acpq to do what its sandbox keeps it from doing itself."""

    def __init__(self, reason: str) -> None:
        super().__init__(INTERNAL_ERROR, reason, {"details": reason})


class _Read(msgspec.Struct):
    path: str
    line: int | None = None
    limit: int | None = None

    def __post_init__(self) -> None:
        if min(self.line or 0, self.limit or 0) < 0:
            raise ValueError("line and limit cannot be negative")


class _Write(msgspec.Struct):
    path: str
    content: str


def invalid(reason: str) -> RpcError:
    return RpcError(INVALID_PARAMS, f"Invalid params: {reason}", {"details": reason})


def refused(reason: str) -> RpcError:
    # Some agents show their model only the message, others only the details.
    return RpcError(INTERNAL_ERROR, reason, {"details": reason})


def parse(params: object, shape: type[_Params]) -> _Params:
    try:
        return msgspec.convert(params, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise invalid(str(error)) from None


def confine(root: str, path: object) -> Path:
    """`path` with its symlinks resolved, provided that it is absolute and stays under `root`."""
    if not isinstance(path, str):
        raise invalid("a path must be a string")
    if not os.path.isabs(path):
        raise refused(f"Path must be absolute: {path!r}")
    try:
        resolved = Path(os.path.realpath(path))
        # At a symlink loop realpath stops resolving, but still applies the `..` that follow.
        settled = os.path.realpath(resolved) == str(resolved)
    except ValueError:
        raise invalid(f"not a possible path: {path!r}") from None
    except (OSError, RecursionError):
        settled = False
    if not settled:
        raise refused(f"Path cannot be resolved: {path!r}")
    if not resolved.is_relative_to(os.path.realpath(root)):
        raise refused(f"Path is outside the session's directory {root!r}: {path!r}")
    return resolved


def read_text_file(
    root: str, params: dict[str, Any], confinement: Confinement | None = None
) -> dict[str, Any]:
    request = parse(params, _Read)
    path = confine(root, request.path)
    if confinement and confinement.access_to(path) not in ("read", "write"):
        raise SandboxRefusalError(f"Cannot read {request.path!r}: the sandbox hides it")
    try:
        with open_parent(path) as folder:
            # Merely opening a device can have effects.
            _require_regular(os.lstat(path.name or ".", dir_fd=folder), request.path)
            with open(path.name, "rb", opener=partial(open_in, folder)) as file:
                _require_regular(os.fstat(file.fileno()), request.path)
                data = _read_lines(file, request.line or 1, request.limit)
    except (FileNotFoundError, NotADirectoryError):
        uri = Path(request.path).as_uri()
        raise RpcError(NOT_FOUND, f"Resource not found: {uri}", {"uri": uri}) from None
    except OSError as error:
        raise refused(f"Cannot read {request.path!r}: {error.strerror}") from None
    if len(data) > READ_LIMIT:
        raise refused(
            f"Cannot read over {READ_LIMIT >> 20} MiB of {request.path!r}: use line and limit"
        )
    try:
        return {"content": data.decode()}
    except UnicodeDecodeError:
        # With replacement characters, an agent that wrote the text back would damage the file.
        raise refused(f"Not UTF-8 text: {request.path!r}") from None


def write_text_file(
    root: str, params: dict[str, Any], confinement: Confinement | None = None
) -> dict[str, Any]:
    request = parse(params, _Write)
    path = confine(root, request.path)
    if confinement and confinement.access_to(path) != "write":
        raise SandboxRefusalError(f"Cannot write {request.path!r}: it is read-only in the sandbox")
    try:
        data = request.content.encode()
    except UnicodeEncodeError:
        raise invalid("content is not Unicode text") from None
    try:
        with open_parent(path, create=True) as folder:
            try:
                old = os.lstat(path.name or ".", dir_fd=folder)
            except FileNotFoundError:
                old = None
            if old:
                _require_regular(old, request.path)
                if not os.access(path.name, os.W_OK, dir_fd=folder):  # A rename would ignore this.
                    raise refused(f"Cannot write {request.path!r}: the file is read-only")
            _replace(folder, path.name, data, old)
    except OSError as error:
        raise refused(f"Cannot write {request.path!r}: {error.strerror}") from None
    return {}


def _require_regular(status: os.stat_result, path: str) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise refused(f"Not a regular file: {path!r}")


def _read_lines(file: BinaryIO, first: int, limit: int | None) -> bytes:
    """The lines with their ends, cut one byte past READ_LIMIT."""
    while first > 1 and (piece := file.readline(1 << 20)):
        first -= piece.endswith(b"\n")
    if limit is None:
        return file.read(READ_LIMIT + 1)
    data = bytearray()
    while limit and (line := file.readline(READ_LIMIT + 1 - len(data))):
        data += line
        limit -= 1
    return bytes(data)


def _replace(folder: int, name: str, data: bytes, old: os.stat_result | None) -> None:
    draft, flags = f".acpq-{os.urandom(8).hex()}.tmp", os.O_WRONLY | os.O_CREAT | os.O_EXCL
    descriptor = os.open(draft, flags, 0o600 if old else 0o666, dir_fd=folder)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if old:
                with suppress(OSError):  # Only root may give a file away.
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
                os.fsync(descriptor)  # Otherwise a power cut could lose both versions.
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
        raise
