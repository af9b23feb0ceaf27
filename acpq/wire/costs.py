"""What turns have cost, stored apart from their runs so that cleaning does not reduce it."""

from acpq.wire import Wire
from acpq.wire.jobs import SessionTotal
from acpq.wire.outcomes import NO_USAGE, Usage


class CostLabels(Wire, frozen=True):
    """What a cost can be grouped by. A label that does not apply is ""."""

    agent: str = ""
    model: str = ""
    owner: str = ""
    loop: str = ""
    name: str = ""


class CostEntry(Wire, frozen=True):
    """One write in a job's record of what it has used."""

    labels: CostLabels
    added: Usage = NO_USAGE  # since the job's previous entry
    usage: Usage = NO_USAGE  # in all of the job's entries, this one included
    session_total: SessionTotal | None = None  # as of `usage`
    awaits_cost: bool = False  # a turn has started, and has reported no cost yet
    is_closed: bool = False  # the job was lost, and its worker may add nothing


class LabelledUsage(Wire, frozen=True):
    labels: CostLabels
    usage: Usage


class CostInterval(Wire, frozen=True):
    """The sums of the entries that were written in one quarter of an hour."""

    start: int = 0
    sums: tuple[LabelledUsage, ...] = ()


class CostTotals(Wire, frozen=True):
    through: int = 0  # the sequence of the last entry that is counted
    first_start: int = 0  # of the oldest interval
    latest: CostInterval = CostInterval()  # each earlier interval has a key of its own
