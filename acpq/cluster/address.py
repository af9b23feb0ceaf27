"""Which cluster this process belongs to."""

import os
import re
import ssl
from pathlib import Path

import msgspec

from acpq.bus.access import BrokerAddress, ClusterRole
from acpq.errors import UsageError

FILE_FORMAT = 1
# A worker sets this to its ACPQ_HOME for a step that has no credentials for the worker's cluster.
WORKER_HOME = "ACPQ_WORKER_HOME"
_LARGEST_FILE = 4 << 20
_JWT = re.compile(r"BEGIN NATS USER JWT-+\n[\w.-]+\n")
_SEED = re.compile(r"BEGIN USER NKEY SEED-+\nSU[A-Z2-7]{56}\n")


class ClusterFile(msgspec.Struct, frozen=True):
    """One role's addresses and credentials, as `acpq cluster init` writes them."""

    format: int
    role: ClusterRole
    urls: list[str]
    password: str
    authority: str


class _AnyClusterFile(msgspec.Struct):
    format: int


def configured_address(*, has_own_home: bool = False) -> BrokerAddress | None:
    """The cluster that the environment selects, or None for the local cluster."""
    url, path = os.environ.get("ACPQ_URL"), os.environ.get("ACPQ_CLUSTER")
    if url and path:
        raise UsageError("both ACPQ_URL and ACPQ_CLUSTER name a cluster; unset one")
    if path:
        return read_cluster_file(path, "ACPQ_CLUSTER")
    if url:
        return address_of(url)
    # A step that sets its own ACPQ_HOME, as a test does, gets the local cluster in that home.
    if not has_own_home and os.environ.get(WORKER_HOME) == os.environ.get("ACPQ_HOME", ""):
        raise UsageError(
            "this step has no credentials for the cluster that it runs on; flow code gets them "
            "outside a strict sandbox, on a worker that has ACPQ_CLIENT_CLUSTER=client.json or "
            "ACPQ_CLIENT_URL; for a private cluster, set another ACPQ_HOME"
        )
    return None


def address_of(url: str) -> BrokerAddress:
    """Any NATS server, with the files that ACPQ_CA and ACPQ_CREDS name."""
    address = BrokerAddress.parse(url)
    if path := os.environ.get("ACPQ_CA"):
        address = address._replace(authority=_authority(_read(path, "ACPQ_CA"), path))
    if path := os.environ.get("ACPQ_CREDS"):
        address = address._replace(creds=_creds(_read(path, "ACPQ_CREDS"), path))
    return address


def read_cluster_file(path: str, setting: str) -> BrokerAddress:
    text = _read(path, setting)
    try:
        if (found := msgspec.json.decode(text, type=_AnyClusterFile).format) > FILE_FORMAT:
            raise UsageError(
                f"{path} has format {found}, and this acpq knows {FILE_FORMAT}; upgrade acpq"
            )
        file = msgspec.json.decode(text, type=ClusterFile)
    except (msgspec.DecodeError, RecursionError):
        raise UsageError(
            f"{path} is not a cluster file; point {setting} at one that `acpq cluster init` wrote"
        ) from None
    return BrokerAddress.parse(",".join(file.urls), path)._replace(
        login=(file.role, file.password),
        authority=_authority(file.authority, path),
        role=file.role,
        source=setting,
    )


def _read(path: str, setting: str) -> str:
    try:
        with Path(os.path.expanduser(path)).open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(_LARGEST_FILE)
    except OSError as error:
        # The setting may hold a file's secret contents in place of its name.
        name = path if path.isprintable() and not {"{", "@"} & set(path) else "the file"
        raise UsageError(f"cannot read {name}: {error.strerror}; check {setting}") from None


def _creds(text: str, path: str) -> str:
    if not (_JWT.search(text) and _SEED.search(text)):
        raise UsageError(f"{path} is not a NATS credentials file; check ACPQ_CREDS")
    return text


def _authority(text: str, path: str) -> str:
    pem = text.encode("ascii", errors="ignore").decode()  # Bundles have names in their comments.
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        raise UsageError(
            f"{path} holds no authority's certificate in PEM; get a fresh copy"
        ) from None
    return pem
