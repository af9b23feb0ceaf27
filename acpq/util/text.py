"""Reading text from users and agents, and making it safe to display."""

import re
from pathlib import Path

from acpq.errors import UsageError
from acpq.util.limits import PROMPT_BYTES, check_size

# Control characters but tab and newline, and the marks that reorder what a terminal shows.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def read_text(path: Path, what: str, limit: int = PROMPT_BYTES) -> str:
    """A file's text, whatever byte order mark and line ends it was saved with."""
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"cannot read {what} {path}: {error.strerror}; check the path") from error
    except ValueError as error:
        raise UsageError(f"cannot read {what} {str(path)!a}: {error}; check the path") from error
    return decode_text(content, f"{what} {path}", limit)


def decode_text(content: bytes, what: str, limit: int = PROMPT_BYTES) -> str:
    check_size(what, len(content), limit)
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise UsageError(f"{what} is not UTF-8 at byte {error.start}; save it as UTF-8") from error


def inert(text: str) -> str:
    """Escape the control characters that a terminal would act on."""
    return _ACTIVE.sub(lambda found: "" if found[0] == "\r" else ascii(found[0])[1:-1], text)


def one_line(text: str, width: int = 200) -> str:
    line = " ".join(text[: 20 * width].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def counted(count: int, noun: str) -> str:
    """`1 step`, or `2,000 steps`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def well_formed(text: str) -> str:
    """Replace lone surrogates, which cannot be encoded."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
