"""The names of the queues in which jobs wait for a worker."""

import re
from typing import NamedTuple, Self, cast

from acpq.util.ids import derived_id
from acpq.wire import Wire
from acpq.wire.options import Place, Priority

_NAME = r"([^-]*)-?(.*?)(?:-(main|bulk|high|low)(?:-([a-z2-7]{12}))?)?"


class QueueName(NamedTuple):
    """`str()` gives the name that the broker and the stored records use, and `parse` reads it."""

    kind: str  # "worker" for a worker's own queue, or else the kind of its place
    name: str  # the worker's address, or the place's name
    bulk: bool = False  # Branches queue apart, so that a large fork does not delay a single prompt.
    agent_digest: str = ""  # set in an agent's own queue
    priority: Priority = "normal"  # High and low each have one queue, for branches too.

    @classmethod
    def of_place(cls, place: Place, *, bulk: bool = False, priority: Priority = "normal") -> Self:
        return cls(place.kind, place.name, bulk and priority == "normal", "", priority)

    @classmethod
    def of_worker(cls, worker: str, *, bulk: bool = False, priority: Priority = "normal") -> Self:
        return cls("worker", worker_address(worker), bulk and priority == "normal", "", priority)

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(_NAME, text)
        assert found is not None
        priority = cast(Priority, found[3] if found[3] in ("high", "low") else "normal")
        return cls(found[1], found[2], found[3] == "bulk", found[4] or "", priority)

    def variants(self) -> list[Self]:
        """Given the main queue of a place or a worker, all four of its queues."""
        high, low = self._replace(priority="high"), self._replace(priority="low")
        return [self, self._replace(bulk=True), high, low]

    def __str__(self) -> str:
        size = "bulk" if self.bulk else "" if self.worker else "main"
        ending = size if self.priority == "normal" else self.priority
        return "-".join(filter(None, (self.owner, ending, self.agent_digest)))

    @property
    def owner(self) -> str:
        """What all queues of one place or worker have in common, such as `pool-gpu`."""
        return f"{self.kind}-{self.name}"

    @property
    def worker(self) -> str | None:
        """The worker's address, if this is a worker's own queue."""
        return self.name if self.kind == "worker" else None


class AgentQueue(Wire, frozen=True):
    """A queue for the workers of a place that have a certain agent. They open it when asked to."""

    place: Place
    agent: str
    bulk: bool
    priority: Priority = "normal"

    @property
    def queue(self) -> str:
        name = QueueName.of_place(self.place, bulk=self.bulk, priority=self.priority)
        return str(name._replace(agent_digest=derived_id(self.agent)))


def worker_address(worker: str) -> str:
    """`HOST-NUMBER`, of the id `HOST-NUMBER-RANDOM`.

    A restarted worker has a new id but the same address, so jobs that need its files find it.
    """
    return "-".join(worker.split("-")[:2])
