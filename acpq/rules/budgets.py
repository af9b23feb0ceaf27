"""When a budget allows no further turn. Coordinators and workers judge that alike."""

from acpq.wire.outcomes import Failure, Usage

BUDGET = "budget"  # the failure's code


def is_spent(usage: Usage, budget: float | None) -> bool:
    return budget is not None and (usage.cost or 0) >= budget


def budget_failure(usage: Usage, budget: float | None, flag: str = "--budget") -> Failure | None:
    """Why no further turn may start after this usage, or None if a turn may start."""
    if is_spent(usage, budget):
        return Failure(
            BUDGET, f"${usage.cost:g} of the budget of ${budget:g} is spent; raise {flag}"
        )
    if budget is not None and usage.unpriced:
        return Failure(BUDGET, unpriced_message(usage.unpriced))
    return None


def unpriced_message(name: str, limit: str = "a budget") -> str:
    return (
        f"the cost of a turn with {name} is unknown, so no further turn starts under {limit}; "
        f'set "prices": {{"{name}": {{"input": USD, "output": USD}}}} in config.json, '
        "for a million tokens each (an agent that counts no tokens can only be priced at 0)"
    )


def is_budget_failure(failure: Failure | None) -> bool:
    return failure is not None and failure.code == BUDGET
