"""A loop's decision in the making, and what follows from its state alone."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from acpq.rules import schedules
from acpq.rules.loop_budgets import left_in_all, left_today, spent_today
from acpq.rules.triggers import Trigger, trigger_of
from acpq.util.durations import format_duration
from acpq.wire.ceilings import Ceiling
from acpq.wire.effects import Effect, Notify
from acpq.wire.events import EventBody, StoredEvent
from acpq.wire.items import LoopItem, item_id
from acpq.wire.loop_events import LoopPausedEvent, TickEndedEvent
from acpq.wire.loops import EndReason, FinishedTick, Loop, LoopEnding, LoopSpec, Tick
from acpq_coordinator.notifications import loop_paused

_RECENT = 10


class UnreadItemsError(Exception):
    """The rules read nothing, so the decision is to be made again with these items' records."""

    def __init__(self, ids: list[str]) -> None:
        self.ids = ids


class LoopDraft:
    def __init__(self, loop_id: str, loop: Loop, now: float) -> None:
        self.id = loop_id
        self.loop = loop
        self.now = now
        self.spent_ceilings: tuple[Ceiling, ...] = ()  # all of the cluster's, as of now
        self.items: dict[str, LoopItem | None] = {}  # by id, as far as they have been read
        self.changed_items: dict[str, LoopItem] = {}
        self.effects: list[Effect] = []
        self.events: list[StoredEvent] = []

    @property
    def plan(self) -> LoopSpec:
        return self.loop.plan

    @property
    def trigger(self) -> Trigger:
        return trigger_of(self.plan.schedule)

    def change(self, **fields: Any) -> None:
        self.loop = replace(self.loop, **fields)

    def count(self, **amounts: float) -> None:
        counts = self.loop.counts
        added = {name: round(getattr(counts, name) + amount, 9) for name, amount in amounts.items()}
        self.change(counts=replace(counts, **added))

    def emit(self, body: EventBody) -> None:
        self.events.append(body.at(self.now))

    def put(self, tick: Tick) -> Tick:
        self.change(ticks=tuple(tick if t.number == tick.number else t for t in self.loop.ticks))
        return tick

    def drop(self, tick: Tick) -> None:
        self.change(ticks=tuple(t for t in self.loop.ticks if t.number != tick.number))
        if tick.key is None and not self.loop.firings:
            self.change(idle_since=self.now)

    def need_items(self, ids: Iterable[str]) -> None:
        if unread := [each for each in ids if each not in self.items]:
            raise UnreadItemsError(unread)

    def item(self, key: str) -> LoopItem | None:
        self.need_items([item_id(key)])
        return self.items[item_id(key)]

    def put_item(self, item: LoopItem, *, is_first: bool = False) -> None:
        """Store the item, and keep the queue in step with the item."""
        own_id, queue = item.id, self.loop.queue
        was_waiting = (before := self.items[own_id]) is not None and before.is_waiting
        if item.is_waiting and not was_waiting:
            queue = (own_id, *queue) if is_first else (*queue, own_id)
        elif was_waiting and not item.is_waiting:
            queue = tuple(other for other in queue if other != own_id)
        failed = self.loop.failed_items + item.has_failed - bool(before and before.has_failed)
        # A loop that was stored before failures were counted has started from 0.
        self.change(queue=queue, item_writes=self.loop.item_writes + 1, failed_items=max(failed, 0))
        item = replace(item, version=self.loop.item_writes, updated=self.now)
        self.items[own_id] = self.changed_items[own_id] = item

    def record(self, kind: type[TickEndedEvent], finished: FinishedTick) -> None:
        self.change(recent=(*self.loop.recent, finished)[-_RECENT:])
        self.emit(kind(*msgspec.structs.astuple(finished)))

    def pause_or_end(self, reason: EndReason, message: str) -> None:
        """Pause the loop, or end it if a client is attached, which would wait for ever."""
        if self.plan.lease:
            self.change(ending=LoopEnding(reason, message))
        else:
            self.change(paused=message)
            self.emit(LoopPausedEvent(message))
            self.effects.append(Notify(loop_paused(self.id, self.plan.name, message, self.now)))

    def spend(self, amount: float) -> None:
        today = schedules.day_of(self.plan.schedule, self.now).isoformat()
        self.change(day=today, day_cost=round(spent_today(self.loop, self.now) + amount, 9))
        self.count(cost=amount)

    def is_spent_for_today(self) -> bool:
        return (left := left_today(self.loop, self.now)) is not None and left <= 0

    def deadline(self) -> float | None:
        return self.plan.timeout and self.loop.began + self.plan.timeout

    def reason_to_end(self) -> LoopEnding | None:
        """No run starts while there is a reason. Raising a limit in time removes the reason."""
        loop, plan = self.loop, self.plan
        if loop.ending:
            return loop.ending
        if (
            plan.max_runs
            and loop.counts.runs - loop.before.runs - loop.handed_over >= plan.max_runs
        ):
            return LoopEnding("max", f"reached --max {plan.max_runs}")
        if (left := left_in_all(loop)) is not None and left <= 0:
            return LoopEnding("budget", f"the --budget of ${plan.budget:g} is spent")
        if (deadline := self.deadline()) and self.now >= deadline:
            return LoopEnding(
                "timeout", f"timeout reached after {format_duration(plan.timeout or 0)}"
            )
        has_work = loop.due or loop.retry or loop.ticks or (plan.each and loop.queue)
        if self.trigger.fires_once and not has_work:
            return LoopEnding("once", f"its one {'pass' if plan.each else 'firing'} is over")
        return None
