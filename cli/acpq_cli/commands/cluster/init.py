"""`cluster init`: the files of a secured cluster."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from acpq.bus.permissions import ROLES
from acpq.util.broker_versions import OLDEST_BROKER
from acpq_cli.cluster_init.nodes import BrokerNode, parse_nodes
from acpq_cli.commands.cluster.local import PlainFormat
from acpq_cli.parsing.parameters import Argument, Option
from acpq_cli.render.streams import out


def init(
    directory: Annotated[Path, Argument(metavar="DIR", help="A new or empty directory.")],
    broker: Annotated[
        list[str] | None,
        Option(metavar="HOST[:PORT]", help="A broker's address; give one or three. [localhost]"),
    ] = None,
    no_sync: Annotated[
        bool, Option("--no-sync", help="Faster, but a power cut can lose accepted work.")
    ] = False,
    format: PlainFormat = "text",  # noqa: A002
) -> None:
    """Write a secured cluster's files: brokers' configurations, and a cluster file for each role.

    Example: acpq cluster init ./cluster --broker a.example --broker b.example --broker c.example
    """
    from acpq_cli.cluster_init.files import write_cluster

    nodes = parse_nodes(broker or ["localhost"])
    directory = Path(os.path.abspath(os.path.expanduser(directory)))
    sync = not no_sync
    write_cluster(directory, nodes, sync=sync)
    if format == "json":
        brokers = [{"directory": str(directory / n.name), "url": n.url(n.port)} for n in nodes]
        files = {role: str(directory / f"{role}.json") for role in ROLES}
        out.json({"brokers": brokers, "clusterFiles": files, "sync": sync})
    elif format == "text":
        _explain(directory, nodes)


def _explain(directory: Path, nodes: list[BrokerNode]) -> None:
    def path(name: str) -> str:
        return shlex.quote(str(directory / name))

    out.line(f"Wrote {directory}. The files hold secrets: give each machine only its own.")
    which = "each" if len(nodes) > 1 else "the"
    out.line(f"\nStart {which} broker (nats-server {OLDEST_BROKER} or newer):")
    for node in nodes:
        start = "nats-server --config nats.conf --store_dir store"
        out.line(f"  cd {path(node.name)} && {start}  # on {node.host}")
    out.line("\nThen a coordinator and a worker, or several:")
    for role in ("coordinator", "worker"):
        out.line(f"  ACPQ_CLUSTER={path(f'{role}.json')} acpq {role}")
    out.line(f"\nThen use it:\n  export ACPQ_CLUSTER={path('client.json')}\n  acpq workers")
