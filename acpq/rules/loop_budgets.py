"""What is left of a loop's budgets. Its ticks and the retries of its runs both spend from them."""

from acpq.rules import schedules
from acpq.wire.loops import Loop


def spent_today(loop: Loop, now: float) -> float:
    today = schedules.day_of(loop.plan.schedule, now).isoformat()
    return loop.day_cost if loop.day == today else 0.0


def left_in_all(loop: Loop) -> float | None:
    budget, spent = loop.plan.budget, loop.counts.cost - loop.before.cost
    return None if budget is None else round(budget - spent, 9)


def left_today(loop: Loop, now: float) -> float | None:
    budget = loop.plan.daily_budget
    return None if budget is None else round(budget - spent_today(loop, now), 9)


def budget_for_run(loop: Loop, own: float | None, now: float) -> float | None:
    """The least of a run's own budget and what the loop has left."""
    limits = (own, left_in_all(loop), left_today(loop, now))
    return min((limit for limit in limits if limit is not None), default=None)
