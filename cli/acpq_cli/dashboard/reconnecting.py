"""The dashboard's client, kept open through outages."""

import logging
from contextlib import suppress

import anyio
from anyio.abc import TaskStatus

from acpq.client.client import Client
from acpq.cluster import local
from acpq.cluster.address import configured_address
from acpq.config.home import Home
from acpq.errors import AcpqError, BrokerError

AWAY = "the broker cannot be reached; accepted work goes on when it is back"

_LOOK_SECONDS = 3.0

log = logging.getLogger("acpq.dashboard")


class ReconnectingClient:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._client: Client | None = None

    @property
    def is_connected(self) -> bool:
        return self._client is not None and self._client.is_connected

    @property
    def client(self) -> Client:
        """Raises during an outage, so that no click takes effect long after it was made."""
        if self._client is None or not self._client.is_connected:
            raise BrokerError(AWAY)
        return self._client

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        """Only the first connection may fail, or start the local cluster."""
        async with Client(home=self._home.path, on_notice=log.info) as self._client:
            task_status.started()
            await self._until_moved()
        while True:
            with suppress(AcpqError):
                async with Client(home=self._home.path, on_notice=log.info) as self._client:
                    await self._until_moved()
                continue
            await self._until_moved()

    async def _until_moved(self) -> None:
        """Return when the local cluster runs but is out of reach: its port has changed."""
        is_local, misses = configured_address() is None, 0
        while misses < 2:
            await anyio.sleep(_LOOK_SECONDS)
            is_missed = is_local and not self.is_connected and local.status(self._home).running
            misses = misses + 1 if is_missed else 0
