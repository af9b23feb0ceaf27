"""Running a coordinator, a worker or both in this process, until a signal ends it."""

import signal
import socket
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any

import anyio
from anyio.abc import TaskStatus

from acpq.bus.access import BrokerAddress
from acpq.bus.store import open_store
from acpq.config.home import Home
from acpq.config.timing import Timing
from acpq_cli import gc_tuning
from acpq_cli.daemon.logs import set_up_logging
from acpq_cli.daemon.state import DaemonRoles
from acpq_worker.processes import open_spawner


async def run_roles(
    address: BrokerAddress,
    *,
    coordinates: bool,
    worker_flags: dict[str, Any] | None,
    companion: Callable[[DaemonRoles], Coroutine[Any, Any, None]] | None = None,
    metrics_address: tuple[str, int] | None = None,
    log_format: str = "text",
) -> None:
    """Run until stopped. With a `companion` task, the first signal stops steps without a drain."""
    set_up_logging(log_format)
    gc_tuning.collect_between_steps()
    timing, roles = Timing.from_environment(), DaemonRoles(drains=companion is None)
    async with anyio.create_task_group() as helpers:
        await helpers.start(_stop_on_signals, roles, 2 * timing.kill_grace + 2)
        if companion:
            helpers.start_soon(companion, roles)
        monitor = None
        if metrics_address:
            from acpq_cli.daemon.metrics_server import MetricsServer
            from acpq_cli.daemon.monitor import Monitor

            disk = Home.current().path if companion else None
            works = worker_flags is not None
            monitor = Monitor(roles, coordinates=coordinates, works=works, store_disk=disk)
            if companion:
                helpers.start_soon(monitor.serve_when_free, metrics_address)
            else:
                helpers.start_soon(monitor.serve, MetricsServer(metrics_address))
        with roles.ending:
            async with AsyncExitStack() as stack:
                if worker_flags is not None:
                    # The spawner's own process starts while this one imports the roles.
                    spawner = await stack.enter_async_context(open_spawner(timing.kill_grace))
                with gc_tuning.importing():
                    from acpq_coordinator.service import Coordinator
                    from acpq_worker.service import WorkerSettings, open_worker
                name = "acpq worker" if worker_flags is not None else "acpq coordinator"
                store = await stack.enter_async_context(open_store(address, name))
                if monitor:
                    monitor.watch(store)
                tasks = await stack.enter_async_context(anyio.create_task_group())
                if coordinates:
                    metrics = monitor and monitor.coordinator
                    coordinator = Coordinator(store, timing, metrics.observe if metrics else None)
                    await tasks.start(coordinator.serve)
                    roles.coordinator = coordinator
                if worker_flags is not None:
                    settings = WorkerSettings(**{"name": socket.gethostname(), **worker_flags})
                    home, meter = Home.current(), monitor.worker if monitor else None
                    opening = open_worker(settings, home, store, timing, spawner, meter)
                    async with opening as roles.worker:
                        await roles.worker.serve()
                    tasks.cancel_scope.cancel()
        helpers.cancel_scope.cancel()


async def _stop_on_signals(
    roles: DaemonRoles, grace: float, *, task_status: TaskStatus[None]
) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        task_status.started()
        async for _ in signals:
            roles.stop(grace)
