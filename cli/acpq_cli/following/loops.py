"""Following a loop at the terminal: its own lines, and each run's output between them."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import anyio

from acpq.client.client import Client
from acpq.client.loops.handle import LoopHandle
from acpq.config.settings import Format
from acpq.errors import NotFoundError
from acpq.wire.events import Event
from acpq.wire.loop_events import (
    LoopEndedEvent,
    TickEndedEvent,
    TickFinishedEvent,
    TickStartedEvent,
)
from acpq_cli.following.presence import watched_by_person
from acpq_cli.following.runs import RunFollower
from acpq_cli.render.choice import view_for
from acpq_cli.render.loops import event_line, firings_text, stamped
from acpq_cli.render.streams import out

_LOOK_SECONDS = 0.25


class LoopFollower:
    def __init__(
        self,
        client: Client,
        handle: LoopHandle,
        chosen: Format,
        suppress_reads: bool,
        can_ask: bool,
    ) -> None:
        self._client = client
        self._handle = handle
        self._chosen = chosen
        self._suppress_reads = suppress_reads
        self._can_ask = can_ask
        self._shown: dict[str, anyio.Event] = {}
        self._output_lock = anyio.Lock()  # Runs that overlap are shown one after the other.
        self._showing: str | None = None  # the run that has the lock
        self._has_shown_stopping = False
        self.trouble: str | None = None  # the last run or poll that did not go well

    async def follow(self, after: int = 0, *, until_settled: bool = False) -> None:
        loop = await self._handle.show()
        if self._chosen != "quiet" and loop.next_firings:
            at = time.time() if after else loop.created_at.timestamp()
            stamped(at, f"loop {loop.name}, {loop.schedule}. {firings_text(loop)}")
        async with (
            watched_by_person(self._client, loop.loop_id) as saw_end,
            anyio.create_task_group() as tasks,
            aclosing(self._events(after, until_settled and "each" in loop.settings)) as events,
        ):

            def show_run(run: str, kind: str) -> None:
                if run not in self._shown:
                    self._shown[run] = anyio.Event()
                    tasks.start_soon(self._show_run, run, kind, self._shown[run])

            for tick in loop.under_way if after else ():
                if tick.run_id and tick.outcome != "checking":
                    show_run(tick.run_id, loop.kind)
            async for event in events:
                body = event.body
                if isinstance(body, TickFinishedEvent) and body.run_id in self._shown:
                    # Another item's run may wait for a person all night.
                    if body.key is None or self._showing in (None, body.run_id):
                        await self._shown[body.run_id].wait()
                    del self._shown[body.run_id]
                self._show(event)
                if isinstance(body, LoopEndedEvent):
                    saw_end()
                if isinstance(body, TickStartedEvent):
                    show_run(body.run_id, body.kind)

    async def _events(self, after: int, until_settled: bool) -> AsyncGenerator[Event]:
        """A loop over items may be left going, and says nothing after an empty poll."""
        is_last = False
        while not is_last:
            is_last = not until_settled or await self._handle.is_settled()
            async with aclosing(self._handle.events(after, follow=not until_settled)) as events:
                async for event in events:
                    after = event.cursor
                    yield event
            if not is_last:
                await anyio.sleep(_LOOK_SECONDS)

    def show_stopping(self, why: str, at: float | None = None) -> None:
        if not self._has_shown_stopping and self._chosen != "quiet":
            stamped(at or time.time(), f"stopping: {why}")
        self._has_shown_stopping = True

    def _show(self, event: Event) -> None:
        if self._chosen == "events":
            out.json(event)
            out.flush()
        if isinstance(body := event.body, TickEndedEvent) and (
            body.outcome in ("failed", "timed_out") or body.reason == "unreachable"
        ):
            self.trouble = f"item {body.key}: {body.message}" if body.key else body.message
        if isinstance(body, LoopEndedEvent):
            self.show_stopping(body.message, event.time)
        elif line := event_line(event):
            text, is_warning = line
            if is_warning or self._chosen != "quiet":
                stamped(event.time, text, "yellow" if is_warning else "dim")

    async def _show_run(self, run_id: str, kind: str, shown: anyio.Event) -> None:
        async with self._output_lock:
            self._showing = run_id
            with suppress(NotFoundError):  # It has been cleaned already.
                handle = await self._handle.run(run_id)
                view = view_for(kind, self._chosen, self._suppress_reads)
                run = await RunFollower(self._client, view, True, self._can_ask).follow(handle)
                await view.conclude(handle, run)
                out.flush()
            self._showing = None
        shown.set()
