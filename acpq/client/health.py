"""Whether a cluster answers."""

import anyio

from acpq.bus.records import inbox
from acpq.client.connection import ClientConnection
from acpq.history.views import View
from acpq.util.ids import new_id
from acpq.wire.messages import CloseSession, lane_journal


class Health(View, frozen=True, kw_only=True):
    address: str  # without credentials
    broker_version: str
    is_local: bool
    has_coordinator: bool


async def check_health(link: ClientConnection, seconds: float) -> Health:
    with anyio.move_on_after(seconds) as waiting:
        # Closing a session that does not exist gets an answer, and stores nothing.
        await inbox.command(link.store, lane_journal(new_id()), CloseSession(), lambda: None)
    return Health(
        address=repr(link.store.connection.address),
        broker_version=link.store.connection.server_version,
        is_local=link.local_secret is not None,
        has_coordinator=not waiting.cancelled_caught,
    )
