"""Every error that acpq raises. A message is one line: the cause, then what to do."""

from collections.abc import Iterable
from typing import ClassVar


class AcpqError(Exception):
    """Something could not be done."""

    exit_code: ClassVar[int] = 1


class UsageError(AcpqError):
    """An argument, a setting or a file does not pass its checks."""

    exit_code = 2


class FlowError(UsageError):
    """A flow does not load, or its graph is wrong."""

    def __init__(self, message: str, frames: str = "") -> None:
        super().__init__(message)
        self.frames = frames


class DeadlineError(AcpqError):
    """The caller's own timeout passed."""

    exit_code = 3


class NotFoundError(AcpqError):
    """No such run, session or approval."""

    exit_code = 4


class ConflictError(AcpqError):
    """A worktree's changes do not merge with the files that they were to be applied to."""

    def __init__(self, files: list[str]) -> None:
        more = f" and {len(files) - 20:,} more" if len(files) > 20 else ""
        super().__init__(
            f"nothing was applied, for the changes conflict in {', '.join(files[:20])}{more}; "
            "see them with `acpq runs diff`, and merge those by hand"
        )
        self.files = files


class BrokerError(AcpqError):
    """The broker cannot be reached, or refused a request."""


class StoreFullError(BrokerError):
    """The broker has no room for a write."""


class NewerFormatError(AcpqError):
    """Stored data was written by a newer acpq."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of an error message: the nearest valid name, or else the valid ones."""
    from difflib import get_close_matches

    names = sorted(known)
    if close := get_close_matches(name, names, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(names)}" if names else "there are none"
