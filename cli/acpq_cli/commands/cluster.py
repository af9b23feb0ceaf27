"""`cluster init`: the files of a secured cluster."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from acpq.bus.permissions import ROLES
from acpq.local import release_numbers
from acpq_cli.commands.local import JsonOrText
from acpq_cli.local.binary import broker_version, installed_broker
from acpq_cli.parameters import Argument, Option
from acpq_cli.provision.nodes import Node, parse_nodes
from acpq_cli.render.streams import notice, out


def init(
    directory: Annotated[Path, Argument(metavar="DIR", help="A new or empty directory.")],
    broker: Annotated[
        list[str] | None,
        Option(metavar="HOST[:PORT]", help="A broker's address; once or thrice. [localhost]"),
    ] = None,
    no_sync: Annotated[
        bool, Option("--no-sync", help="Faster, but a power cut can lose accepted work.")
    ] = False,
    chosen: JsonOrText = "text",
) -> None:
    """Write a secured cluster's files: brokers' configurations, and a cluster file for each role.

    Example: acpq cluster init ./cluster --broker a.example --broker b.example --broker c.example
    """
    from acpq_cli.provision.files import write_cluster

    nodes = parse_nodes(broker or ["localhost"])
    directory = Path(os.path.abspath(os.path.expanduser(directory)))
    old = _old_broker_here() if nodes[0].is_loopback else None
    sync = not no_sync and not (old and len(nodes) == 1)
    write_cluster(directory, nodes, sync=sync)
    if old and len(nodes) == 1:
        notice(f"nats-server {old} cannot sync each write, so a power cut can lose accepted work")
    elif old:
        notice(f"three brokers need nats-server 2.10 or newer, and the one here is {old}")
    if chosen == "json":
        brokers = [{"directory": str(directory / n.name), "url": n.url(n.port)} for n in nodes]
        files = {role: str(directory / f"{role}.json") for role in ROLES}
        out.json({"brokers": brokers, "clusterFiles": files, "sync": sync})
    elif chosen == "text":
        _explain(directory, nodes, sync)


def _old_broker_here() -> str | None:
    version = broker_version(binary) if (binary := installed_broker()) else None
    return version if version and release_numbers(version) < (2, 10) else None


def _explain(directory: Path, nodes: list[Node], sync: bool) -> None:
    def path(name: str) -> str:
        return shlex.quote(str(directory / name))

    needs = " (nats-server 2.10 or newer)" if sync or len(nodes) > 1 else ""
    out.line(f"Wrote {directory}. The files hold secrets: give each machine only its own.")
    out.line(f"\nStart {'each' if len(nodes) > 1 else 'the'} broker{needs}:")
    for node in nodes:
        start = "nats-server --config nats.conf --store_dir store"
        out.line(f"  cd {path(node.name)} && {start}  # on {node.host}")
    out.line("\nThen a coordinator and a worker, or several:")
    for role in ("coordinator", "worker"):
        out.line(f"  ACPQ_CLUSTER={path(f'{role}.json')} acpq {role}")
    out.line(f"\nThen use it:\n  export ACPQ_CLUSTER={path('client.json')}\n  acpq workers")
