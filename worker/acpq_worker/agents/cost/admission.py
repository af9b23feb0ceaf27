"""What must be true, and be on record, before a turn starts."""

import time

from acpq.bus.records import ceilings
from acpq.rules.budgets import BUDGET, unpriced_message
from acpq.rules.ceilings import (
    CeilingUse,
    spent_ceiling,
    spent_clause,
    spent_message,
    unpriced_name,
)
from acpq.wire.costs import CostLabels
from acpq.wire.holds import Hold
from acpq.wire.outcomes import Failure
from acpq_worker.agents.session import AgentSession
from acpq_worker.agents.session_setup import current_model
from acpq_worker.jobs.attempt import Attempt, HeldError, LostError
from acpq_worker.jobs.event_writer import when_there_is_room
from acpq_worker.jobs.stopping import StoppedError


async def admit_turn(attempt: Attempt, session: AgentSession) -> None:
    """Raises if the turn must not start. Otherwise the cluster's totals expect its cost."""
    job, model = attempt.job, session.setup.model or current_model(session) or ""
    await attempt.stops.check(job, is_paid=True)
    await attempt.count_costs(awaits_cost=False)  # of the step's earlier turns
    agent, owner = session.process.name, job.options.owner or ""
    labels = CostLabels(agent, model, owner, job.loop_name, job.cost_name)
    uses = await check_ceilings(attempt, agent)
    is_free = {name: not (price.input or price.output) for name, price in session.prices.items()}
    if name := unpriced_name(uses, labels, is_free):
        raise StoppedError(Failure(BUDGET, unpriced_message(name, "the cluster's ceiling")))
    attempt.costs.labels = labels
    await attempt.count_costs(awaits_cost=True)
    if attempt.costs.is_closed:
        raise LostError("the job was taken over")


async def check_ceilings(attempt: Attempt, agent: str) -> list[CeilingUse]:
    """Raises if a spent ceiling binds the agent's turn. Otherwise returns the ceilings' use."""
    job = attempt.job
    uses, version = await when_there_is_room(lambda: attempt.stops.ceilings.read(time.time()))
    if (spent := spent_ceiling(uses, agent, job.options.owner)) is None:
        return uses
    if job.may_hold:
        raise HeldError(Hold("budget", spent_clause(spent), spent.end, ceilings.KEY, version))
    raise StoppedError(Failure(BUDGET, spent_message(spent)))
