"""How many runs have ended in a cluster's whole life."""

from acpq.wire import Wire
from acpq.wire.outcomes import RunStatus


class RunEnding(Wire, frozen=True):
    status: RunStatus
    kind: str


class Totals(Wire, frozen=True):
    through: int = 0  # the sequence of the last ending that is counted
    runs: dict[str, int] = {}  # by status
