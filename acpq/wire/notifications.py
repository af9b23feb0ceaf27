"""Messages for a person, and the state of their delivery. No target's address is stored."""

from typing import Literal

from acpq.wire import Wire

NotificationEvent = Literal["failed", "waiting", "completed", "paused", "budget"]


class Notification(Wire, frozen=True):
    event: NotificationEvent
    key: str  # notifications with the same key are one notification
    summary: str  # may quote an agent: the sender escapes it
    command: str | None = None  # the command that deals with it
    run: str | None = None
    loop: str | None = None
    # The sender describes the run's approvals that are open by then, and sends nothing if none is.
    lists_approvals: bool = False
    login: str | None = None  # a login's approval; nothing is sent once that is answered


class FollowerMark(Wire, frozen=True):
    """A terminal follows a run or a loop. The follower writes the mark again while it stays."""

    state: Literal["following", "saw_end", "left"]


class TargetStatus(Wire, frozen=True, rename="camel", omit_defaults=False):
    """How the last delivery to a target went."""

    id: str
    name: str
    worker: str
    tried: float | None = None
    error: str | None = None
