"""Why a step is on hold: it may not take a turn now, but may later."""

from datetime import UTC, datetime, tzinfo
from typing import Literal

from acpq.wire import Wire

HoldReason = Literal["limit", "login", "credits", "budget"]


class Hold(Wire, frozen=True):
    """The step is sent out again at `until`, or as soon as the record `key` changes.

    Steps of a run whose holds are equal share one watch and one notice.
    """

    reason: HoldReason
    message: str  # a clause, such as "the daily ceiling of $20 is spent"
    until: float | None = None
    key: str | None = None  # the record in STATE from which the hold follows
    version: int = 0  # that record's sequence number when it was read, or 0 if there was none
    approval: str | None = None  # set if only a person can end the hold

    def describe(self, zone: tzinfo | None = UTC) -> str:
        """In words. A `zone` of None is the local one."""
        if self.approval:
            return f"{self.message}; then `acpq approvals allow {self.approval}`"
        if self.until is None:
            return self.message
        until = datetime.fromtimestamp(self.until, UTC).astimezone(zone)
        return f"{self.message}, until {until:%Y-%m-%d %H:%M:%S %Z}"


class HeldSteps(Wire, frozen=True):
    hold: Hold
    count: int
