"""Workers do not poll, so coordinators remind them of the jobs that stay in a queue.

That makes up for a notice that was lost or went to a worker that died, and it finds the jobs that
the broker wants to deliver again.
"""

import logging

import anyio

from acpq.bus.layout import JOBS
from acpq.bus.records import signals
from acpq.bus.store import Store
from acpq.errors import AcpqError
from acpq.wire.queues import AgentQueue, QueueName

_REMINDER_SECONDS = 1.0
# Listing a long backlog takes the broker a while, so a longer one is listed less often.
_LISTED_JOBS_PER_SECOND = 1000

log = logging.getLogger("acpq.coordinator")


async def remind_forever(store: Store) -> None:
    while True:
        jobs: list[str] = []
        try:
            jobs = await store.js.keys(JOBS)
            for queue in {key.partition(".")[0] for key in jobs}:
                # The watchdog looks after each job in a worker's own queue.
                if not QueueName.parse(queue).worker:
                    await signals.notify_queue(store, queue)
        except AcpqError as error:
            log.warning("could not remind the workers of their queues: %s", error)
        await anyio.sleep(max(_REMINDER_SECONDS, len(jobs) / _LISTED_JOBS_PER_SECOND))


class AgentQueueAnnouncer:
    """Asks workers to join an agent's queue. Every worker hears that, so it is done sparingly."""

    def __init__(self, store: Store, interval: float) -> None:
        self._store = store
        self._interval = interval
        self._announced: dict[AgentQueue, float] = {}

    async def announce(self, queue: AgentQueue, *, has_waited: bool) -> None:
        """A queue is announced again only if its workers leave a job waiting."""
        now, last = anyio.current_time(), self._announced.get(queue)
        if last is None or (has_waited and now - last >= self._interval):
            self._announced[queue] = now
            await signals.announce_agent_queue(self._store, queue)
