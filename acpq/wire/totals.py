"""How many runs have ended in a cluster's whole life."""

from acpq.wire import Wire
from acpq.wire.outcomes import RunStatus


class ChangedWorktree(Wire, frozen=True):
    item: str
    first_run: str
    commit: str  # of its latest snapshot


class RunEnding(Wire, frozen=True):
    status: RunStatus
    kind: str
    # None if only the journal has them: there are too many, or an earlier release wrote this.
    changes: tuple[ChangedWorktree, ...] | None = None


class Totals(Wire, frozen=True):
    through: int = 0  # the sequence of the last ending that is counted
    runs: dict[str, int] = {}  # by status
