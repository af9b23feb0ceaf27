"""Turning an agent's running total for a session into what each turn cost. No I/O."""

from typing import NamedTuple

from acpq.wire.outcomes import NO_USAGE, Usage
from acpq.wire.sessions import Conversation

# A turn's reported cost is believable between these multiples of what its tokens should cost.
_LEAST, _MOST = 0.8, 2.0


class _FirstReport(NamedTuple):
    uncounted: float  # what more the turn cost if the agent began again from zero
    is_continued: bool  # the total may well have gone on from the one that was counted


class RunningTotal:
    """An agent that restores a session may go on with its total, or begin again.

    Some say where they stand when they restore it. For the others the first report is in doubt,
    and `settle` judges it by the turn's tokens.
    """

    def __init__(self, restored: Conversation | None = None) -> None:
        self._stored = restored.reported_cost if restored else 0.0
        self.counted = self._stored
        self.has_reported = self._stored > 0
        # Whatever the session cost before acpq took it over is not acpq's to count.
        self._is_foreign = bool(restored and restored.adopted and not restored.turns)
        self._is_in_doubt = self._is_foreign or self.has_reported
        self._first: _FirstReport | None = None
        self._estimated = 0.0  # charged from tokens, and still to come in a report

    @property
    def needs_estimate(self) -> bool:
        return self._first is not None or not self.has_reported

    def restate(self, total: float) -> None:
        """Take the total that the agent gives on restoring the session."""
        # Anything above the stored total was spent by a lost attempt, and the next turn counts it.
        self.counted = total if self._is_foreign else min(total, self._stored)
        self.has_reported, self._is_in_doubt = True, False

    def go_on(self) -> None:
        """Take it that the agent goes on from the stored total, as it is known to."""
        self._is_in_doubt &= self._is_foreign

    def add(self, total: float) -> float:
        """What a report during a turn adds for certain."""
        before, self.counted = self.counted, total
        added = total - before if total >= before else total
        if self._is_in_doubt:
            is_continued = total >= before and not self._is_foreign
            added = added if is_continued else 0.0
            self._first = _FirstReport(total - added, is_continued)
        already = min(added, self._estimated)
        self.has_reported, self._is_in_doubt = True, False
        self._estimated -= already
        return round(added - already, 9)

    def settle(self, reported: float, estimate: float | None) -> Usage | None:
        """What a turn cost besides what `add` gave for it, or None if that is unknown."""
        first, self._first = self._first, None
        if first is None and self.has_reported:
            return NO_USAGE
        if first is None:
            self._estimated += estimate or 0
            return None if estimate is None else Usage(cost=estimate, estimated_cost=estimate)
        if estimate is None:
            is_open = first.is_continued or self._is_foreign
            return None if is_open else Usage(cost=round(first.uncounted, 9))
        if first.is_continued and reported >= _LEAST * estimate:
            return NO_USAGE
        if reported + first.uncounted <= _MOST * estimate:
            return Usage(cost=round(first.uncounted, 9))
        rest = round(max(estimate - reported, 0), 9)
        return Usage(cost=rest, estimated_cost=rest)
