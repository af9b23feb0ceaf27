"""A handle on a backlog: its loop, and how its tickets stand."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from acpq.backlog.poll import survey
from acpq.backlog.status import ENDED_BADLY, KnownItem, TicketStatus, revision_for
from acpq.client.loops.handle import LoopHandle
from acpq.client.loops.items import ItemView
from acpq.history.views import View
from acpq.wire.backlog import BacklogSpec

TicketState = Literal[
    "would_start",
    "waiting",
    "working",
    "needs_you",
    "ready",
    "failed",
    "cancelled",
    "elsewhere",
    "edited",
    "merged",
    "closed",
    "withdrawn",
    "completed",
]

_STATES_UNDER_WAY: dict[str, TicketState] = {
    "waiting": "waiting",
    "queued": "working",
    "running": "working",
    "needs_you": "needs_you",
}


class TicketView(View, frozen=True, kw_only=True):
    key: str
    title: str
    state: TicketState
    branch: str
    url: str | None
    pull_request: str | None
    run_id: str | None  # the latest on this cluster
    cost: float  # of its runs on this cluster
    message: str | None


class BacklogHandle:
    def __init__(
        self,
        loop: LoopHandle | None,
        spec: BacklogSpec,
        cwd: Path,
        variables: Mapping[str, str],
        *,
        is_dry_run: bool,
    ) -> None:
        self.loop = loop  # None only in a dry run of a backlog that is new
        self._spec, self._cwd, self._variables = spec, cwd, variables
        self._is_dry_run = is_dry_run

    async def result(self) -> list[TicketView]:
        """Wait as `LoopHandle.settled` does, and give the tickets."""
        if self.loop and not self._is_dry_run:
            await self.loop.settled()
        return await self.tickets()

    async def tickets(self) -> list[TicketView]:
        """The tickets as they stand now. Runs that have ended give up their claims."""
        found = await self.loop.items() if self.loop else []
        items = {item.key: item for item in found}
        if self.loop and (await self.loop.show()).ended_at:
            # An ended loop keeps the items that it cut short in its queue.
            items |= {
                i.key: replace(i, state="cancelled")
                for i in found
                if i.state == "waiting" and i.runs
            }
        known = {
            item.key: _known(item)
            for item in items.values()
            if item.state not in ("withdrawn", "finished")
        }
        statuses = await survey(
            self._spec, known, self._cwd, self._variables, may_write=not self._is_dry_run
        )
        return [self._view(each, items.get(each.key), known.get(each.key)) for each in statuses]

    def _view(
        self, status: TicketStatus, item: ItemView | None, known: KnownItem | None
    ) -> TicketView:
        would_start = revision_for(status, known, self._spec.submission) is not None
        state = _state_of(status, item, would_start=would_start and self._is_dry_run)
        is_from_run = state in ("waiting", "working", "needs_you", "failed", "cancelled")
        return TicketView(
            key=status.key,
            title=status.title or (item and item.title) or "",
            state=state,
            branch=status.branch,
            url=status.url,
            pull_request=status.pull_request,
            run_id=item.run_id if item else None,
            cost=item.cost if item else 0,
            message=(item.message if item and is_from_run else None) or status.message,
        )


def _known(item: ItemView) -> KnownItem:
    state = "running" if item.state in ("queued", "needs_you") else item.state
    return KnownItem(item.key, state, item.revision, item.run_id, item.message, item.code)


def _state_of(status: TicketStatus, item: ItemView | None, *, would_start: bool) -> TicketState:
    if would_start:
        return "would_start"
    if item and item.state in _STATES_UNDER_WAY:
        return _STATES_UNDER_WAY[item.state]
    match status.standing:
        case "unwanted":
            return "withdrawn"
        case "new" | "feedback" | "under_way":
            if item and item.state in ENDED_BADLY:
                return "cancelled" if item.state == "cancelled" else "failed"
            # A flow may end without publishing.
            is_done = item and item.state == "completed" and status.standing == "new"
            return "completed" if is_done else "waiting"
        case standing:
            return standing
