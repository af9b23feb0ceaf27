"""What a journal entry has to tell a person. Coordinators post notifications; workers send them."""

import shlex
from collections.abc import Iterator
from typing import Any

from acpq.util.text import counted, one_line
from acpq.wire.effects import JournalEntry
from acpq.wire.kinds import run_traits
from acpq.wire.loop_events import LoopEndedEvent
from acpq.wire.loops import Loop
from acpq.wire.notifications import Notification, NotificationEvent
from acpq.wire.runs import RunHead
from acpq_coordinator.monitoring.run_observer import is_ending

_NAME_CHARACTERS = 80
_CAUSE_CHARACTERS = 400
# A person caused the other endings, and knows of them.
_LOOP_ENDINGS: dict[str, NotificationEvent] = {
    "until": "completed",
    "max": "completed",
    "timeout": "completed",
    "once": "completed",
    "budget": "budget",
    "failures": "failed",
}


def endings_in(name: str, entry: JournalEntry[Any, Any]) -> Iterator[Notification]:
    if is_ending(entry) and (notification := _run_ended(name, entry.head)):
        yield notification
    if not isinstance(entry.head, Loop):
        return
    for event in entry.events:
        if isinstance(body := event.body, LoopEndedEvent) and body.reason in _LOOP_ENDINGS:
            loop = entry.head.plan.name
            poll = entry.head.command_failures.get("--each") if body.reason == "once" else None
            cause = one_line(poll.message if poll else body.message, _CAUSE_CHARACTERS)
            yield Notification(
                "failed" if poll else _LOOP_ENDINGS[body.reason],
                key=f"{name}.ended.{entry.time}",
                summary=f"The loop {loop} has ended: {cause}",
                command=f"acpq loops show {shlex.quote(loop)}",
                loop=name,
            )


def loop_paused(loop_id: str, name: str, cause: str, now: float) -> Notification:
    return Notification(
        "paused",
        key=f"{loop_id}.paused.{now}",
        summary=f"The loop {name} has paused: {one_line(cause, _CAUSE_CHARACTERS)}",
        command=f"acpq loops resume {shlex.quote(name)}",
        loop=loop_id,
    )


def run_title(run: str, head: RunHead) -> str:
    return f'The run {run} ("{one_line(head.name, _NAME_CHARACTERS)}")'


def _run_ended(run: str, head: RunHead) -> Notification | None:
    if head.status == "cancelled" or not run_traits(head.kind).is_listed:
        return None
    event: NotificationEvent = "failed"
    command = f"acpq runs retry {run}"
    if head.status != "completed":
        what = "timed out" if head.status == "timed_out" else "failed"
        if failure := head.failure:
            if failure.node and run_traits(head.kind).has_graph:
                what += f" at {failure.node}"
            what += f": {one_line(failure.message, _CAUSE_CHARACTERS)}"
    elif count := head.failed_branches:
        what = f"ended with {count:,} failed {'branch' if count == 1 else 'branches'}."
    else:
        event, command = "completed", f"acpq runs show {run}"
        what = f"completed after {counted(head.steps, 'step')}."
    return Notification(event, "ended", f"{run_title(run, head)} {what}", command, run, head.loop)
