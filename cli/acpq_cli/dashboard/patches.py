"""A git patch as files, and a file's part of it as numbered, highlighted lines. No I/O."""

import codecs
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from typing import Literal, NamedTuple

from msgspec import Struct

from acpq_cli.dashboard.highlighting import StyledText, highlight, lexer_for_file

PAGE_LINES = 500

_LONGEST_LINE = 5000
_FILE_START = re.compile(rb"^diff --git ", re.MULTILINE)
_BODY_START = re.compile(rb"^(?:@@ |GIT binary patch$|Binary files )", re.MULTILINE)
_FIELD = re.compile(
    rb"^(old mode|new mode|new file mode|deleted file mode|rename from|rename to) (.*)$",
    re.MULTILINE,
)
_HUNK = re.compile(rb"@@ -(\d+)(?:,\d+)? \+(\d+)")
_ENDS_WITH_LF = re.compile(rb"^[-+ ].*(?<!\r)\n(?!\\)", re.MULTILINE)
_MODES = {
    b"100644": "not executable",
    b"100755": "executable",
    b"120000": "symbolic link",
    b"160000": "submodule",
}

LineKind = Literal["hunk", "added", "removed", "same", "note"]
_KINDS: dict[bytes, LineKind] = {b"@": "hunk", b"+": "added", b"-": "removed", b"\\": "note"}


class FileSummary(Struct, rename="camel"):
    path: str
    old_path: str | None  # if it was renamed
    status: Literal["added", "deleted", "renamed", "modified"]
    notes: list[str]  # such as "binary" or "now executable"
    added: int
    removed: int
    lines: int  # in its part of the patch


class DiffLine(Struct, array_like=True):
    kind: LineKind
    old: int | None
    new: int | None
    tokens: list[StyledText]


class _RawLine(NamedTuple):
    kind: LineKind
    old: int | None
    new: int | None
    text: bytes
    hunk: int


class FilePatch:
    def __init__(self, section: bytes) -> None:
        """`section` is what follows `diff --git `."""
        start = found.start() if (found := _BODY_START.search(section)) else len(section)
        header, body = section[:start], section[start:]
        fields = dict(_FIELD.findall(header))
        self._body = body if body.startswith(b"@@") else b""
        # Only where line ends differ is each carriage return shown.
        self._is_crlf = b"\r\n" in self._body and not _ENDS_WITH_LF.search(self._body)
        notes = ["binary"] * (bool(body) and not self._body) + ["CRLF"] * self._is_crlf
        if mode := fields.get(b"new mode"):
            notes.append(f"now {_MODES.get(mode, mode.decode())}")
        mode = fields.get(b"new file mode") or fields.get(b"deleted file mode")
        if mode and mode != b"100644":
            notes.append(_MODES.get(mode, mode.decode()))
        old_path = fields.get(b"rename from")
        self.summary = FileSummary(
            path=_name(fields[b"rename to"]) if old_path else _name_in(header),
            old_path=_name(old_path) if old_path else None,
            status="renamed"
            if old_path
            else "added"
            if b"new file mode" in fields
            else "deleted"
            if b"deleted file mode" in fields
            else "modified",
            notes=notes,
            added=self._body.count(b"\n+"),
            removed=self._body.count(b"\n-"),
            lines=self._body.count(b"\n"),
        )

    def page(self, start: int) -> list[DiffLine]:
        lexer = lexer_for_file(self.summary.path.rpartition("/")[2])
        page = []
        for _, hunk in groupby(self._lines[start : start + PAGE_LINES], lambda line: line.hunk):
            lines = [(line, self._text_of(line)) for line in hunk]
            # Each side is lexed by itself, since together they are not valid code.
            old = iter(highlight([text for line, text in lines if line.old], lexer))
            new = iter(highlight([text for line, text in lines if line.new], lexer))
            for line, text in lines:
                tokens = next(old) if line.old else [("", text)]
                tokens = next(new) if line.new else tokens
                shown = [part for token in tokens for part in _with_hidden_shown(*token)]
                page.append(DiffLine(line.kind, line.old, line.new, _clipped(shown, line.text)))
        return page

    def _text_of(self, line: _RawLine) -> str:
        text = line.text.removesuffix(b"\r") if self._is_crlf else line.text
        return text[:_LONGEST_LINE].decode(errors="backslashreplace")

    @cached_property
    def _lines(self) -> list[_RawLine]:
        lines, old, new, hunk = [], 0, 0, 0
        for text in self._body.split(b"\n")[:-1]:
            kind = _KINDS.get(text[:1], "same")
            if kind == "hunk" and (starts := _HUNK.match(text)):
                old, new, hunk = int(starts[1]), int(starts[2]), hunk + 1
            is_old, is_new = kind in ("same", "removed"), kind in ("same", "added")
            text = text if kind == "hunk" else text[1:]
            lines.append(
                _RawLine(kind, old if is_old else None, new if is_new else None, text, hunk)
            )
            old, new = old + is_old, new + is_new
        return lines


def split_patch(patch: bytes) -> list[FilePatch]:
    # No line of content starts like a header, since each has a sign or a space in front.
    return [FilePatch(section) for section in _FILE_START.split(patch)[1:]]


def _name_in(header: bytes) -> str:
    """The path in `a/PATH b/PATH`. It may have spaces, but both halves have the same length."""
    names = header.partition(b"\n")[0]
    return _name(names[: len(names) // 2]).removeprefix("a/")


def _name(quoted: bytes) -> str:
    """Git quotes an unusual name as C does."""
    name = codecs.escape_decode(quoted[1:-1])[0] if quoted.startswith(b'"') else quoted
    text = name.decode(errors="backslashreplace")
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _with_hidden_shown(style: str, text: str) -> Iterator[StyledText]:
    """Spell out what a browser would hide or act on, such as U+202E, which reverses text."""
    if text.replace("\t", "").isprintable():
        yield style, text
        return
    for is_plain, chars in groupby(text, lambda char: char.isprintable() or char == "\t"):
        part = "".join(chars)
        yield (style, part) if is_plain else ("hidden", ascii(part)[1:-1])


def _clipped(tokens: list[StyledText], whole: bytes) -> list[StyledText]:
    if (rest := len(whole) - _LONGEST_LINE) <= 0:
        return tokens
    return [*tokens, ("hidden", f"… {rest:,} more bytes, which `acpq runs diff` shows")]
