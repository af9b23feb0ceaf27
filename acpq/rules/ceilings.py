"""When a ceiling allows no further turn, and how to say so. No I/O and no clock."""

import shlex
from collections.abc import Iterable, Mapping
from datetime import datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from acpq.wire.ceilings import Ceiling
from acpq.wire.costs import CostLabels, LabelledUsage
from acpq.wire.notifications import Notification
from acpq.wire.outcomes import NO_USAGE, Usage

NEAR = 0.8  # the share of a ceiling at which people are told


class CeilingUse(NamedTuple):
    """A ceiling, and what counts against it in one period."""

    ceiling: Ceiling
    start: float
    end: float
    sums: tuple[LabelledUsage, ...]

    @property
    def usage(self) -> Usage:
        return sum((each.usage for each in self.sums), NO_USAGE)

    @property
    def cost(self) -> float:
        return self.usage.cost or 0.0

    @property
    def is_spent(self) -> bool:
        return self.cost >= self.ceiling.amount

    @property
    def is_near(self) -> bool:
        return self.cost >= round(NEAR * self.ceiling.amount, 9)


def period_around(ceiling: Ceiling, now: float) -> tuple[float, float]:
    """When the ceiling's day or month began, and when the next begins."""
    zone = ZoneInfo(ceiling.zone)
    first = datetime.fromtimestamp(now, zone).date()
    following = first + timedelta(days=1)
    if ceiling.period == "monthly":
        first = first.replace(day=1)
        following = (first + timedelta(days=31)).replace(day=1)
    start, end = (datetime.combine(day, time(), zone).timestamp() for day in (first, following))
    return start, end


def binds(ceiling: Ceiling, agent: str | None, owner: str | None) -> bool:
    return ceiling.agent in (None, agent) and ceiling.owner in (None, owner)


def use_of(ceiling: Ceiling, now: float, period_sums: Iterable[LabelledUsage]) -> CeilingUse:
    own = (each for each in period_sums if binds(ceiling, each.labels.agent, each.labels.owner))
    return CeilingUse(ceiling, *period_around(ceiling, now), tuple(own))


def spent_ceiling(
    uses: Iterable[CeilingUse], agent: str | None, owner: str | None
) -> CeilingUse | None:
    """Of the spent ceilings that bind such a turn, the one whose period ends last."""
    spent = (use for use in uses if use.is_spent and binds(use.ceiling, agent, owner))
    return max(spent, key=lambda use: use.end, default=None)


def unpriced_name(
    uses: Iterable[CeilingUse], turn: CostLabels, is_free: Mapping[str, bool]
) -> str | None:
    """What needs a price before this turn may start, because a turn like it had unknown cost.

    `is_free` has the names that have a price now, and whether that price is 0.
    """
    for use in uses:
        for each in use.sums if binds(use.ceiling, turn.agent, turn.owner) else ():
            name, labels = each.usage.unpriced, each.labels
            if name and (labels.agent, labels.model) == (turn.agent, turn.model):
                # Without tokens to multiply, only a price of 0 gives a cost.
                is_priced = name in is_free and (is_free[name] or each.usage.total_tokens)
                if not is_priced:
                    return name
    return None


def describe(ceiling: Ceiling) -> str:
    scope = f" for {name}" if (name := ceiling.agent or ceiling.owner) else ""
    return f"the {ceiling.period} ceiling of ${ceiling.amount:.10g}{scope}"


def command_to_raise(ceiling: Ceiling) -> str:
    words = ["acpq", "budget", "set", f"--{ceiling.period}", "USD"]
    words += ["--agent", ceiling.agent] if ceiling.agent else []
    words += ["--owner", ceiling.owner] if ceiling.owner else []
    return shlex.join(words)


def period_end_text(use: CeilingUse) -> str:
    return f"{datetime.fromtimestamp(use.end, ZoneInfo(use.ceiling.zone)):%Y-%m-%d %H:%M %Z}"


def spent_clause(use: CeilingUse) -> str:
    return f"{describe(use.ceiling)} is spent (`{command_to_raise(use.ceiling)}` raises it)"


def notification_of(use: CeilingUse) -> Notification | None:
    """Its key is new only for another level, period or amount."""
    if not use.is_near:
        return None
    name = describe(use.ceiling)
    if use.is_spent:
        level, summary = "spent", f"is spent; no turn under it starts until {period_end_text(use)}"
    else:
        level, summary = "near", f"is {NEAR:.0%} used, with ${use.cost:.2f} spent"
    command = command_to_raise(use.ceiling)
    key = f"ceiling {level} {use.start:.0f} {use.ceiling.amount} {command}"
    return Notification("budget", key, f"{name[0].upper()}{name[1:]} {summary}.", command)


def spent_message(use: CeilingUse) -> str:
    return (
        f"{describe(use.ceiling)} is spent until {period_end_text(use)}; "
        f"raise it with `{command_to_raise(use.ceiling)}`"
    )
