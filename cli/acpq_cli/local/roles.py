"""The local cluster's coordinator and worker, which tell the supervisor how busy they are."""

from functools import partial
from typing import Any

import anyio

from acpq.bus.access import BrokerAddress
from acpq_cli.daemon.roles import run_roles
from acpq_cli.daemon.state import DaemonRoles
from acpq_cli.flags.monitoring import MetricsFlags
from acpq_cli.local import supervisor_pipe
from acpq_cli.parsing.registry import DAEMON_LOOP

_REPORT_SECONDS = 0.25
_INBOX_SECONDS = 5.0


async def _report_to_supervisor(roles: DaemonRoles, *, is_watched: bool) -> None:
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_report_activity, roles, is_watched)
        await anyio.wait_readable(supervisor_pipe.supervisor_gone())
        roles.stop(grace=2)


async def _report_activity(roles: DaemonRoles, is_watched: bool) -> None:
    reported, checked = None, 0.0
    activity: supervisor_pipe.Activity = "busy"
    while True:
        await anyio.sleep(_REPORT_SECONDS)
        if roles.worker is None or roles.coordinator is None:
            continue
        if reported is None:
            supervisor_pipe.report_recovery()
        if roles.worker.has_worked():
            activity, checked = "busy", 0.0
        elif anyio.current_time() > checked + _INBOX_SECONDS:
            has_work = await roles.coordinator.has_messages() or await roles.worker.has_jobs()
            # A cluster that stopped for idleness would look to Prometheus as if it had failed.
            activity = "scheduled" if has_work or is_watched else "idle"
            checked = anyio.current_time()
        if activity != reported:
            supervisor_pipe.report(reported := activity)
        if activity != "busy":
            with anyio.CancelScope(deadline=checked + _INBOX_SECONDS):
                await roles.worker.wait_for_work()


def run(flags: dict[str, Any]) -> None:
    endpoint = supervisor_pipe.endpoint()
    metrics = MetricsFlags(flags.pop("metrics_port", None), flags.pop("metrics_host", None))
    address = BrokerAddress((endpoint.url,), endpoint.token)
    anyio.run(
        partial(
            run_roles,
            address,
            coordinates=True,
            worker_flags=flags,
            companion=partial(_report_to_supervisor, is_watched=bool(metrics.address)),
            metrics_address=metrics.address,
            log_format="json",
        ),
        backend_options=DAEMON_LOOP,
    )
