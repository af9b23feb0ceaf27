"""What a stored notification says by the time that it is sent, if it is still worth sending."""

import msgspec

from acpq.bus.jetstream import StoredMessage
from acpq.bus.records import logins, loops, notifications
from acpq.bus.records.heads import read_head
from acpq.bus.store import Store
from acpq.history.approvals import pending_approvals
from acpq.history.views import Approval, moment
from acpq.notify.sending import OutgoingMessage
from acpq.util.ids import derived_id
from acpq.util.text import one_line
from acpq.wire.notifications import Notification

_QUESTION_CHARACTERS = 400
_NAME_CHARACTERS = 80


async def follower_state(
    store: Store, notification: Notification, posted: float, now: float
) -> str:
    """A `FollowerMark`'s state. A follower that has gone silent has left."""
    followed = notification.run or notification.loop
    mark = await notifications.read_follower(store, followed) if followed else None
    if mark is None:
        return "left"
    if mark.value.state == "following":
        return "following" if now < mark.time + notifications.FOLLOWER_SECONDS else "left"
    # A loop that has ended can be started afresh, and the mark is then about its earlier life.
    is_current = notification.run or mark.time > posted - notifications.FOLLOWER_SECONDS
    return mark.value.state if is_current else "left"


async def outgoing_message(
    store: Store, stored: StoredMessage, notification: Notification
) -> OutgoingMessage | None:
    """None if somebody has dealt with the matter meanwhile."""
    run, summary, command = notification.run, notification.summary, notification.command
    if notification.event == "paused" and notification.loop:
        loop = await loops.read_loop(store, notification.loop)
        if loop is None or loop.status != "paused":
            return None
    if notification.login:
        limits = await logins.read_needing_people(store)
        if all(limit.value.approval != notification.login for limit in limits.values()):
            return None
    if notification.lists_approvals and run:
        # A login has a notification of its own, for all the runs that wait for it.
        approvals = [each for each in await pending_approvals(store, run) if each.kind != "login"]
        found = await read_head(store, run)
        if not approvals or not found:
            return None
        summary, command = _describe(run, one_line(found[0].name, _NAME_CHARACTERS), approvals)
    message_id = derived_id(stored.key, notification.key)
    time = moment(stored.time).isoformat()
    return OutgoingMessage(
        message_id, notification.event, summary, command, time, run, notification.loop
    )


def _describe(run: str, name: str, approvals: list[Approval]) -> tuple[str, str]:
    first = approvals[0]
    text = first.summary
    question = one_line(
        text if isinstance(text, str) else msgspec.json.encode(text).decode(), _QUESTION_CHARACTERS
    )
    start = f'The run {run} ("{name}") waits for'
    if len(approvals) > 1:
        return f"{start} {len(approvals):,} answers. The first: {question}", "acpq approvals list"
    if first.kind == "permission":
        return f"{start} permission: {question}", f"acpq approvals allow {first.id}"
    choices = f" ({one_line(' / '.join(first.choices))})" if first.choices else ""
    return f"{start} an answer: {question}{choices}", f"acpq approvals answer {first.id} VALUE"
