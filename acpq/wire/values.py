"""Users' data, which the engine carries without reading it."""

from acpq.wire import Wire


class Blob(Wire, frozen=True):
    """Bytes in the object store. They are cleaned with their owner: a run, session or loop."""

    owner: str
    digest: str
    size: int


# JSON text, or the place where long JSON text is kept.
Value = str | Blob


class ForkItem(Wire, frozen=True):
    """One element of the list that a fan-out goes over."""

    items: Value
    index: int
