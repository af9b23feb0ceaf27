"""What a client shows of a loop's items."""

from datetime import datetime
from typing import Literal

from acpq.client.connection import ClientConnection
from acpq.errors import NotFoundError
from acpq.history.journal import read_history
from acpq.history.reports import summarize
from acpq.history.views import View, moment
from acpq.wire.items import ItemClosure, LoopItem
from acpq.wire.loops import Loop
from acpq.wire.outcomes import RunStatus

ItemState = RunStatus | ItemClosure | Literal["needs_you"]


class ItemView(View, frozen=True, kw_only=True):
    key: str
    state: ItemState  # `waiting` for its turn; `queued` once its run waits for a worker
    title: str | None
    links: dict[str, str]
    revision: str | None
    run_id: str | None  # the latest
    run_ids: list[str]  # the latest 20, oldest first
    runs: int
    message: str | None  # why it waits, or why its run failed
    code: str | None  # of that failure
    cost: float
    seen_at: datetime
    updated_at: datetime


async def describe_item(link: ClientConnection, loop: Loop, item: LoopItem) -> ItemView:
    state: ItemState = item.state
    message, cost = item.message, item.cost
    if item.is_waiting:
        message = why_held_back(loop)
    elif state == "running":
        tick = next((tick for tick in loop.ticks if tick.run == item.runs[-1]), None)
        cost = round(cost + (tick.cost if tick else 0), 9)
        # Only the run knows whether it waits for a worker, or for a person.
        head = await link.head(item.runs[-1])
        run = await summarize(link, item.runs[-1], *head) if head else None
        message = "; ".join(run.waiting) or None if run else None
        if run is None or run.status == "queued":
            state = "queued"
        elif run.status == "waiting" and head and all(h.hold.approval for h in head[0].holds):
            state = "needs_you"
    return ItemView(
        key=item.key,
        state=state,
        title=item.title,
        links=await _links(link, loop, item),
        revision=item.revision,
        run_id=item.runs[-1] if item.runs else None,
        run_ids=list(item.runs),
        runs=item.run_count,
        message=message,
        code=item.code if state == item.outcome and item.message else None,
        cost=cost,
        seen_at=moment(item.seen),
        updated_at=moment(item.updated),
    )


async def _links(link: ClientConnection, loop: Loop, item: LoopItem) -> dict[str, str]:
    """A backlog learns of a pull request at its next poll, if any. Until then the run tells."""
    backlog = loop.plan.spec.options.backlog
    is_published = backlog and backlog.forge and item.state == "completed" and item.runs
    if not is_published or "pull_request" in item.links:
        return item.links
    try:
        output = (await read_history(link.store, item.runs[-1])).outputs().get("publish")
        address = None if output is None else await link.store.objects.get_value(output)
    except NotFoundError:  # The run has been cleaned.
        return item.links
    if isinstance(address, str) and address.startswith(("http://", "https://")):
        return item.links | {"pull_request": address}
    return item.links


def why_held_back(loop: Loop) -> str | None:
    if loop.ending:
        return "the loop has ended; give it again to go on"
    if loop.paused:
        return "the loop is paused"
    return loop.held_back or (loop.hold.describe() if loop.hold else None)
