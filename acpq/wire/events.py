"""The log that runs and sessions show to their readers."""

from typing import Any

from acpq.wire import Wire
from acpq.wire.jobs import StepRef


class StoredEvent(Wire, frozen=True):
    """An event as it is stored."""

    type: str
    time: float
    data: dict[str, Any] = {}
    step: StepRef | None = None


def note(kind: str, time: float, step: StepRef | None = None, /, **data: Any) -> StoredEvent:
    known = {name: value for name, value in data.items() if value is not None}
    return StoredEvent(kind, time, known, step)


class EventBatch(Wire, frozen=True):
    """Readers drop a batch that repeats a number, or whose writer an earlier batch closed."""

    writer: str  # a job, a journal or a live session
    number: int
    notes: list[StoredEvent]
    step: StepRef | None = None  # for the notes that name none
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
