"""A handle on one loop."""

import time
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing

import anyio
import msgspec
from msgspec.structs import replace

from acpq.bus.records import items, loops
from acpq.client.connection import ClientConnection, user_at_host
from acpq.client.loops.items import ItemView, describe_item
from acpq.client.loops.views import LoopView, TickView, view_of, view_of_finished_tick
from acpq.client.runs.handle import RunHandle
from acpq.errors import NotFoundError, UsageError
from acpq.flows.items import as_key, key_in, report_of
from acpq.history.conditions import condition_of
from acpq.history.survey import loop_facts
from acpq.history.views import moment
from acpq.rules.items import needs_input
from acpq.util.ids import derived_id, new_id
from acpq.util.jsontext import to_json
from acpq.util.limits import OUTPUT_BYTES
from acpq.wire.events import Event
from acpq.wire.items import AddItem, LoopItem, RedoItem, item_id
from acpq.wire.loop_events import LoopEndedEvent, TickEndedEvent
from acpq.wire.loops import Loop, LoopAction, LoopControl, loop_journal
from acpq.wire.messages import Receipt

_FIRST_WAIT_SECONDS = 0.005
_LOOK_SECONDS = 0.25


class LoopHandle:
    def __init__(
        self, link: ClientConnection, loop_id: str, *, is_new: bool = False, definition: str = ""
    ) -> None:
        self.loop_id = loop_id
        self.is_new = is_new  # False if a loop of this name existed already
        self.has_joined = False  # that loop was going, and has kept its own options
        self.first_cursor = 0  # the events after this cursor followed the submission
        self._link = link
        self._definition = definition
        self._polled: int | None = None  # the tick that the submission made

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

    async def settled(self) -> LoopView:
        """Like `result`, but a standing loop that another call defined is not awaited to its end.

        The wait for such a loop is over once it has polled, and runs no item.
        """
        while not await self.is_settled():  # noqa: ASYNC110 (an empty poll has no event)
            await anyio.sleep(_LOOK_SECONDS)
        return await self.show()

    async def is_settled(self) -> bool:
        """Whether `settled` would return at once. If so, the events up to now can be read."""
        loop, cursor = await loops.read_loop_and_cursor(self._link.store, self.loop_id)
        if loop is None:
            raise no_such_loop(self.loop_id)
        if self._polled is None:
            self._polled = loop.commands.get(self._definition, loop.counts.ticks)
        is_busy = any(tick.key or tick.number <= self._polled for tick in loop.ticks)
        will_end = loop.plan.schedule.once and not loop.paused
        if not loop.ended and (is_busy or will_end or loop.defined_by == self._definition):
            return False
        return await self.cursor() >= cursor

    async def leave(self, reason: str) -> bool:
        """Cancel the loop if it is still as this handle's call defined it. False if it goes on."""
        if (await self._state()).defined_by != self._definition:
            return False
        await self.cancel(reason)
        return True

    async def items(self, limit: int | None = None) -> list[ItemView]:
        """The items in the order first seen.

        `limit` keeps those that run, and that many each of the next to start and the latest done.
        """
        found = await items.all_items(self._link.store, self.loop_id)
        loop = await self._state()
        if limit is not None:
            over = [item for item in found if not (item.is_waiting or item.is_running)]
            over.sort(key=lambda item: -item.version)
            left_out = {item.key for item in over[limit:]}
            later = set(loop.queue[limit:])
            found = [item for item in found if item.key not in left_out and item.id not in later]
        return [await describe_item(self._link, loop, item) for item in found]

    async def add_item(self, item: object, key: str | int | None = None) -> ItemView:
        """Hand in an item, as a poll would. The key is by default at the loop's `each_key`."""
        encoded = to_json(item, "the item", OUTPUT_BYTES)
        item, plan = msgspec.json.decode(encoded), (await self._state()).plan
        if not plan.each:
            raise UsageError(f"the loop {plan.name} has no --each, and so takes no items")
        if key is None:
            key = key_in(item, plan.each_key, "the item", "give --key")
        report = report_of(item, as_key(key, "the key"), "the item")
        if needs_input(await self._read_item(report.key), report):
            report = replace(
                report, input=await self._link.store.objects.put(self.loop_id, encoded)
            )
        await self._link.command(loop_journal(self.loop_id), AddItem(new_id(), report))
        return await self._item(report.key)

    async def redo(self, key: str | int) -> ItemView:
        """Do an item afresh, when its turn comes. An item whose run is going is refused."""
        key = as_key(key, "the key")
        await self._link.command(loop_journal(self.loop_id), RedoItem(new_id(), key))
        return await self._item(key)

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

    async def trigger(self, *, key: str | None = None) -> TickView:
        """Fire a tick now, even if the loop is paused, and give that tick.

        A repeat with the same `key` gives the same tick.
        """
        (number,) = (await self._control("trigger", f"triggered by {user_at_host()}", key)).ticks
        loop = await self.show()
        known = (*loop.under_way, *loop.history)
        if all(tick.tick != number for tick in known):
            known = tuple(await self.history())
        # A poll that went well leaves no record.
        polled = TickView(
            tick=number, due_at=moment(time.time()), cause="trigger", outcome="completed"
        )
        return next((tick for tick in known if tick.tick == number), polled)

    async def cancel(self, reason: str | None = None) -> bool:
        """End the loop, and cancel its runs. False if it had ended."""
        return (await self._control("cancel", reason or f"cancelled by {user_at_host()}")).changed

    async def remove(self) -> list[str]:
        """End the loop and free its name. Gives the runs under way, which go on."""
        return list((await self._control("remove", f"removed by {user_at_host()}")).runs)

    async def _read_item(self, key: str) -> LoopItem | None:
        return await items.read_item(self._link.store, self.loop_id, item_id(key))

    async def _item(self, key: str) -> ItemView:
        if (item := await self._read_item(key)) is None:
            raise NotFoundError(f"the loop has no item {key!r}; see `acpq loops show`")
        return await describe_item(self._link, await self._state(), item)

    async def _control(self, action: LoopAction, reason: str, key: str | None = None) -> Receipt:
        command = derived_id(action, key) if key else new_id()
        return await self._link.command(
            loop_journal(self.loop_id), LoopControl(command, action, reason)
        )

    async def _state(self) -> Loop:
        if (loop := await loops.read_loop(self._link.store, self.loop_id)) is None:
            raise no_such_loop(self.loop_id)
        return loop


async def describe(link: ClientConnection, loop_id: str, loop: Loop) -> LoopView:
    facts = await loop_facts(link, loop)
    view = view_of(loop_id, loop, facts.now)
    going = {run.run_id: run for run in facts.runs if not run.is_final}
    ticks = []
    for tick in view.under_way:
        # Only the run knows whether it waits for a worker, or for a person.
        if run := going.get(tick.run_id or ""):
            tick = replace(tick, outcome=run.status, message="; ".join(run.waiting) or None)
        ticks.append(tick)
    return replace(view, under_way=ticks, condition=condition_of(facts))


def no_such_loop(name: str) -> NotFoundError:
    return NotFoundError(f"there is no loop {name!r}; see `acpq loops list`")
