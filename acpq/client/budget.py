"""Setting, showing and removing the cluster's ceilings."""

import math
import time
from datetime import datetime
from pathlib import Path
from typing import get_args

from acpq.bus.records import ceilings
from acpq.client.connection import ClientConnection
from acpq.client.owners import checked_owner
from acpq.config.agents import agent_names, resolve
from acpq.config.settings import load_settings
from acpq.errors import NotFoundError, UsageError
from acpq.history.views import View, moment
from acpq.rules.ceilings import CeilingUse
from acpq.rules.schedules import check_zone
from acpq.util.text import well_formed
from acpq.wire.ceilings import Ceiling, CeilingPeriod
from acpq.wire.outcomes import Usage


class CeilingView(View, frozen=True, kw_only=True):
    period: CeilingPeriod
    amount: float
    agent: str | None
    owner: str | None
    time_zone: str
    usage: Usage  # in the present period
    left: float
    resets_at: datetime


class Budget:
    """The ceilings on what the cluster spends. A period and an agent or owner name a ceiling."""

    def __init__(self, link: ClientConnection) -> None:
        self._link = link

    async def show(self) -> list[CeilingView]:
        return [
            ceiling_view(use) for use in await ceilings.read_uses(self._link.store, time.time())
        ]

    async def set(
        self,
        *,
        daily: float | None = None,
        monthly: float | None = None,
        agent: str | None = None,
        owner: str | None = None,
        tz: str | None = None,
    ) -> list[CeilingView]:
        """Amounts are US dollars. Without `tz` a ceiling keeps its zone, or gets this host's."""
        given: dict[CeilingPeriod, float | None] = {"daily": daily, "monthly": monthly}
        amounts = {period: _dollars(period, n) for period, n in given.items() if n is not None}
        if not amounts:
            raise UsageError("a ceiling needs an amount; give --daily USD or --monthly USD")
        scope, zone = self._scope(agent, owner), check_zone(tz)

        def with_new(stored: list[Ceiling]) -> list[Ceiling]:
            by_name = {(each.period, each.agent, each.owner): each for each in stored}
            for period, amount in amounts.items():
                earlier = by_name.get((period, *scope))
                own_zone = earlier.zone if earlier and tz is None else zone
                by_name[period, *scope] = Ceiling(period, amount, own_zone, *scope)
            return list(by_name.values())

        await ceilings.change_ceilings(self._link.store, with_new)
        return [v for v in await self.show() if v.period in amounts and (v.agent, v.owner) == scope]

    async def remove(
        self,
        period: CeilingPeriod | None = None,
        *,
        agent: str | None = None,
        owner: str | None = None,
    ) -> list[CeilingView]:
        """Remove the agent's, the owner's or else the cluster's ceiling for one period or both."""
        if period not in (None, *get_args(CeilingPeriod)):
            raise UsageError(f"the period cannot be {period!r}; give daily or monthly")
        scope = self._scope(agent, owner)

        def is_named(each: Ceiling | CeilingView) -> bool:
            return period in (None, each.period) and (each.agent, each.owner) == scope

        if not (removed := list(filter(is_named, await self.show()))):
            raise NotFoundError("there is no such ceiling; see `acpq budget show`")
        await ceilings.change_ceilings(
            self._link.store, lambda stored: [each for each in stored if not is_named(each)]
        )
        return removed

    def _scope(self, agent: str | None, owner: str | None) -> tuple[str | None, str | None]:
        if agent is not None and owner is not None:
            raise UsageError("a ceiling is for an agent or for an owner; keep one of the two")
        if agent is not None:
            configured = load_settings(self._link.home, Path.cwd()).settings.agents
            agent = well_formed(resolve(agent, configured, None).name)
            if agent not in agent_names(configured):
                advice = "`acpq cost --by agent` lists the names that turns count under"
                self._link.notice(f"no agent is called {agent} on this machine; {advice}")
        return agent, None if owner is None else checked_owner(owner, "--owner")


def _dollars(period: CeilingPeriod, amount: object) -> float:
    if isinstance(amount, bool) or not isinstance(amount, int | float):
        raise UsageError(f"--{period} cannot be {amount!r}; give a number of US dollars")
    if not 0 <= amount < math.inf:
        raise UsageError(f"--{period} cannot be {amount}; give US dollars, from 0 up")
    return float(amount)


def ceiling_view(use: CeilingUse) -> CeilingView:
    ceiling = use.ceiling
    return CeilingView(
        period=ceiling.period,
        amount=ceiling.amount,
        agent=ceiling.agent,
        owner=ceiling.owner,
        time_zone=ceiling.zone,
        usage=Usage(cost=0.0) + use.usage,
        left=round(max(ceiling.amount - use.cost, 0), 9),
        resets_at=moment(use.end),
    )
