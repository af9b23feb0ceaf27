"""Following a backlog at the terminal: a line for each long step, and the questions of all runs."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import anyio

from acpq.errors import NotFoundError
from acpq.wire.events import Event
from acpq.wire.loop_events import TickStartedEvent
from acpq.wire.run_events import StepFinishedEvent, StepQueuedEvent
from acpq_cli.following.loops import LoopFollower
from acpq_cli.following.runs import RunFollower
from acpq_cli.render.choice import EventLines
from acpq_cli.render.loops import stamped
from acpq_cli.render.view import RunRenderer


class TicketSteps(RunRenderer):
    def __init__(self, label: str) -> None:
        self._label = label

    def show(self, event: Event) -> None:
        super().show(event)
        if event.is_update:
            return
        if isinstance(body := event.body, StepQueuedEvent) and body.kind in ("acp", "preset"):
            stamped(event.time, f"{self._label}: {event.node}")
        elif isinstance(body, StepFinishedEvent) and body.outcome == "failed":
            stamped(event.time, f"{self._label}: {event.node} failed: {body.error}")


@dataclass
class TurnTakingFollower(RunFollower):
    """Runs are followed side by side, and ask their questions one at a time."""

    terminal: anyio.Lock = field(default_factory=anyio.Lock)

    async def show_question(self, event: Event, asker: str | None = None) -> None:
        async with self.terminal:
            await super().show_question(event, asker)


class BacklogFollower(LoopFollower):
    @cached_property
    def _keys(self) -> dict[str, str | None]:
        """The ticket of each run that has started, until that run is followed."""
        return {}

    def _show(self, event: Event) -> None:
        if isinstance(body := event.body, TickStartedEvent):
            self._keys[body.run_id] = body.key
        super()._show(event)

    async def _show_run(self, run_id: str, kind: str, shown: anyio.Event) -> None:
        key = self._keys.pop(run_id, None)
        view = RunRenderer()
        if self._chosen == "events":
            view = EventLines(self._suppress_reads)
        elif self._chosen == "text":
            view = TicketSteps(f"item {key}" if key else f"run {run_id}")
        with suppress(NotFoundError):  # It has been cleaned already.
            follower = TurnTakingFollower(
                self._client, view, True, self._can_ask, self._output_lock
            )
            await follower.follow(await self._handle.run(run_id))
        shown.set()
