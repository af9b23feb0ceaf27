"""The log that runs, sessions and loops show to their readers.

An event is stored, and shown to users, as a `type` and a dict of `data`. Inside acpq it is written
and read as an `EventBody`; `run_events`, `loop_events` and `preset_events` have the types.
"""

from typing import Any, Self

import msgspec

from acpq.wire import Wire
from acpq.wire.jobs import StepRef


class EventBody(Wire, frozen=True, rename="camel"):
    """What an event says. The tag is its `type`, and the fields that are not None are its `data`.

    Give every field a default, so that an event that was stored without the field still reads.
    """

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        return msgspec.convert(data, cls)

    def as_data(self) -> dict[str, Any]:
        fields = zip(self.__struct_encode_fields__, msgspec.structs.astuple(self), strict=True)
        return {name: value for name, value in fields if value is not None}

    def at(self, time: float, step: StepRef | None = None) -> "StoredEvent":
        return StoredEvent(str(self.__struct_config__.tag), time, self.as_data(), step)


def event_types(base: type[EventBody] = EventBody) -> dict[str, type[EventBody]]:
    """The imported types, by tag. A reader has imported all the types that it looks for."""
    found = {str(tag): base} if (tag := base.__struct_config__.tag) else {}
    for subclass in base.__subclasses__():
        found |= event_types(subclass)
    return found


_known_types: dict[str, type[EventBody]] = {}


def _find_type(tag: str) -> type[EventBody]:
    """An event of an unknown type has a bare `EventBody`, which readers pass over."""
    _known_types.update(event_types())
    return _known_types.get(tag, EventBody)


class StoredEvent(Wire, frozen=True):
    """An event as it is stored."""

    type: str
    time: float
    data: dict[str, Any] = {}
    step: StepRef | None = None

    @property
    def body(self) -> EventBody:
        return (_known_types.get(self.type) or _find_type(self.type)).from_data(self.data)


class EventBatch(Wire, frozen=True):
    """Readers drop a batch that repeats a number, or whose writer an earlier batch closed."""

    writer: str  # a job, a journal or a live session
    number: int
    events: list[StoredEvent] = msgspec.field(name="notes")
    step: StepRef | None = None  # for the events that name none
    closes: tuple[str, ...] = ()


class Event(Wire, frozen=True, rename="camel"):
    """An event as it is read. Reading after its `cursor` gives the ones that follow."""

    cursor: int
    type: str
    time: float
    run_id: str
    data: dict[str, Any]
    node: str | None = None
    branch: str | None = None
    step: int | None = None
    attempt: int | None = None
    label: str | None = None  # the branch by its keys

    @property
    def body(self) -> EventBody:
        return (_known_types.get(self.type) or _find_type(self.type)).from_data(self.data)

    @property
    def is_update(self) -> bool:
        """Nearly every event is one. A reader that has no use for updates skips them unread."""
        return self.type == "update"
