"""The runs of a loop's items. An item's run is a tick, with the item's key."""

from msgspec.structs import replace

from acpq.rules import schedules
from acpq.rules.budgets import BUDGET
from acpq.rules.ceilings import describe
from acpq.rules.loop_budgets import budget_for_run
from acpq.util.ids import derived_id
from acpq.wire.effects import DiscardWorktrees
from acpq.wire.items import LoopItem
from acpq.wire.loop_events import ItemsHeldEvent
from acpq.wire.loops import RunProgress, Tick
from acpq_coordinator.loops import spending
from acpq_coordinator.loops.draft import LoopDraft
from acpq_coordinator.loops.specs import start_run

# Runs that wait for a person take no place of --max-active, and this bounds the loop's state.
MOST_ITEM_RUNS = 500
_REMEMBERED_RUNS = 20


def start_waiting(draft: LoopDraft) -> None:
    """Start the items at the head of the queue, as far as there is room."""
    while draft.plan.each and draft.loop.queue and not _obstacle(draft) and (room := _room(draft)):
        draft.need_items(draft.loop.queue[:room])
        item = draft.items[draft.loop.queue[0]]
        assert item is not None
        _start(draft, item)
    reason = _limit(draft) if draft.loop.queue else None
    if reason and reason != draft.loop.held_back:
        draft.emit(ItemsHeldEvent(count=len(draft.loop.queue), message=reason))
    draft.change(held_back=reason)


def next_try(draft: LoopDraft, ceiling_seconds: float) -> float | None:
    """When to look again at the items that a limit holds back, since no message says so."""
    if not draft.loop.held_back or draft.loop.paused:
        return None
    if draft.is_spent_for_today():
        return schedules.next_midnight(draft.plan.schedule, draft.now)
    return draft.now + ceiling_seconds


def was_stopped_by_loop(draft: LoopDraft, tick: Tick, progress: RunProgress) -> bool:
    """Whether the loop cancelled the run, or the run failed because the loop's budget is spent."""
    if progress.status == "cancelled":
        return tick.is_cancelled
    if not progress.failure or progress.failure.code != BUDGET or progress.usage.unpriced:
        return False
    own, left = draft.plan.spec.options.budget, budget_for_run(draft.loop, None, draft.now)
    if own is not None and tick.cost >= own:
        return False
    has_used_its_share = tick.left_at_start is not None and tick.cost >= tick.left_at_start
    return tick.has_turns_stopped or has_used_its_share or (left is not None and left <= 0)


def on_run_ended(draft: LoopDraft, tick: Tick, progress: RunProgress, *, goes_on: bool) -> None:
    """With `goes_on`, the item is owed a follow-up, and returns to the head of the queue."""
    item = draft.item(tick.key or "")
    assert item is not None
    item = _with_outcome(item, progress)
    if goes_on:
        draft.count(excused=1)
    draft.put_item(replace(item, owed="follow_up") if goes_on else item, is_first=goes_on)
    discard_if_finished(draft, item)


def on_retry_ended(draft: LoopDraft, progress: RunProgress) -> None:
    """A retry of an item's latest run takes that run's place."""
    item = draft.item(progress.item_key or "")
    if item and not item.is_running and item.runs[-1:] == (progress.retry_of,):
        runs = (*item.runs, progress.run)[-_REMEMBERED_RUNS:]
        draft.put_item(_with_outcome(replace(item, runs=runs), progress))


def discard_if_finished(draft: LoopDraft, item: LoopItem) -> None:
    # The worktree of a saved session is the session's.
    if item.closure == "finished" and not item.is_running and not draft.plan.spec.session:
        draft.effects += [DiscardWorktrees(run) for run in item.runs]


def _with_outcome(item: LoopItem, progress: RunProgress) -> LoopItem:
    message = progress.failure.message if progress.failure else None
    cost = round(item.cost + progress.cost, 9)
    code = progress.failure.code if progress.failure else None
    return replace(item, outcome=progress.status, message=message, cost=cost, code=code)


def _obstacle(draft: LoopDraft) -> bool:
    loop = draft.loop
    is_stopped = loop.paused or loop.client_silent_since or loop.hold or draft.reason_to_end()
    return bool(is_stopped or _limit(draft))


def _limit(draft: LoopDraft) -> str | None:
    if draft.is_spent_for_today():
        return f"today's --daily-budget of ${draft.plan.daily_budget:g} is spent"
    ceiling = spending.blocking_ceiling(draft)
    return f"{describe(ceiling)} is spent" if ceiling else None


def _room(draft: LoopDraft) -> int:
    ticks = [tick for tick in draft.loop.ticks if tick.key is not None]
    active = sum(not tick.waits_for_people for tick in ticks)
    return max(min(draft.plan.max_active - active, MOST_ITEM_RUNS - len(ticks)), 0)


def _start(draft: LoopDraft, item: LoopItem) -> None:
    draft.count(ticks=1)
    tick = Tick(
        draft.loop.counts.ticks,
        draft.now,
        "item",
        derived_id("item", draft.id, item.key, str(item.run_count)),
        key=item.key,
        left_at_start=budget_for_run(draft.loop, None, draft.now),
    )
    draft.change(ticks=(*draft.loop.ticks, tick))
    start_run(draft, tick, item)
    runs, run_count = (*item.runs, tick.run)[-_REMEMBERED_RUNS:], item.run_count + 1
    draft.put_item(
        replace(item, owed=None, outcome="running", message=None, runs=runs, run_count=run_count)
    )
