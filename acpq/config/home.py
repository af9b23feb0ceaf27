"""`ACPQ_HOME`: the private directory that holds this user's state on this host."""

import errno
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from acpq.errors import AcpqError

_HOST_ID_ALPHABET = "abcdefghijklmnopqrstuvwxyz0123456789"
_HOST_ID_LENGTH = 12


class Home:
    """A directory that only its owner can enter, created if need be."""

    def __init__(self, path: Path) -> None:
        try:
            self.path = path.absolute()
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise AcpqError(
                f"cannot create the directory {path}: {error.strerror}; "
                "set ACPQ_HOME to a directory that you can write to"
            ) from error

    @classmethod
    def current(cls) -> "Home":
        return cls(expanded(os.environ.get("ACPQ_HOME") or "~/.acpq"))

    @cached_property
    def host_id(self) -> str:
        """The name under which the cluster knows this host. It never changes."""
        path = self.path / "host-id"
        if not os.path.exists(path):
            draw = os.urandom(_HOST_ID_LENGTH)
            fresh = "".join(_HOST_ID_ALPHABET[byte % len(_HOST_ID_ALPHABET)] for byte in draw)
            _write(path, f"{fresh}\n".encode(), replace=False)
        try:
            host_id = path.read_text(errors="replace").strip()
        except OSError as error:
            raise AcpqError(
                f"cannot read {path}: {error.strerror}; check its permissions"
            ) from error
        if len(host_id) != _HOST_ID_LENGTH or host_id.strip(_HOST_ID_ALPHABET):
            raise AcpqError(f"{path} does not hold a host id; remove it to get a new one")
        return host_id

    def directory(self, name: str) -> Path:
        """A private subdirectory, created if need be."""
        path = self.path / name
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise cannot_write(path, error) from error
        return path


def cache_directory() -> Path:
    """Where acpq keeps the programs that it has fetched."""
    base = os.environ.get("XDG_CACHE_HOME") or (
        "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    )
    return Path(os.path.expanduser(base), "acpq").absolute()


def expanded(path: str | os.PathLike[str]) -> Path:
    """Expand `~`. An unknown user such as `~draft` stays, where `Path.expanduser` would raise."""
    return Path(os.path.expanduser(path))


def write_private(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Replace a file atomically and durably, readable by its owner alone."""
    _write(path, data, replace=True)


def cannot_write(path: Path, error: OSError) -> AcpqError:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    advice = "free some space on that disk" if is_full else "check that you can write there"
    return AcpqError(f"cannot write {path}: {error.strerror}; {advice}")


def _write(path: Path, data: bytes | Iterable[bytes], *, replace: bool) -> None:
    draft = path.with_name(f".{os.urandom(8).hex()}.draft")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
            file.flush()
            os.fsync(file.fileno())
        if replace:
            os.replace(draft, path)
        else:
            # A link never overwrites, so of several racing writers the first one wins.
            with suppress(FileExistsError):
                os.link(draft, path)
        _sync_directory(path.parent)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
