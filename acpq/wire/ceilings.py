"""Ceilings on what a whole cluster spends."""

from typing import Literal

from acpq.wire import Wire

CeilingPeriod = Literal["daily", "monthly"]


class Ceiling(Wire, frozen=True):
    """With neither `agent` nor `owner`, it binds every turn."""

    period: CeilingPeriod
    amount: float  # US dollars
    zone: str  # the time zone in which its periods begin
    agent: str | None = None
    owner: str | None = None
