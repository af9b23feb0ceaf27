"""Hooks for a worker's metrics. They do nothing unless the worker has a metrics port."""

from acpq.wire.outcomes import Outcome
from acpq_worker.jobs.attempt import Attempt


class MetricsHooks:
    def attempt_began(self, attempt: Attempt, queued: float) -> None:
        pass

    def attempt_ended(self, attempt: Attempt, outcome: Outcome) -> None:
        pass

    def agent_started(self, seconds: float) -> None:
        pass
