"""What the events in a loop's own log say."""

from typing import Any

import msgspec

from acpq.wire.events import EventBody
from acpq.wire.loops import FinishedTick


class LoopCreatedEvent(EventBody, frozen=True, tag="loop_created"):
    name: str = ""


class LoopUpdatedEvent(EventBody, frozen=True, tag="loop_updated"):
    name: str = ""
    restarted: bool | None = None


class LoopPausedEvent(EventBody, frozen=True, tag="loop_paused"):
    message: str = ""


class LoopResumedEvent(EventBody, frozen=True, tag="loop_resumed"):
    message: str = ""


class LoopRemovedEvent(EventBody, frozen=True, tag="loop_removed"):
    message: str = ""


class LoopEndedEvent(EventBody, frozen=True, tag="loop_ended"):
    reason: str = ""
    message: str = ""


class LoopBackingOffEvent(EventBody, frozen=True, tag="loop_backing_off"):
    seconds: float = 0.0
    fallback: str | None = None  # the agent that takes over


class TickStartedEvent(EventBody, frozen=True, tag="tick_started"):
    tick: int = 0
    due: float = 0.0
    cause: str = ""
    iteration: int = 0
    run_id: str = ""
    kind: str = ""
    fallback: str | None = None
    key: str | None = None  # the item that the run is for


class TickEndedEvent(FinishedTick, EventBody, frozen=True):
    """The data is the tick as its loop stores it, which leaves out every default."""

    def as_data(self) -> dict[str, Any]:
        return {name: value for name, value in msgspec.to_builtins(self).items() if name != "type"}


class TickFinishedEvent(TickEndedEvent, frozen=True, tag="tick_finished"):
    """A tick's run ended."""


class TickSkippedEvent(TickEndedEvent, frozen=True, tag="tick_skipped"):
    """One or more ticks started no run."""


class ItemsHeldEvent(EventBody, frozen=True, tag="items_held"):
    """A budget or a ceiling keeps the waiting items from starting."""

    count: int = 0
    message: str = ""


class ItemClosedEvent(EventBody, frozen=True, tag="item_closed"):
    key: str = ""
    state: str = ""  # `withdrawn` or `finished`


class CheckFailedEvent(EventBody, frozen=True, tag="check_failed"):
    tick: int = 0
    message: str = ""


class HookFailedEvent(EventBody, frozen=True, tag="hook_failed"):
    run_id: str | None = None
    message: str = ""
