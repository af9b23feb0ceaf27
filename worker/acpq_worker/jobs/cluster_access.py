"""Which cluster a step reaches if it uses acpq itself."""

import os

from acpq.bus.access import BrokerAddress
from acpq.cluster.address import WORKER_HOME, read_cluster_file
from acpq.config.home import Home, expanded
from acpq.errors import UsageError

# The settings that name a file with a way into the cluster.
CREDENTIAL_FILES = ("ACPQ_CLUSTER", "ACPQ_CREDS", "ACPQ_CLIENT_CLUSTER", "ACPQ_CLIENT_CREDS")
# The worker's settings for flow code, and the names under which flow code gets them.
_FOR_FLOWS = {
    "ACPQ_CLIENT_CLUSTER": "ACPQ_CLUSTER",
    "ACPQ_CLIENT_URL": "ACPQ_URL",
    "ACPQ_CLIENT_CREDS": "ACPQ_CREDS",
}


def worker_variables() -> dict[str, str]:
    """The worker's environment, without any way into its cluster."""
    withheld = {*_FOR_FLOWS, *_FOR_FLOWS.values()}
    variables = {name: value for name, value in os.environ.items() if name not in withheld}
    if _is_on_real_cluster():
        variables[WORKER_HOME] = os.environ.get("ACPQ_HOME", "")
    return variables


def flow_variables(home: Home, *, is_confined: bool = False) -> dict[str, str]:
    """What leads `acpq.Client()` in flow code to this cluster, with a client's rights."""
    if is_confined:
        # A client could start a run outside the sandbox.
        return {"ACPQ_HOME": str(home.path), WORKER_HOME: str(home.path)}
    if not _is_on_real_cluster():
        # The submitter may have chosen the local cluster by `home=`, and not by its environment.
        return {"ACPQ_HOME": str(home.path)}
    given = {to: value for name, to in _FOR_FLOWS.items() if (value := os.environ.get(name))}
    if (url := os.environ.get("ACPQ_URL")) and not given.keys() & {"ACPQ_URL", "ACPQ_CLUSTER"}:
        own = BrokerAddress.parse(url)
        is_open = not (own.token or own.login or os.environ.get("ACPQ_CREDS"))
        if is_open or "ACPQ_CREDS" in given:
            given["ACPQ_URL"] = ",".join(own.urls)
    if authority := os.environ.get("ACPQ_CA"):
        given["ACPQ_CA"] = authority
    # Flow code runs in another directory than the worker.
    return {
        name: value if name == "ACPQ_URL" else str(expanded(value).absolute())
        for name, value in given.items()
    }


def check_client_settings(worker: BrokerAddress) -> None:
    """Refuse at the worker's start what would give flow code other rights or another cluster."""
    path, url = os.environ.get("ACPQ_CLIENT_CLUSTER"), os.environ.get("ACPQ_CLIENT_URL")
    if path and url:
        raise UsageError("both ACPQ_CLIENT_URL and ACPQ_CLIENT_CLUSTER name a cluster; unset one")
    if url and not set(BrokerAddress.parse(url, "ACPQ_CLIENT_URL").urls) & set(worker.urls):
        raise UsageError(f"ACPQ_CLIENT_URL names none of the worker's brokers; give {worker}")
    if path:
        client = read_cluster_file(path, "ACPQ_CLIENT_CLUSTER")
        if client.role != "client" or client.authority != worker.authority:
            raise UsageError(
                "ACPQ_CLIENT_CLUSTER does not name this cluster's file for clients; "
                "point it at the client.json that came with worker.json"
            )


def _is_on_real_cluster() -> bool:
    return bool(os.environ.get("ACPQ_URL") or os.environ.get("ACPQ_CLUSTER"))
