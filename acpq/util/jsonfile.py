"""Reading a JSON object whose one list is too long to hold in memory."""

import codecs
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

from acpq.errors import UsageError
from acpq.util.limits import JSON_DEPTH, MIB, check_size

_READ_BYTES = MIB
_BLANKS = re.compile(r"[ \t\r\n]*")
# A number, a word or an escape that is cut off ends, or fails, this near to the text's end.
_MARGIN = 16


def read_object(
    file: IO[bytes], what: str, limit: int, long_list: str, on_item: Callable[[Any], None]
) -> Any:
    """The file's value. Its member `long_list` is left empty, and `on_item` gets each item."""
    reader = _JsonReader(file, what, limit)
    value = _members(reader, long_list, on_item) if reader.peek() == "{" else reader.value()
    if reader.peek():
        raise reader.invalid("Extra data")
    return value


class _JsonReader:
    """A window on the file's text, which holds about one value."""

    def __init__(self, file: IO[bytes], what: str, limit: int) -> None:
        self._file, self._what, self._limit = file, what, limit
        self._utf8 = codecs.getincrementaldecoder("utf-8-sig")()
        self._text, self._position = "", 0
        self._bytes_read, self._is_at_end = 0, False
        self._line, self._column = 1, 1  # of the window's start
        with suppress(OSError):  # A stream in memory has no descriptor.
            check_size(what, os.fstat(file.fileno()).st_size, limit)

    def peek(self) -> str:
        """The next character that is not blank, or "" at the end."""
        while True:
            blanks = _BLANKS.match(self._text, self._position)
            assert blanks is not None
            self._position = blanks.end()
            if self._position < len(self._text) or self._is_at_end:
                return self._text[self._position : self._position + 1]
            self._read_more()

    def take(self, character: str) -> None:
        if self.peek() != character:
            raise self.invalid(f"Expecting {character!r}")
        self._position += 1

    def parts(self, opening: str, closing: str) -> Iterator[None]:
        """Stops ahead of each item of a list or member of an object, for the caller to read."""
        self.take(opening)
        if self.peek() != closing:
            yield
            while self.peek() != closing:
                self.take(",")
                yield
        self.take(closing)

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = json.JSONDecoder().raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                # The position of this error is the string's start.
                is_open = error.msg.startswith("Unterminated string")
                if self._is_final(len(self._text) if is_open else error.pos):
                    self._position = error.pos
                    raise self.invalid(error.msg) from error
            except RecursionError as error:
                raise UsageError(
                    f"{self._what} is nested past the limit of {JSON_DEPTH} levels; flatten it"
                ) from error
            except ValueError as error:
                raise self.invalid(str(error)) from error
            else:
                if self._is_final(end):
                    self._position = end
                    return value
            self._read_more()

    def invalid(self, reason: str) -> UsageError:
        self._drop_what_was_read()
        place = f"line {self._line}, column {self._column}"
        return UsageError(f"{self._what} is not valid JSON: {reason} at {place}; correct it")

    def _is_final(self, position: int) -> bool:
        return self._is_at_end or position < len(self._text) - _MARGIN

    def _read_more(self) -> None:
        self._drop_what_was_read()
        # The window doubles, or a long value would be parsed anew after every read.
        chunk = self._file.read(max(_READ_BYTES, len(self._text)))
        self._bytes_read += len(chunk)
        self._is_at_end = not chunk
        check_size(self._what, self._bytes_read, self._limit)
        try:
            self._text += self._utf8.decode(chunk, final=self._is_at_end)
        except UnicodeDecodeError as error:
            start = self._bytes_read - len(error.object) + error.start
            raise UsageError(
                f"{self._what} is not UTF-8 at byte {start}; save it as UTF-8"
            ) from error

    def _drop_what_was_read(self) -> None:
        if lines := self._text.count("\n", 0, self._position):
            self._line += lines
            self._column = self._position - self._text.rfind("\n", 0, self._position)
        else:
            self._column += self._position
        self._text, self._position = self._text[self._position :], 0


def _members(reader: _JsonReader, long_list: str, on_item: Callable[[Any], None]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for _ in reader.parts("{", "}"):
        if reader.peek() != '"':
            raise reader.invalid("Expecting a name in double quotes")
        if (name := reader.value()) == long_list and name in members:
            raise reader.invalid(f"A second {name!r}")
        reader.take(":")
        if name == long_list and reader.peek() == "[":
            members[name] = []
            for _ in reader.parts("[", "]"):
                on_item(reader.value())
        else:
            members[name] = reader.value()
    return members
