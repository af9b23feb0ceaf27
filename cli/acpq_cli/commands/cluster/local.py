"""`up` and `down`: the local cluster."""

import json
import os
from typing import Annotated, Any, Literal

from acpq.cluster import local
from acpq.config.home import Home
from acpq.config.timing import Timing
from acpq.errors import UsageError
from acpq_cli.flags.monitoring import MetricsFlags
from acpq_cli.flags.workers import WorkerFlags
from acpq_cli.local import start
from acpq_cli.parsing.parameters import Option
from acpq_cli.render.streams import notice, out

PlainFormat = Annotated[Literal["text", "quiet", "json"], Option(help="What goes to stdout.")]
AtLogin = Annotated[
    bool | None, Option("--at-login/--no-at-login", help="Whether to start it at each login too.")
]


def up(
    worker: WorkerFlags,
    metrics: MetricsFlags,
    at_login: AtLogin = None,
    format: PlainFormat = "text",  # noqa: A002
) -> None:
    """Start the local cluster. Other commands start it on demand, but only `up` takes flags.

    Example: acpq up --slots 20
    """
    for setting in ("ACPQ_URL", "ACPQ_CLUSTER"):
        if os.environ.get(setting):
            raise UsageError(f"{setting} selects a real cluster; unset it to use the local one")
    Timing.from_environment()
    home, given = Home.current(), worker.given() | metrics.given()
    if metrics.address and not local.status(home).pids:
        from acpq_cli.daemon.metrics_server import MetricsServer

        # Try the port here, because the background process cannot report that it is taken.
        MetricsServer(metrics.address).server_close()
    is_new = start.up(home, [json.dumps(given)] if given else [])
    if (
        given
        and not is_new
        and start.remembered(local.LocalClusterFiles(home)) != [json.dumps(given)]
    ):
        raise UsageError("the local cluster runs with other flags; stop it first with `acpq down`")
    if at_login is not None:
        _set_login(home, given, is_wanted=at_login)
    status = local.status(home)
    if format == "json":
        out.json(
            {"started": is_new, "url": status.url, "pids": status.pids, "log": str(status.log)}
        )
    elif format == "text":
        out.line(f"The local cluster {'is up' if is_new else 'was already up'} at {status.url}.")


def _set_login(home: Home, given: dict[str, Any], *, is_wanted: bool) -> None:
    from acpq_cli.local import login

    if is_wanted:
        flags = [
            f"--{name.replace('_', '-')}={each}"
            for name, value in given.items()
            for each in (value if isinstance(value, list) else [value])
        ]
        notice(f"{login.install(home, flags)} starts the local cluster at each login")
    else:
        login.uninstall(home)
        notice("the local cluster does not start at login")


def down(format: PlainFormat = "text") -> None:  # noqa: A002
    """Stop the local cluster. Unfinished runs go on when it next starts.

    Example: acpq down
    """
    home = Home.current()
    if local.status(home).activity == "busy":
        notice("any steps that are running are stopped, and will be repeated from their start")
    was_running = local.stop(home)
    if format == "json":
        out.json({"stopped": was_running})
    elif format == "text":
        out.line(f"The local cluster {'is down' if was_running else 'was not running'}.")
