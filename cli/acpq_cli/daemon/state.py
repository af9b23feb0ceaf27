"""The coordinator and the worker that this process runs, and how to stop them."""

import logging
from typing import TYPE_CHECKING

import anyio

if TYPE_CHECKING:
    from acpq_coordinator.service import Coordinator
    from acpq_worker.service import Worker

log = logging.getLogger("acpq")


class DaemonRoles:
    def __init__(self, *, drains: bool) -> None:
        self.coordinator: Coordinator | None = None
        self.worker: Worker | None = None
        self.ending = anyio.CancelScope()
        self._drains = drains

    def stop(self, grace: float) -> None:
        """The first call lets running steps finish. A second stops them and reports them lost."""
        if self.worker is None:
            self.ending.cancel()
        elif self._drains:
            log.info("finishing %d running steps; signal again to stop them", self.worker.attempts)
            self._drains = False
            self.worker.drain()
        else:
            self.worker.interrupt()
            # Without a broker the steps cannot be reported. Exit anyway: their leases expire.
            self.ending.deadline = min(self.ending.deadline, anyio.current_time() + grace)
