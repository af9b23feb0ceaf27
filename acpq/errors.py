"""Every error that a caller may meet. A message is one line: the cause, then what to do."""

from collections.abc import Iterable
from typing import Any


class AcpqError(Exception):
    """The base of acpq's errors. `exit_code` is what the command line would exit with."""

    exit_code: int = 1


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


class RunFailedError(AcpqError):
    """A run has not completed. `run` is the `Run` or `RunSummary` that was checked."""

    def __init__(self, run: Any) -> None:
        super().__init__(run.error or f"the run {run.run_id} is {run.status}")
        self.run = run
        self.exit_code = run.exit_code or 1


class CommandError(AcpqError):
    """A flow's command did not exit with 0. `result` is its `ShellResult`."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result


class FinalError(AcpqError):
    """Raised in a flow's function, it fails the step with no `retry=`."""


class ExecDisabledError(AcpqError):
    """The setting `disableExec` forbids prompts outside a saved session."""


class QueueFullError(AcpqError):
    """A session already has as many waiting turns as it may."""


class LocalClusterError(AcpqError):
    """The local coordinator and worker crash at every start."""


class GitError(AcpqError):
    """A git command failed."""


class ConflictError(AcpqError):
    """A worktree's changes do not merge with the files that they were to be applied to."""

    def __init__(self, files: list[str]) -> None:
        more = f" and {len(files) - 20:,} more" if len(files) > 20 else ""
        super().__init__(
            f"nothing was applied, for the changes conflict in {', '.join(files[:20])}{more}; "
            "see them with `acpq runs diff`, and merge those by hand"
        )
        self.files = files


class ForgeError(AcpqError):
    """A request to GitHub or Gitea failed."""


class ForgeUnreachableError(ForgeError):
    """The forge does not answer, is failing, or limits the rate. A later try may work."""


class ForgeRefusedError(ForgeError):
    """The forge refused a request. `status` is the HTTP status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class BrokerError(AcpqError):
    """The broker cannot be reached, or refused a request."""


class DeniedError(BrokerError):
    """The broker does not permit the request with these credentials."""


class JetStreamError(BrokerError):
    """JetStream refused a request. `code` is its error number."""

    def __init__(self, code: int, description: str) -> None:
        super().__init__(f"the broker refused a request: {description}; see its log")
        self.code, self.description = code, description


class StoreFullError(BrokerError):
    """The broker has no room for a write."""


class DamagedDataError(AcpqError):
    """A stored message is not what its stream should hold."""


class NewerFormatError(AcpqError):
    """Stored data was written by a newer acpq."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of an error message: the nearest valid name, or else the valid ones."""
    from difflib import get_close_matches

    names = sorted(known)
    if close := get_close_matches(name, names, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(names)}" if names else "there are none"
