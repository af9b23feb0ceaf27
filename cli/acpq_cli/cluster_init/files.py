"""The files of a cluster: a directory for each broker, and a cluster file for each role."""

import errno
import json
import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path
from string import Template
from tempfile import mkdtemp

import msgspec

from acpq.bus.permissions import ROLES
from acpq.cluster.address import FILE_FORMAT, ClusterFile
from acpq.config.home import cannot_write, write_private
from acpq.errors import UsageError
from acpq_cli.cluster_init.accounts import roles_conf
from acpq_cli.cluster_init.certificates import Authority
from acpq_cli.cluster_init.nodes import BrokerNode
from acpq_cli.local.broker import shipped


def write_cluster(directory: Path, nodes: Sequence[BrokerNode], *, sync: bool) -> None:
    """Write all the files or none, and never overwrite existing ones."""
    draft, directory = None, directory.resolve()
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(mkdtemp(prefix=".acpq-", dir=directory.parent))
        for name, text in _contents(nodes, sync).items():
            (draft / name).parent.mkdir(mode=0o700, exist_ok=True)
            write_private(draft / name, text.encode())
        if directory == Path.cwd():
            # Renaming would leave the user's shell in a directory that is gone.
            raise UsageError("the files need a directory of their own; name a new one")
        draft.rename(directory)  # This replaces an empty directory, and nothing else.
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
            raise UsageError(
                f"{directory} is in use, and nothing is overwritten; name a new directory"
            ) from error
        raise cannot_write(directory, error) from error
    finally:
        if draft:
            shutil.rmtree(draft, ignore_errors=True)


def _contents(nodes: Sequence[BrokerNode], sync: bool) -> dict[str, str]:
    authority = Authority()
    passwords = {role: secrets.token_hex(24) for role in ROLES}
    urls = [node.url(node.port) for node in nodes]
    files = {".gitignore": "*\n"}
    for role, password in passwords.items():
        file = ClusterFile(FILE_FORMAT, role, urls, password, authority.certificate)
        files[f"{role}.json"] = json.dumps(msgspec.to_builtins(file), indent=2) + "\n"
    for node in nodes:
        certificate, key = authority.issue(node.name, node.host)
        own = {
            "nats.conf": _nats_conf(node, nodes, sync),
            "roles.conf": roles_conf(),
            "passwords.conf": "".join(
                f'{role.upper()}_PASSWORD: "{password}"\n' for role, password in passwords.items()
            ),
            "authority.pem": authority.certificate,
            "certificate.pem": certificate,
            "key.pem": key,
        }
        files |= {f"{node.name}/{name}": text for name, text in own.items()}
    return files


def _nats_conf(node: BrokerNode, nodes: Sequence[BrokerNode], sync: bool) -> str:
    storage = "\n  ".join(shipped("sync.conf").splitlines() if sync else [])
    text = Template(shipped("secured.conf")).substitute(
        name=node.name, interface=node.interface, port=node.port, storage=storage
    )
    if len(nodes) > 1:
        routes = [each.url(each.route_port) for each in nodes]
        text += Template(shipped("routes.conf")).substitute(
            interface=node.interface, port=node.route_port, routes=json.dumps(routes)
        )
    return text
