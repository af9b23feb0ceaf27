"""Taking in what a poll, `loops trigger` or `loops redo` says of a loop's items."""

from collections.abc import Sequence

from msgspec.structs import replace

from acpq.rules.items import updated_by
from acpq.wire.effects import SendMessage
from acpq.wire.items import MOST_ITEMS, UNREACHABLE, ItemReport, LoopItem, item_id
from acpq.wire.loop_events import ItemClosedEvent, TickFinishedEvent
from acpq.wire.loops import FinishedTick, RunProgress, Tick
from acpq.wire.messages import CleanRun, Receipt, run_journal
from acpq.wire.outcomes import Failure
from acpq_coordinator.loops import items, ticks
from acpq_coordinator.loops.draft import LoopDraft
from acpq_coordinator.loops.specs import awaited_run

_FLAG = "--each"
_FULL = Failure("queue_full", f"{MOST_ITEMS:,} items wait already, so a new item was left out")


def on_progress(draft: LoopDraft, progress: RunProgress) -> bool:
    """False if the message is not from a poll."""
    polls = (tick for tick in draft.loop.ticks if tick.phase == "polling")
    tick = next((tick for tick in polls if awaited_run(tick) == progress.run), None)
    if tick and progress.status:
        _on_polled(draft, tick, progress)
    return tick is not None


def add(draft: LoopDraft, report: ItemReport) -> Receipt:
    if ending := draft.reason_to_end():
        message = f"the loop is over ({ending.message}); give it again to start it afresh"
        return Receipt(Failure("loop_ended", message))
    return Receipt() if _take(draft, [report]) else Receipt(_FULL)


def redo(draft: LoopDraft, key: str) -> Receipt:
    if (item := draft.item(key)) is None:
        return Receipt(Failure("usage", f"the loop has no item {key!r}; see `acpq loops show`"))
    if item.is_running:
        message = f"the run {item.runs[-1]} of item {key} has not ended; wait for it, or cancel it"
        return Receipt(Failure("usage", message))
    draft.put_item(replace(item, owed="fresh", closure=None))
    return Receipt()


def _on_polled(draft: LoopDraft, tick: Tick, progress: RunProgress) -> None:
    failure = progress.failure
    if tick.is_cancelled or progress.status == "cancelled":
        ticks.skip(draft, tick, "ending", f"{_FLAG} was stopped")
    elif failure and failure.code == UNREACHABLE:
        ticks.skip(draft, tick, "unreachable", failure.message)
        ticks.keep_failure(draft, _FLAG, failure.message, None)
    elif failure:
        return _fail(draft, tick, progress.run, failure)
    elif not _take(draft, progress.reports):
        return _fail(draft, tick, progress.run, _FULL)
    else:
        draft.drop(tick)
        draft.change(failed_polls=0)
        ticks.forget_failure(draft, _FLAG)
    # Only a poll that failed is worth keeping, for its log.
    draft.effects.append(SendMessage(run_journal(progress.run), CleanRun(is_poll=True)))
    return None


def _fail(draft: LoopDraft, tick: Tick, run: str, failure: Failure) -> None:
    draft.drop(tick)
    finished = FinishedTick(
        tick.number, tick.due, tick.cause, "failed", run, failure.code, failure.message
    )
    draft.record(TickFinishedEvent, finished)
    draft.count(failed=1)
    # Polls have a count of their own, since a good poll says nothing of the runs.
    draft.change(last_run=finished, failed_polls=draft.loop.failed_polls + 1)
    ticks.keep_failure(draft, _FLAG, failure.message, run)
    ticks.stop_after_failures(draft, draft.loop.failed_polls, failure.message)
    ticks.start_hook(draft, replace(tick, run=run), "--on-failure", draft.plan.on_failure)


def _take(draft: LoopDraft, reports: Sequence[ItemReport]) -> bool:
    """False if the queue had no room for some new item. A later poll can bring that item again."""
    draft.need_items([item_id(report.key) for report in reports])
    has_room = True
    for report in reports:
        if known := draft.item(report.key):
            _update(draft, known, report)
        elif report.input is None or report.closure:
            continue
        elif len(draft.loop.queue) >= MOST_ITEMS:
            has_room = False
        else:
            draft.count(items=1)
            number, revision = draft.loop.counts.items, report.revision
            new = LoopItem(report.key, report.input, number, draft.now, revision=revision)
            draft.put_item(updated_by(replace(new, owed="fresh"), report))
    return has_room


def _update(draft: LoopDraft, known: LoopItem, report: ItemReport) -> None:
    if (item := updated_by(known, report)) == known:
        return
    draft.put_item(item)
    if item.closure and item.closure != known.closure:
        draft.emit(ItemClosedEvent(key=item.key, state=item.closure))
        for tick in draft.loop.ticks:
            if tick.key == item.key and tick.phase == "running":
                ticks.cancel(draft, tick, f"its item is {item.closure}")
        items.discard_if_finished(draft, item)
