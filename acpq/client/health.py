"""Whether a cluster answers, and whether it is well."""

import anyio

from acpq.client.connection import ClientConnection
from acpq.history.cost_history import CostHistory
from acpq.history.survey import cluster_condition, has_coordinator, worker_views
from acpq.history.views import Condition, View

_START_SECONDS = 5.0
_POLL_SECONDS = 0.1


class Health(View, frozen=True, kw_only=True):
    address: str  # without credentials
    broker_version: str
    is_local: bool
    has_coordinator: bool


async def check_health(link: ClientConnection, seconds: float) -> Health:
    return Health(
        address=repr(link.store.connection.address),
        broker_version=link.store.connection.server_version,
        is_local=link.local_secret is not None,
        has_coordinator=await has_coordinator(link.store, seconds),
    )


async def check_condition(link: ClientConnection) -> Condition:
    workers = await worker_views(link.store)
    # This client may have started the local cluster just now.
    deadline = anyio.current_time() + (_START_SECONDS if link.local_secret else 0)
    while anyio.current_time() < deadline and all(each.state != "serving" for each in workers):
        await anyio.sleep(_POLL_SECONDS)
        workers = await worker_views(link.store)
    return await cluster_condition(link, CostHistory(), workers=workers)
