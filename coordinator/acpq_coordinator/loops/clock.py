"""What the passing of time does to a loop. Any message may be the one that notices it."""

from itertools import chain, islice, takewhile

from acpq.rules import schedules
from acpq.util.durations import format_duration
from acpq.wire.effects import SendMessage
from acpq.wire.loop_events import LoopEndedEvent
from acpq.wire.loops import LoopEnding, LoopTimer, SkipReason, loop_journal
from acpq_coordinator.loops import items, renewals, spending, ticks
from acpq_coordinator.loops.draft import LoopDraft

# A tick this late still counts as on time: a failover or a sleeping timer may take that long.
LATE_SECONDS = 120.0
# After a long outage, one decision handles at most this many missed ticks.
_TICKS_PER_DECISION = 500
# Up to this many missed ticks get a record each.
_LISTED = 10
_LEAST_GRACE_SECONDS = 10.0
# Under a spent ceiling, an interval loop looks this often at most whether it has been raised.
_CEILING_SECONDS = 60.0


def advance(draft: LoopDraft) -> None:
    """Fire what is due, end the loop if it is over, and set the next timer."""
    if draft.loop.ended:
        return None
    _look_for_client(draft)
    _enforce_limits(draft)
    ticks.start_waiting(draft)
    _plan_interval(draft)
    if _may_fire(draft):
        _fire(draft)
        ticks.start_waiting(draft)
        _plan_interval(draft)
    items.start_waiting(draft)
    renewals.start_if_due(draft)
    if not draft.loop.ticks and (ending := draft.reason_to_end()):
        draft.change(ending=ending)
        if not draft.loop.hooks:
            draft.change(ended=draft.now, due=None, retry=None, timer=None)
            return draft.emit(LoopEndedEvent(reason=ending.reason, message=ending.message))
    return _set_timer(draft)


def _may_fire(draft: LoopDraft) -> bool:
    return not (draft.loop.paused or draft.loop.client_silent_since or draft.reason_to_end())


def _look_for_client(draft: LoopDraft) -> None:
    """A silent client gets a second lease, because the whole machine may have been asleep."""
    loop, lease = draft.loop, draft.plan.lease
    if lease is None or loop.ending:
        return
    if loop.client_silent_since is None and draft.now >= loop.client_heard_at + lease:
        draft.change(client_silent_since=draft.now)
    elif loop.client_silent_since and draft.now >= loop.client_silent_since + lease:
        draft.change(ending=LoopEnding("abandoned", "its client is gone"))


def _cut_off(draft: LoopDraft) -> float | None:
    """When the loop's timeout stops a run that has no timeout of its own."""
    deadline = draft.deadline()
    if not deadline or draft.plan.spec.options.timeout:
        return None
    return deadline + max((draft.plan.timeout or 0) / 10, _LEAST_GRACE_SECONDS)


def _enforce_limits(draft: LoopDraft) -> None:
    spending.enforce_budgets(draft)
    if (cut_off := _cut_off(draft)) and draft.now >= cut_off:
        for tick in draft.loop.ticks:
            ticks.cancel(draft, tick, "its loop's --timeout has passed")


def _plan_interval(draft: LoopDraft) -> None:
    loop, pause = draft.loop, draft.trigger.pause
    if pause is None or loop.due or loop.firings or loop.retry:
        return None
    if loop.idle_since is None:
        return draft.change(due=draft.now)
    due = max(loop.idle_since + pause, draft.now)
    if draft.plan.each:  # No limit holds a poll back.
        return draft.change(due=due)
    if draft.is_spent_for_today() and loop.recent[-1].reason == "daily_budget":
        due = max(due, schedules.next_midnight(draft.plan.schedule, draft.now))
    if spending.blocking_ceiling(draft) and draft.loop.recent[-1].reason == "ceiling":
        due = max(due, loop.idle_since + _CEILING_SECONDS)
    return draft.change(due=due)


def _firing_time(draft: LoopDraft, due: float) -> float:
    is_first = draft.trigger.pause is not None and draft.loop.idle_since is None
    return due if is_first else draft.trigger.jittered(draft.id, due)


def _fire(draft: LoopDraft) -> None:
    due = draft.loop.due
    if due and (firing := _firing_time(draft, due)) <= draft.now:
        if draft.trigger.follows_calendar:
            _fire_by_calendar(draft, due)
        else:
            draft.change(due=None)
            if draft.plan.catch_up or draft.now - max(firing, draft.loop.resumed) <= LATE_SECONDS:
                ticks.admit(draft, due, "schedule")
            else:
                draft.change(idle_since=draft.now)
                _skip_all(draft, [due], "missed")
    if (retry := draft.loop.retry) and retry <= draft.now:
        ticks.admit(draft, retry, "retry")


def _fire_by_calendar(draft: LoopDraft, due: float) -> None:
    plan, now = draft.plan, draft.now
    coming = chain([due], draft.trigger.times_after(due))
    most = _TICKS_PER_DECISION + max(plan.catch_up, 1)
    overdue = list(islice(takewhile(lambda time: time <= now, coming), most))
    if len(overdue) == most:
        overdue, kept = overdue[:_TICKS_PER_DECISION], 0
    else:
        if _firing_time(draft, overdue[-1]) > now:
            overdue.pop()
        is_on_time = now - _firing_time(draft, overdue[-1]) <= LATE_SECONDS
        kept = max(plan.catch_up, is_on_time)
    draft.change(due=next(draft.trigger.times_after(overdue[-1]), None))
    paused = [time for time in overdue if time <= draft.loop.resumed]
    wanted = overdue[len(paused) :]
    missed = wanted[: max(len(wanted) - kept, 0)]
    _skip_all(draft, paused, "paused")
    _skip_all(draft, missed, "missed")
    # Catch-up ticks run one after another, provided that the first is admitted.
    is_taken = False
    for time in wanted[len(missed) :]:
        ticks.admit(draft, time, "catch_up" if is_taken else "schedule")
        is_taken = any(tick.number == draft.loop.counts.ticks for tick in draft.loop.ticks)


def _skip_all(draft: LoopDraft, times: list[float], reason: SkipReason) -> None:
    for series in [times] if len(times) > _LISTED else [[time] for time in times]:
        late = f"the loop got to it {format_duration(draft.now - series[-1])} late"
        ticks.skip_series(
            draft, series, reason, "the loop was paused" if reason == "paused" else late
        )


def _set_timer(draft: LoopDraft) -> None:
    """Only the latest timer is valid. Set a new timer only if that would come too late."""
    loop, lease = draft.loop, draft.plan.lease
    times: list[float | None] = [renewals.next_due(draft)]
    if _may_fire(draft):
        times += [loop.due and _firing_time(draft, loop.due), loop.retry]
        times.append(items.next_try(draft, _CEILING_SECONDS))
    if lease and not loop.ending:
        times.append((loop.client_silent_since or loop.client_heard_at) + lease)
    times += [time for time in (draft.deadline(), _cut_off(draft)) if time and time > draft.now]
    timer = min(filter(None, times), default=None)
    if timer is None or loop.timer is None or timer < loop.timer:
        draft.change(timer=timer)
        if timer:
            draft.effects.append(SendMessage(loop_journal(draft.id), LoopTimer(), timer))
