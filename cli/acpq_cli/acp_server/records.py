"""What each session was asked and what it started, kept so that loading it finds its runs."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import msgspec

from acpq.acp.frames import Json
from acpq.config.home import Home, cannot_write
from acpq.errors import AcpqError, NewerFormatError, NotFoundError
from acpq.util.ids import new_id
from acpq.util.text import one_line, well_formed
from acpq.wire import FORMAT, Wire

_ID = re.compile("acpq-[a-z2-7]{12}")
_KEPT_SECONDS = 90 * 24 * 3600
_KEPT_CHARACTERS = 20_000


class SessionFileHeader(Wire, frozen=True):
    format: int
    cwd: str = ""


class SessionFileLine(Wire, frozen=True):
    """Exactly one field is set."""

    prompt: str | None = None
    reply: str | None = None
    run: str | None = None
    loop: str | None = None


class SessionFile:
    """A file of JSON lines: a header, then the lines."""

    def __init__(self, home: Home, cwd: Path, session_id: str | None = None) -> None:
        self.id = session_id or f"acpq-{new_id()}"
        if not _ID.fullmatch(self.id):
            raise _no_such_session(self.id)
        self.cwd = cwd
        self._path = home.directory("editor") / f"{self.id}.jsonl"

    def create(self) -> None:
        self._append(msgspec.json.encode(SessionFileHeader(FORMAT, str(self.cwd))))

    def add(self, **field: str) -> None:
        line = SessionFileLine(
            **{name: well_formed(text[:_KEPT_CHARACTERS]) for name, text in field.items()}
        )
        if not self._path.exists():
            self.create()
        # The newline comes first, so that a line that was cut short spoils no other.
        self._append(b"\n" + msgspec.json.encode(line))

    def read(self) -> list[SessionFileLine]:
        try:
            header, lines = _read(self._path)
        except FileNotFoundError:
            raise _no_such_session(self.id) from None
        if header.cwd != str(self.cwd):
            raise NotFoundError(f"the session {self.id} belongs to {header.cwd}; load it there")
        return lines

    def _append(self, data: bytes) -> None:
        try:
            with open(self._path, "ab", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                file.write(data)
        except OSError as error:
            raise cannot_write(self._path, error) from error


def list_records(home: Home, cwd: Path | None) -> list[Json]:
    """The sessions that have had a prompt, most recently used first."""
    found = []
    for path, changed in sorted(_files(home), key=lambda file: -file[1]):
        with suppress(AcpqError, FileNotFoundError):
            header, lines = _read(path, most=1)
            if lines and cwd in (None, Path(header.cwd)):
                when = datetime.fromtimestamp(changed, UTC).isoformat(timespec="seconds")
                facts = {"cwd": header.cwd, "title": one_line(lines[0].prompt or "", 80)}
                found.append({"sessionId": path.stem, "updatedAt": when, **facts})
    return found


def forget_old_records(home: Home) -> None:
    for path, changed in _files(home):
        if changed < time.time() - _KEPT_SECONDS:
            path.unlink(missing_ok=True)


def _files(home: Home) -> Iterator[tuple[Path, float]]:
    for path in home.directory("editor").glob("acpq-*.jsonl"):
        with suppress(FileNotFoundError):
            yield path, path.stat().st_mtime


def _read(path: Path, most: int | None = None) -> tuple[SessionFileHeader, list[SessionFileLine]]:
    with path.open("rb") as file:
        try:
            header = msgspec.json.decode(file.readline(), type=SessionFileHeader)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise AcpqError(f"{path} is damaged; remove it, and see `acpq runs list`") from error
        if header.format > FORMAT:
            raise NewerFormatError(f"{path} was written by a newer acpq; upgrade this one")
        lines = []
        for stored in islice(file, most):
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                lines.append(msgspec.json.decode(stored, type=SessionFileLine))
    return header, lines


def _no_such_session(session_id: str) -> NotFoundError:
    return NotFoundError(f"there is no session {session_id[:80]!r}; start a new one")
