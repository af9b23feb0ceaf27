"""The last look before a job or a turn starts: has its run been stopped, or run out of budget?"""

from collections import OrderedDict
from collections.abc import Callable

import anyio

from acpq.bus.records import stops
from acpq.bus.records.ceilings import CeilingReader
from acpq.bus.store import Store
from acpq.rules.budgets import BUDGET, budget_failure, is_spent
from acpq.wire.jobs import Job
from acpq.wire.outcomes import NO_USAGE, Failure, Usage

# The coordinator replaces this message with one that has the whole run's figures.
OVER_BUDGET = Failure(BUDGET, "the budget is spent; raise it")


class StoppedError(Exception):
    """The run was stopped. If it is the budget that allows no turn, `failure` says so."""

    def __init__(self, failure: Failure | None) -> None:
        self.failure = failure


class StopChecker:
    """Besides a coordinator's marks it goes by what this worker has spent on each run.

    That keeps a queue of turns within the budget while the coordinators are behind or away.
    """

    def __init__(
        self, store: Store, running_usage: Callable[[str], list[Usage]], keep_seconds: float
    ) -> None:
        self.ceilings = CeilingReader(store)
        self._store = store
        self._running_usage = running_usage  # of a run's attempts under way
        self._keep_seconds = keep_seconds
        # The usage of each run's ended attempts, and when it last grew. Oldest first.
        self._ended: OrderedDict[str, tuple[Usage, float]] = OrderedDict()

    def count(self, job: Job, usage: Usage) -> None:
        """Add the usage of an attempt that has ended."""
        run, now = job.run, anyio.current_time()
        if job.options.budget is not None and usage != NO_USAGE:
            self._ended[run] = self._ended_usage(run) + usage, now
            self._ended.move_to_end(run)

    async def check(self, job: Job, *, is_paid: bool) -> None:
        """Raises StoppedError if the job must not go on to its step, or to a turn."""
        scopes = stops.scopes_around(job.step.branch)
        budget_scopes = [stops.SPENT, stops.UNPRICED] if is_paid else []
        scope = await stops.find_stop(self._store, job.run, scopes + budget_scopes)
        if scope is not None:
            raise StoppedError(OVER_BUDGET if scope in budget_scopes else None)
        budget = job.options.budget
        if is_paid and budget and (failure := budget_failure(self._usage(job.run), budget)):
            raise StoppedError(failure)

    async def is_spent(self, job: Job) -> bool:
        """Whether the budget is gone, so that a turn under way must end too."""
        if is_spent(self._usage(job.run), job.options.budget):
            return True
        return await stops.find_stop(self._store, job.run, [stops.SPENT]) is not None

    def _usage(self, run: str) -> Usage:
        return sum(self._running_usage(run), self._ended_usage(run))

    def _ended_usage(self, run: str) -> Usage:
        horizon = anyio.current_time() - self._keep_seconds
        while self._ended and next(iter(self._ended.values()))[1] < horizon:
            self._ended.popitem(last=False)
        return self._ended[run][0] if run in self._ended else NO_USAGE
