"""`coordinator` and `worker`: the roles of a real cluster."""

from acpq.bus.access import BrokerAddress
from acpq.cluster.address import configured_address
from acpq.errors import UsageError
from acpq_cli.daemon.roles import run_roles
from acpq_cli.flags.monitoring import LogFormat, MetricsFlags
from acpq_cli.flags.workers import WorkerFlags
from acpq_worker.jobs.cluster_access import check_client_settings


async def coordinator(metrics: MetricsFlags, log_format: LogFormat = "text") -> None:
    """Run a coordinator, which decides what happens next. Any number may run.

    Example: ACPQ_URL=nats://127.0.0.1:4222 acpq coordinator
    """
    await run_roles(
        _address("coordinator"),
        coordinates=True,
        worker_flags=None,
        metrics_address=metrics.address,
        log_format=log_format,
    )


async def worker(flags: WorkerFlags, metrics: MetricsFlags, log_format: LogFormat = "text") -> None:
    """Run a worker, which hosts agents and flow code.

    The first SIGTERM or Ctrl-C lets its running steps finish; a second one stops them.

    Example: ACPQ_URL=nats://127.0.0.1:4222 acpq worker --slots 4
    """
    check_client_settings(address := _address("worker"))
    await run_roles(
        address,
        coordinates=False,
        worker_flags=flags.given(),
        metrics_address=metrics.address,
        log_format=log_format,
    )


def _address(role: str) -> BrokerAddress:
    if address := configured_address():
        if address.role not in (None, role):
            raise UsageError(f"ACPQ_CLUSTER names a {address.role}'s file; point it at {role}.json")
        return address
    raise UsageError(
        "a role needs a broker; set ACPQ_CLUSTER or ACPQ_URL, or use `acpq up` for a local cluster"
    )
