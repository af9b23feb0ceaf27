"""A handle on one loop."""

import time
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing

import anyio
from msgspec.structs import replace

from acpq.bus.records import loops
from acpq.client.connection import ClientConnection, user_at_host
from acpq.client.loops.views import LoopView, TickView, view_of, view_of_finished_tick
from acpq.client.runs.handle import RunHandle
from acpq.errors import NotFoundError
from acpq.history.reports import summarize
from acpq.util.ids import new_id
from acpq.wire.events import Event
from acpq.wire.loop_events import LoopEndedEvent, TickEndedEvent
from acpq.wire.loops import Loop, LoopAction, LoopControl, loop_journal
from acpq.wire.messages import Receipt

_FIRST_WAIT_SECONDS = 0.005


class LoopHandle:
    def __init__(self, link: ClientConnection, loop_id: str, *, is_new: bool = False) -> None:
        self.loop_id = loop_id
        self.is_new = is_new  # False if a loop of this name existed already
        self._link = link

    def __repr__(self) -> str:
        return f"<loop {self.loop_id}>"

    async def events(self, after: int = 0, *, follow: bool = True) -> AsyncGenerator[Event]:
        """The loop's own events, from the cursor `after` to its end. Each run has its own."""
        is_over = False
        reading = loops.read_events(self._link.store, self.loop_id, after, follow=follow)
        async with aclosing(reading) as batches:
            async for batch in batches:
                for event in batch:
                    yield event
                if follow and (not batch or isinstance(batch[-1].body, LoopEndedEvent)):
                    # The state decides, since an ended loop may be restarted. The last event is
                    # written just after the state, so wait for one more batch.
                    ended = (await self._state()).ended
                    if ended and (batch[-1].time >= ended if batch else is_over):
                        return
                    is_over = bool(ended)

    async def cursor(self) -> int:
        """The cursor of the latest event."""
        return await loops.last_cursor(self._link.store, self.loop_id)

    async def result(self) -> LoopView:
        """Wait for the loop's end, good or bad: look at `exit_code`."""
        cursor = await self.cursor()
        if not (await self._state()).ended:
            async for _ in self.events(cursor):
                pass
        return await self.show()

    async def show(self) -> LoopView:
        return await describe(self._link, self.loop_id, await self._state())

    async def history(self, limit: int | None = None) -> list[TickView]:
        """The latest finished or skipped ticks, in the order in which they ended."""
        ticks: deque[TickView] = deque(maxlen=limit)
        async for event in self.events(follow=False):
            if isinstance(body := event.body, TickEndedEvent):
                ticks.append(view_of_finished_tick(body))
        return list(ticks)

    async def run(self, run_id: str) -> RunHandle:
        """A run that the loop has started, once it is accepted. That may take a moment."""
        wait = _FIRST_WAIT_SECONDS
        while await self._link.head(run_id) is None:
            if all(tick.run != run_id for tick in (await self._state()).ticks):
                break
            await anyio.sleep(wait)
            wait = min(wait * 2, 1)
        handle = RunHandle(self._link, run_id)
        await handle.summary()  # Raises if the run has been cleaned.
        return handle

    async def pause(self) -> bool:
        """Start no runs until resumed; runs under way continue. False if already paused."""
        return (await self._control("pause", f"paused by {user_at_host()}")).changed

    async def resume(self) -> bool:
        """False if it was not paused."""
        return (await self._control("resume", f"resumed by {user_at_host()}")).changed

    async def trigger(self) -> TickView:
        """Fire a tick now, even if the loop is paused, and give that tick."""
        (number,) = (await self._control("trigger", f"triggered by {user_at_host()}")).ticks
        loop = await self.show()
        known = (*loop.under_way, *loop.history)
        if all(tick.tick != number for tick in known):
            known = tuple(await self.history())
        return next(tick for tick in known if tick.tick == number)

    async def cancel(self, reason: str | None = None) -> bool:
        """End the loop, and cancel its runs. False if it had ended."""
        return (await self._control("cancel", reason or f"cancelled by {user_at_host()}")).changed

    async def remove(self) -> list[str]:
        """End the loop and free its name. Gives the runs under way, which go on."""
        return list((await self._control("remove", f"removed by {user_at_host()}")).runs)

    async def _control(self, action: LoopAction, reason: str) -> Receipt:
        return await self._link.command(
            loop_journal(self.loop_id), LoopControl(new_id(), action, reason)
        )

    async def _state(self) -> Loop:
        if (loop := await loops.read_loop(self._link.store, self.loop_id)) is None:
            raise no_such_loop(self.loop_id)
        return loop


async def describe(link: ClientConnection, loop_id: str, loop: Loop) -> LoopView:
    view = view_of(loop_id, loop, time.time())
    ticks = []
    for tick in view.under_way:
        # Only the run knows whether it waits for a worker, or for a person.
        if tick.outcome == "running" and tick.run_id and (head := await link.head(tick.run_id)):
            run = await summarize(link, tick.run_id, *head)
            if not run.is_final:
                tick = replace(tick, outcome=run.status, message="; ".join(run.waiting) or None)
        ticks.append(tick)
    return replace(view, under_way=ticks)


def no_such_loop(name: str) -> NotFoundError:
    return NotFoundError(f"there is no loop {name!r}; see `acpq loops list`")
