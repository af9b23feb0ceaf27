"""Writing to stdout and stderr, with terminal control characters escaped."""

import os
import re
import sys
from io import TextIOWrapper
from typing import Literal, TextIO

import msgspec

from acpq.util.text import inert

Style = Literal["", "bold", "dim", "red", "green", "yellow", "cyan"]

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
# JSON leaves these unescaped, and some terminals act on them.
_ACTIVE_IN_JSON = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class OutputStream:
    def __init__(self, file: TextIO) -> None:
        if isinstance(file, TextIOWrapper):
            file.reconfigure(encoding="utf-8", errors="backslashreplace")
        self.file = file
        self.is_terminal = file.isatty()
        self.is_muted = False
        self.is_mid_line = False
        is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        self._has_colour = self.is_terminal and not is_plain

    def write(self, text: str, style: Style = "") -> None:
        if text := inert(text):
            is_styled = style and self._has_colour
            self._emit(f"\x1b[{_CODES[style]}m{text}\x1b[0m" if is_styled else text)
            self.is_mid_line = not text.endswith("\n")

    def line(self, text: str = "", style: Style = "") -> None:
        """Write a line of its own, and flush."""
        self.end_line()
        self.write(f"{text}\n", style)
        self.flush()

    def verbatim(self, text: str) -> None:
        """Write text unchanged for a pipe or a file. It is still escaped for a terminal."""
        self._emit(inert(text) if self.is_terminal else text)

    def json(self, value: object, *, pretty: bool = False) -> None:
        encoded = msgspec.json.encode(value)
        text = (msgspec.json.format(encoded, indent=2) if pretty else encoded).decode()
        self.json_text(f"{text}\n")

    def json_text(self, text: str) -> None:
        """Write JSON that is already encoded, or any part of it."""
        if not text.isascii() or "\x7f" in text:
            text = _ACTIVE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
        self._emit(text)

    def end_line(self) -> None:
        # On a terminal the two streams share a line.
        for stream in (out, err) if self.is_terminal else (self,):
            if stream.is_mid_line and (stream is self or stream.is_terminal):
                stream.write("\n")
            stream.flush()

    def flush(self) -> None:
        self.file.flush()

    def _emit(self, text: str) -> None:
        if not self.is_muted:
            self.file.write(text)


out, err = OutputStream(sys.stdout), OutputStream(sys.stderr)


def notice(message: str) -> None:
    err.line(f"note: {message}", "yellow")
