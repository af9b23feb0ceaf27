"""The items of a loop with `--each`. Each has a record of its own, apart from the loop's state."""

from typing import Literal

from acpq.util.ids import derived_id
from acpq.wire import Wire
from acpq.wire.outcomes import RunStatus
from acpq.wire.values import Value

ItemClosure = Literal["withdrawn", "finished"]

# The most items that one poll may print, and that may wait in one loop.
MOST_ITEMS = 10_000
# The failure code of a poll whose command says that its source cannot be reached for now.
UNREACHABLE = "unreachable"


class ItemReport(Wire, frozen=True):
    """What a poll, or `loops trigger`, says of an item."""

    key: str
    input: Value | None = None  # the whole item; left out if no run can come of the report
    revision: str | None = None
    title: str | None = None
    links: dict[str, str] = {}
    closure: ItemClosure | None = None
    is_tracked: bool = False  # later polls are told of the item while it is open


class LoopItem(Wire, frozen=True):
    key: str
    input: Value
    number: int  # its place in the order in which the loop first saw its items
    seen: float
    updated: float = 0.0
    version: int = 0  # rises with each change, so that a late write changes nothing
    revision: str | None = None
    title: str | None = None
    links: dict[str, str] = {}
    is_tracked: bool = False
    closure: ItemClosure | None = None
    # The run that the item is owed. A follow-up goes on in the latest run's worktree.
    owed: Literal["fresh", "follow_up"] | None = None
    run_count: int = 0
    runs: tuple[str, ...] = ()  # the latest, oldest first
    outcome: RunStatus | None = None  # of the latest run, and `running` until that has ended
    message: str | None = None
    cost: float = 0.0  # of its runs that have ended
    code: str | None = None  # of the failure that `message` tells

    @property
    def id(self) -> str:
        return item_id(self.key)

    @property
    def is_running(self) -> bool:
        return self.outcome == "running"

    @property
    def is_waiting(self) -> bool:
        """Whether the item is in its loop's queue."""
        return bool(self.owed) and not self.closure and not self.is_running

    @property
    def has_failed(self) -> bool:
        return self.state in ("failed", "timed_out")

    @property
    def state(self) -> RunStatus | ItemClosure:
        return self.closure or ("waiting" if self.is_waiting else self.outcome or "waiting")


class AddItem(Wire, frozen=True, tag="AddItem"):
    id: str
    report: ItemReport


class RedoItem(Wire, frozen=True, tag="RedoItem"):
    id: str
    key: str


def item_id(key: str) -> str:
    """A key may be any text, and this is safe in a subject."""
    return derived_id("item", key)
