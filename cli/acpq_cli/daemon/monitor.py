"""The pages of a metrics port. Imported only by a daemon that has such a port."""

import logging
import math
from contextlib import suppress
from pathlib import Path

import anyio
import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from acpq.bus.connection import UnavailableError
from acpq.bus.layout import STATE
from acpq.bus.store import Store
from acpq.config.home import Home
from acpq.errors import AcpqError, UsageError
from acpq.history.cost_history import CostHistory
from acpq.history.reader import ClusterReader
from acpq.history.survey import cluster_condition
from acpq.version import __version__
from acpq_cli.daemon.metrics_server import HttpResponse, MetricsServer
from acpq_cli.daemon.state import DaemonRoles
from acpq_coordinator.monitoring.cluster_stats import take_cluster_stats
from acpq_coordinator.monitoring.metrics import CoordinatorMetrics
from acpq_worker.metrics import WorkerMetrics

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PROBE_SECONDS = 2.0
# Together these keep every figure under 5 s old.
_STATS_SECONDS = 4.0
_REUSE_SECONDS = 0.5
_PORT_SECONDS = 2.0

log = logging.getLogger("acpq.metrics")


class Monitor:
    def __init__(
        self, roles: DaemonRoles, *, coordinates: bool, works: bool, store_disk: Path | None
    ) -> None:
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = self._registry = CollectorRegistry()
        self.coordinator = CoordinatorMetrics(registry, store_disk) if coordinates else None
        self.worker = WorkerMetrics(registry) if works else None
        ProcessCollector(registry=registry)
        version = Gauge("acpq_build_info", "The version that runs.", ["version"], registry=registry)
        version.labels(__version__).set(1)
        self._is_up = Gauge("acpq_broker_up", "Whether the broker answers.", registry=registry)
        self._reconnects = Counter(
            "acpq_broker_reconnects", "Times that the broker came back.", registry=registry
        )
        self._roles = roles
        self._store: Store | None = None
        self._costs = CostHistory()
        self._counting = anyio.Lock()
        self._counted_at = -math.inf

    def watch(self, store: Store) -> None:
        self._store = store
        connection = store.connection
        connection.on_change.add(lambda: self._reconnects.inc(connection.is_connected))

    async def serve(self, server: MetricsServer) -> None:
        await server.serve(
            {"/metrics": self._metrics, "/healthz": self._health, "/readyz": self._readiness}
        )

    async def serve_when_free(self, address: tuple[str, int]) -> None:
        """Retry until the port is free. The local cluster starts unattended, and must not fail."""
        told = ""
        while True:
            try:
                return await self.serve(MetricsServer(address))
            except UsageError as error:
                if told != str(error):
                    log.warning("no metrics for now: %s", told := str(error))
            await anyio.sleep(_PORT_SECONDS)

    async def _metrics(self) -> HttpResponse:
        is_up = await self._broker_trouble() is None
        self._is_up.set(is_up)
        if self.coordinator and self._store and is_up:
            await self._count(self.coordinator, self._store)
        elif self.coordinator:
            self.coordinator.cluster_stats, self._counted_at = None, -math.inf
        if self.worker and self._roles.worker:
            self.worker.look_at(self._roles.worker)
        text = prometheus_client.generate_latest(self._registry).decode()
        return HttpResponse(200, text, _CONTENT_TYPE)

    async def _count(self, metrics: CoordinatorMetrics, store: Store) -> None:
        asked, problem = anyio.current_time(), "it took too long"
        with anyio.move_on_after(_STATS_SECONDS):
            async with self._counting:
                try:
                    if asked > self._counted_at + _REUSE_SECONDS:
                        began = anyio.current_time()
                        metrics.condition = await cluster_condition(
                            ClusterReader(store, Home.current()), self._costs, is_coordinator=True
                        )
                        metrics.cluster_stats, self._counted_at = (
                            await take_cluster_stats(store),
                            began,
                        )
                    return
                except AcpqError as error:
                    problem = str(error)
        log.warning("a scrape lacks the cluster's figures: %s", problem)
        metrics.cluster_stats, self._counted_at = None, -math.inf

    async def _health(self) -> HttpResponse:
        return _probe_response(await self._broker_trouble())

    async def _readiness(self) -> HttpResponse:
        return _probe_response(await self._broker_trouble() or self._role_trouble())

    def _role_trouble(self) -> str | None:
        worker = self._roles.worker
        if self.coordinator and self._roles.coordinator is None:
            return "the coordinator is starting"
        if self.worker and not (worker and worker.is_taking):
            return "the worker takes no jobs, as it is starting or stopping"
        return None

    async def _broker_trouble(self) -> str | None:
        """Probe JetStream, since a connected broker may be frozen or have no majority."""
        if self._store is None:
            return "waiting for the broker and its streams"
        with anyio.move_on_after(_PROBE_SECONDS), suppress(UnavailableError, AcpqError):
            await self._store.js.call_once(f"STREAM.INFO.{STATE.name}", {})
            return None
        return "the broker does not answer"


def _probe_response(trouble: str | None) -> HttpResponse:
    return HttpResponse(503, f"{trouble}\n") if trouble else HttpResponse(200, "ok\n")
