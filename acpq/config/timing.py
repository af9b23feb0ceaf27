"""How long a worker may be silent, and how long a finished run is kept."""

import os
from typing import NamedTuple, Self

from acpq.errors import UsageError
from acpq.util.durations import parse_duration


class Timing(NamedTuple):
    lease: float = 30.0
    kill_grace: float = 5.0
    retention: float = 30 * 86400.0  # 0 is for ever

    @classmethod
    def from_environment(cls) -> Self:
        usual = cls()
        return cls(
            duration_setting("ACPQ_LEASE", usual.lease, least=1),
            duration_setting("ACPQ_KILL_GRACE", usual.kill_grace, least=0.1),
            duration_setting("ACPQ_RETENTION", usual.retention),
        )

    @property
    def renewal(self) -> float:
        """The time between renewals. An outage of half a lease still leaves a quarter to spare."""
        return self.lease / 4

    @property
    def takeover(self) -> float:
        """After this long without a renewal, no process of the attempt can still be running."""
        return self.lease + self.kill_grace

    @property
    def sweep(self) -> float:
        """The time between searches for expired runs."""
        return min(max(self.retention / 4, 0.5), 3600)


def duration_setting(variable: str, default: float, least: float = 0) -> float:
    seconds = parse_duration(os.environ.get(variable) or default, variable)
    if seconds < least:
        raise UsageError(f"{variable} is too short; give {least:g}s or more")
    return seconds
