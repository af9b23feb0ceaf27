"""A lane orders the turns of a saved session, or the steps that share a `Limit`."""

from acpq.util.ids import derived_id
from acpq.wire import Wire
from acpq.wire.sessions import SavedSession

_LIMIT = "limit-"


class LaneTicket(Wire, frozen=True):
    id: str
    run: str
    branch: str
    capacity: int = 1
    grant: int | None = None


class Lane(Wire, frozen=True):
    tickets: tuple[LaneTicket, ...] = ()  # in the order accepted
    grants: int = 0
    session: SavedSession | None = None


def limit_lane(key: str) -> str:
    return _LIMIT + derived_id(key)


def is_limit_lane(name: str) -> bool:
    return name.startswith(_LIMIT)
