"""A worker's metrics, which count from the start of its process."""

import time
from collections.abc import Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from acpq.wire.kinds import NodeKind
from acpq.wire.outcomes import Outcome
from acpq_worker.jobs.attempt import Attempt
from acpq_worker.jobs.metrics_hooks import MetricsHooks
from acpq_worker.service import Worker

_JOB_SECONDS = (0.005, 0.025, 0.1, 0.5, 2, 10, 30, 60, 120, 300, 900, 1800, 3600, 14400)
_STARTUP_SECONDS = (0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 120)


class WorkerMetrics(MetricsHooks):
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, buckets: Sequence[float], *by: str) -> Histogram:
            return Histogram(name, meaning, by, buckets=buckets, registry=registry)

        jobs = counter("acpq_jobs", "Attempts at steps that ended here.", "kind", "outcome")
        durations = histogram(
            "acpq_job_duration_seconds", "From a job's claim to its result.", _JOB_SECONDS, "kind"
        )
        tokens = counter("acpq_tokens", "Tokens that agents reported.", "direction")
        decisions = counter("acpq_permission_decisions", "Answers to agents' requests.", "decision")
        # Every series starts at zero, or `increase` would miss its first count.
        kinds = get_args(NodeKind)
        self._jobs = {(k, o): jobs.labels(k, o) for k in kinds for o in get_args(Outcome)}
        self._durations = {kind: durations.labels(kind) for kind in kinds}
        self._waits = histogram(
            "acpq_job_wait_seconds", "From a job's queueing to its claim.", _JOB_SECONDS
        )
        self._startups = histogram(
            "acpq_agent_startup_seconds", "From an agent's launch to its answer.", _STARTUP_SECONDS
        )
        self._spending = (
            counter("acpq_cost_dollars", "US dollars, reported or estimated."),
            tokens.labels("input"),
            tokens.labels("output"),
            decisions.labels("allowed"),
            decisions.labels("denied"),
        )
        self._slots = Gauge("acpq_worker_slots", "Steps at a time.", ["state"], registry=registry)
        self._agents = Gauge("acpq_agent_processes", "Agents, warm or busy.", registry=registry)
        self._counted: dict[Attempt, Sequence[float]] = {}

    def attempt_began(self, attempt: Attempt, queued: float) -> None:
        self._waits.observe(max(attempt.started - queued, 0))
        self._counted[attempt] = (0,) * len(self._spending)

    def attempt_ended(self, attempt: Attempt, outcome: Outcome) -> None:
        kind = attempt.job.node.kind
        self._jobs[kind, outcome].inc()
        self._durations[kind].observe(max(time.time() - attempt.started, 0))
        if attempt.turn_records:
            self._count_spending(attempt)
        del self._counted[attempt]

    def agent_started(self, seconds: float) -> None:
        self._startups.observe(seconds)

    def look_at(self, worker: Worker) -> None:
        """Count the running attempts too, so that a long turn shows its cost as it goes."""
        self._slots.labels("busy").set(worker.busy_slots)
        self._slots.labels("free").set(worker.free_slots)
        self._agents.set(worker.agent_processes)
        for attempt in self._counted:
            self._count_spending(attempt)

    def _count_spending(self, attempt: Attempt) -> None:
        usage, cost = attempt.usage, attempt.cost
        tokens = (usage.input_tokens or 0, usage.output_tokens or 0)
        before = self._counted[attempt]
        pairs = zip(before, (cost, *tokens, attempt.granted, attempt.refused), strict=True)
        after = self._counted[attempt] = [max(pair) for pair in pairs]
        for counter, old, new in zip(self._spending, before, after, strict=True):
            counter.inc(new - old)
