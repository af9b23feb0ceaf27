"""A coordinator's metrics: the cluster's figures, and counts of what it decided itself."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from acpq.history.conditions import FINDING_KINDS
from acpq.history.views import Condition
from acpq.rules.triggers import trigger_of
from acpq.wire.effects import JournalEntry
from acpq.wire.holds import HeldSteps, HoldReason
from acpq.wire.loop_events import TickEndedEvent, TickStartedEvent
from acpq.wire.loops import Loop
from acpq.wire.outcomes import FINAL
from acpq.wire.queues import QueueName
from acpq_coordinator.monitoring.cluster_stats import ClusterStats, QueueDepth
from acpq_coordinator.monitoring.run_observer import lost_attempts

# A submitter can make up any number of pools.
MOST_NAMED_QUEUES = 50
_SUMMED_QUEUES = {"host": "hosts", "worker": "workers"}
_LATENESS_SECONDS = (0.05, 0.25, 1, 5, 15, 60, 120, 300, 900, 3600)


class CoordinatorMetrics(Collector):
    def __init__(self, registry: CollectorRegistry, store_disk: Path | None) -> None:
        # None if the last read failed, so that no stale figure is served.
        self.cluster_stats: ClusterStats | None = None
        self.condition: Condition | None = None  # read together with `cluster_stats`
        self._store_disk = store_disk
        self._lost = Counter(
            "acpq_lost_attempts", "Attempts whose worker went away.", registry=registry
        )
        self._ticks = Counter(
            "acpq_loop_ticks", "Ticks of loops that are over.", ["outcome"], registry=registry
        )
        self._lateness = Histogram(
            "acpq_loop_tick_lateness_seconds",
            "From a scheduled tick's time, jitter included, to the start of its run.",
            buckets=_LATENESS_SECONDS,
            registry=registry,
        )
        for outcome in (*sorted(FINAL), "skipped", "missed"):
            self._ticks.labels(outcome)
        registry.register(self)

    def observe(self, name: str, entry: JournalEntry[Any, Any]) -> None:
        if not isinstance(entry.head, Loop):
            for _ in lost_attempts(entry):
                self._lost.inc()
            return
        for event in entry.events:
            if isinstance(body := event.body, TickEndedEvent):
                outcome = "missed" if body.reason == "missed" else body.outcome
                self._ticks.labels(outcome).inc(body.count)
            elif isinstance(body, TickStartedEvent) and body.cause == "schedule":
                firing = trigger_of(entry.head.plan.schedule).jittered(name, body.due)
                self._lateness.observe(max(event.time - firing, 0))

    def collect(self) -> Iterator[Metric]:
        if (cluster_stats := self.cluster_stats) is None:
            return
        runs = CounterMetricFamily(
            "acpq_runs", "Runs that have ended, in the whole cluster.", labels=["status"]
        )
        for status in sorted(FINAL):
            runs.add_metric([status], cluster_stats.runs.get(status, 0))
        yield runs
        if self.condition:
            yield _findings_gauge(self.condition)
        queues = by_label(cluster_stats.queues)
        for name, field, meaning in (
            ("depth", "waiting", "Jobs that wait for a slot."),
            ("unserved_jobs", "unserved", "Waiting jobs that no worker is there to take."),
            ("oldest_job_age_seconds", "oldest", "How long the oldest waiting job has waited."),
        ):
            values = {label: getattr(backlog, field) for label, backlog in queues.items()}
            yield _gauge(f"acpq_queue_{name}", meaning, "queue", values)
        workers = {state: cluster_stats.workers[state] for state in ("serving", "draining")}
        yield _gauge("acpq_workers", "Workers that are there.", "state", workers)
        kinds = ("permission", "checkpoint", "login")
        pending = {kind: cluster_stats.approvals[kind] for kind in kinds}
        yield _gauge("acpq_approvals_pending", "Questions that wait for a person.", "kind", pending)
        yield from _hold_gauges(cluster_stats.holds)
        targets = {state: cluster_stats.targets[state] for state in ("ok", "failing")}
        yield _gauge("acpq_notify_targets", "Targets, by their last delivery.", "state", targets)
        yield _gauge(
            "acpq_store_bytes", "What one replica holds.", "stream", cluster_stats.stored_bytes
        )
        if limit := self._limit(cluster_stats):
            yield GaugeMetricFamily("acpq_store_limit_bytes", "What one replica may hold.", limit)

    def _limit(self, cluster_stats: ClusterStats) -> float | None:
        if self._store_disk:
            with suppress(OSError):
                return (
                    sum(cluster_stats.stored_bytes.values())
                    + shutil.disk_usage(self._store_disk).free
                )
        return cluster_stats.limit_bytes


def by_label(queues: Mapping[str, QueueDepth]) -> dict[str, QueueDepth]:
    """Pools and workspaces by name, and one sum each for hosts, workers and the rest."""
    summed = dict.fromkeys([*_SUMMED_QUEUES.values(), "other", "pool-default"], QueueDepth())
    most = len(summed) + MOST_NAMED_QUEUES
    # Made-up names must not crowd out the queues that have workers.
    for queue, backlog in sorted(queues.items(), key=lambda pair: (pair[1].unserved > 0, pair[0])):
        label = _SUMMED_QUEUES.get(QueueName.parse(queue).kind) or queue
        if label not in summed and len(summed) >= most:
            label = "other"
        summed[label] = summed.get(label, QueueDepth()).plus(backlog)
    return summed


def _findings_gauge(condition: Condition) -> Metric:
    meaning = "What `acpq cluster status` finds."
    family = GaugeMetricFamily("acpq_findings", meaning, labels=["code", "level"])
    codes = [finding.code for finding in condition.findings]
    for code, (level, _) in FINDING_KINDS.items():
        family.add_metric([code, level], codes.count(code))
    return family


def _hold_gauges(holds: list[HeldSteps]) -> Iterator[Metric]:
    steps = dict.fromkeys(get_args(HoldReason), 0)
    ends: dict[str, float] = {}
    for held in holds:
        steps[held.hold.reason] += held.count
        if until := held.hold.until:
            ends[held.hold.reason] = max(until, ends.get(held.hold.reason, 0))
    yield _gauge("acpq_steps_on_hold", "Steps that wait at a limit.", "reason", steps)
    yield _gauge("acpq_hold_end_timestamp_seconds", "When the last hold ends.", "reason", ends)


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
