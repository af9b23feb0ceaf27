"""The life of a tick, which ends in one run or is skipped for a reason."""

from msgspec.structs import replace

from acpq.rules.ceilings import describe
from acpq.util.text import one_line
from acpq.wire import loop_events
from acpq.wire.effects import SendMessage
from acpq.wire.loops import (
    UNMET,
    CommandFailure,
    FinishedTick,
    LoopCheck,
    LoopEnding,
    RunProgress,
    SkipReason,
    Tick,
    TickCause,
)
from acpq.wire.messages import CancelRun, run_journal
from acpq_coordinator.loops import items, spending
from acpq_coordinator.loops.draft import LoopDraft
from acpq_coordinator.loops.specs import awaited_run, start_check, start_run, tick_run

# These bound the state, whatever the policies say.
MOST_TICKS = 100
_MOST_HOOKS = 100

SkipCause = tuple[SkipReason, str]


def admit(draft: LoopDraft, due: float, cause: TickCause) -> None:
    """Admit a tick that is due. `start_waiting` starts it."""
    draft.count(ticks=1)
    number, others = draft.loop.counts.ticks, draft.loop.firings
    tick = Tick(number, due, cause, tick_run(draft.id, due, number))
    if cause == "retry":
        draft.change(retry=None)
    if draft.trigger.pause is not None:
        draft.change(due=None)
    if obstacle := _obstacle(draft, tick) or _overlap_obstacle(draft, tick):
        return skip(draft, tick, *obstacle)
    if draft.plan.overlap == "replace" and cause != "catch_up":
        for other in others:
            if other.phase in ("queued", "ready"):
                skip(draft, other, "replaced", f"tick {number} took its place")
    return draft.change(ticks=(*draft.loop.ticks, tick))


def skip(draft: LoopDraft, tick: Tick, reason: SkipReason, message: str) -> None:
    draft.drop(tick)
    draft.count(skipped=1)
    finished = FinishedTick(tick.number, tick.due, tick.cause, "skipped", None, reason, message)
    draft.record(loop_events.TickSkippedEvent, finished)


def skip_series(draft: LoopDraft, times: list[float], reason: SkipReason, message: str) -> None:
    """Skip ticks that were never admitted, as one record."""
    first, through = draft.loop.counts.ticks + 1, times[-1] if times[1:] else None
    draft.count(ticks=len(times), skipped=len(times))
    finished = FinishedTick(first, times[0], "schedule", "skipped", None, reason, message)
    draft.record(loop_events.TickSkippedEvent, replace(finished, count=len(times), through=through))


def start_waiting(draft: LoopDraft) -> None:
    """Start the --if check or the run of each waiting tick that may start."""
    for tick in draft.loop.ticks:
        if tick.phase not in ("queued", "ready"):
            continue
        if obstacle := _obstacle(draft, tick):
            skip(draft, tick, *obstacle)
            continue
        if tick.phase == "queued" and _has_its_turn(draft, tick):
            command = draft.plan.if_cmd
            tick = draft.put(replace(tick, phase="checking" if command else "ready"))
            if command:
                start_check(draft, tick, tick.phase, LoopCheck("--if", command))
        if tick.phase == "ready":
            _launch(draft, tick)


def cancel(draft: LoopDraft, tick: Tick, reason: str) -> None:
    if (run := awaited_run(tick)) and not tick.is_cancelled:
        draft.put(replace(tick, is_cancelled=True))
        draft.effects.append(SendMessage(run_journal(run), CancelRun(reason)))


def on_progress(draft: LoopDraft, progress: RunProgress) -> None:
    tick = next((t for t in draft.loop.ticks if awaited_run(t) == progress.run), None)
    if tick is None:
        if progress.status and progress.run in draft.loop.hooks:
            _on_hook_ended(draft, progress)
        return
    if tick.phase == "running":
        tick = spending.count_tick(draft, tick, progress)
        if not progress.status and progress.time >= tick.reported:
            _note_hold(draft, tick, progress)
    if progress.status and tick.phase == "checking":
        _on_checked(draft, tick, progress)
    elif progress.status and tick.phase == "judging":
        _on_judged(draft, tick, progress)
    elif progress.status:
        _on_finished(draft, tick, progress)


def _obstacle(draft: LoopDraft, tick: Tick) -> SkipCause | None:
    """Why the loop's own state keeps this tick from running, if it does."""
    if ending := draft.reason_to_end() if tick in draft.loop.ticks else draft.loop.ending:
        return "ending", f"the loop is ending: {ending.message}"
    if draft.plan.each:  # A poll pays no agent, and the items wait for the limits themselves.
        is_paused = draft.loop.paused and tick.cause != "trigger"
        return ("paused", "the loop was paused") if is_paused else None
    if draft.is_spent_for_today():
        return "daily_budget", f"today's --daily-budget of ${draft.plan.daily_budget:g} is spent"
    if ceiling := spending.blocking_ceiling(draft):
        return "ceiling", f"{describe(ceiling)} is spent"
    if tick.cause == "trigger":
        return None
    if draft.loop.paused:
        return "paused", "the loop was paused"
    if hold := draft.loop.hold:
        return "quota", f"the last run waits: {hold.describe()}"
    return None


def _overlap_obstacle(draft: LoopDraft, tick: Tick) -> SkipCause | None:
    """Why the ticks under way leave no room for this one, if they do not."""
    others, overlap = draft.loop.firings, draft.plan.overlap
    work = "poll" if draft.plan.each else "run"
    if draft.plan.each and tick.cause == "trigger":
        overlap = "queue"  # The poll under way may have looked too early.
    if len(others) >= MOST_TICKS:
        return "overlap", f"{MOST_TICKS} ticks are under way"
    if tick.cause == "catch_up" or not others:
        return None
    if overlap == "skip":
        return "overlap", f"the last {work} is still going"
    if overlap == "queue" and any(other.phase == "queued" for other in others[1:]):
        return "overlap", f"the last {work} is still going, and a tick already waits for it"
    return None


def _has_its_turn(draft: LoopDraft, tick: Tick) -> bool:
    earlier = [other for other in draft.loop.firings if other.number < tick.number]
    if tick.cause == "catch_up" or draft.plan.overlap in ("skip", "queue"):
        return not earlier
    # A run is replaced only by a tick that has passed its --if.
    return draft.plan.overlap == "allow" or all(other.phase != "checking" for other in earlier)


def _launch(draft: LoopDraft, tick: Tick) -> None:
    if draft.loop.client_silent_since:
        return
    earlier = [other for other in draft.loop.firings if other.number < tick.number]
    if earlier and draft.plan.overlap != "allow":
        for other in earlier:
            if other.phase == "running" and draft.plan.overlap == "replace":
                cancel(draft, other, f"tick {tick.number} of its loop replaced the run")
        return
    if command := draft.plan.each:
        tick = draft.put(replace(tick, phase="polling"))
        poll = LoopCheck("--each", command, loop=draft.id, key_path=draft.plan.each_key)
        start_check(draft, tick, tick.phase, poll)
    else:
        start_run(draft, tick)


def _on_checked(draft: LoopDraft, tick: Tick, progress: RunProgress) -> None:
    if progress.status == "completed" and not tick.is_cancelled:
        draft.put(replace(tick, phase="ready"))
    elif tick.is_cancelled:
        skip(draft, tick, "ending", "the loop was stopped during --if")
    else:
        skip(draft, tick, "if", _message(progress))
        if _is_broken(progress):
            _count_failure(draft, _message(progress))


def _on_finished(draft: LoopDraft, tick: Tick, progress: RunProgress) -> None:
    assert progress.status is not None
    plan, code = draft.plan, progress.failure.code if progress.failure else None
    message = _message(progress) if progress.failure else None
    finished = FinishedTick(
        tick.number, tick.due, tick.cause, progress.status, tick.run, code, message
    )
    finished = replace(
        finished,
        cost=tick.cost,
        iteration=tick.iteration,
        failed_branches=progress.failed_branches,
        estimated_cost=progress.usage.estimated_cost,
        turns_without_cost=progress.usage.turns_without_cost,
        key=tick.key,
    )
    goes_on = tick.key is not None and items.was_stopped_by_loop(draft, tick, progress)
    if tick.key is not None:
        items.on_run_ended(draft, tick, progress, goes_on=goes_on)
    if goes_on and progress.status != "cancelled":
        finished = replace(finished, message="the loop's budget is spent, so the item waits again")
    draft.record(loop_events.TickFinishedEvent, finished)
    draft.change(last_run=finished)
    if progress.status == "completed":
        draft.count(completed=1)
        if plan.has_until and not draft.loop.ending:
            tick = draft.put(replace(tick, phase="judging", is_cancelled=False))
            check = LoopCheck("--until", plan.until_cmd, plan.until, plan.until_regex, tick.run)
            start_check(draft, tick, tick.phase, check)
            return
        draft.drop(tick)
        draft.change(failures=0)
        start_hook(draft, tick, "--on-done", plan.on_done)
        return
    draft.drop(tick)
    if progress.status != "cancelled" and not goes_on:
        draft.count(failed=1)
        if not (tick.hold and progress.status == "timed_out"):  # The limit used up its time.
            _count_failure(draft, message or progress.status)
        start_hook(draft, tick, "--on-failure", plan.on_failure)


def _on_judged(draft: LoopDraft, tick: Tick, progress: RunProgress) -> None:
    draft.drop(tick)
    if _is_broken(progress):
        # A condition that cannot be tested would let the loop spend for ever.
        draft.emit(loop_events.CheckFailedEvent(tick=tick.number, message=_message(progress)))
        keep_failure(draft, "--until", _message(progress), progress.run)
        _count_failure(draft, _message(progress))
    else:
        forget_failure(draft, "--until")
        draft.change(failures=0)
    if progress.status == "completed" and not draft.loop.ending:
        plan = draft.plan
        tests = {"": plan.until, "-regex": plan.until_regex, "-cmd": plan.until_cmd}
        named = [f'--until{flag} "{one_line(test, 80)}"' for flag, test in tests.items() if test]
        draft.change(ending=LoopEnding("until", f"matched {' or '.join(named)}"))
    start_hook(draft, tick, "--on-done", draft.plan.on_done)


def _count_failure(draft: LoopDraft, message: str) -> None:
    draft.change(failures=draft.loop.failures + 1)
    stop_after_failures(draft, draft.loop.failures, message)


def stop_after_failures(draft: LoopDraft, failures: int, message: str) -> None:
    if not 0 < draft.plan.max_failures <= failures or draft.loop.paused or draft.reason_to_end():
        return
    count = f"{failures} failures in a row, the last" if failures > 1 else "a failure"
    draft.pause_or_end("failures", f"{count}: {message}")


def _note_hold(draft: LoopDraft, tick: Tick, progress: RunProgress) -> None:
    hold = progress.hold
    waits = progress.waits_for_people
    draft.put(replace(tick, hold=hold, waits_for_people=waits, reported=progress.time))
    if hold and hold.until and hold != tick.hold:
        draft.emit(loop_events.LoopBackingOffEvent(seconds=max(hold.until - draft.now, 0)))


def start_hook(draft: LoopDraft, tick: Tick, flag: str, command: str | None) -> None:
    ending = draft.loop.ending
    if not command or (ending and ending.reason in ("cancelled", "removed")):
        return
    if len(draft.loop.hooks) >= _MOST_HOOKS:
        message = f"{flag} was left out, as {_MOST_HOOKS} are under way"
        draft.emit(loop_events.HookFailedEvent(message=message))
        keep_failure(draft, flag, message, None)
    else:
        run = start_check(draft, tick, "hook", LoopCheck(flag, command, run=tick.run))
        draft.change(hooks=(*draft.loop.hooks, run), hook_flags=draft.loop.hook_flags | {run: flag})


def _on_hook_ended(draft: LoopDraft, progress: RunProgress) -> None:
    flags = dict(draft.loop.hook_flags)
    flag = flags.pop(progress.run, "--on-done")
    hooks = tuple(run for run in draft.loop.hooks if run != progress.run)
    draft.change(hooks=hooks, hook_flags=flags)
    if progress.status == "completed":
        forget_failure(draft, flag)
    elif progress.status != "cancelled":
        draft.emit(loop_events.HookFailedEvent(run_id=progress.run, message=_message(progress)))
        keep_failure(draft, flag, _message(progress), progress.run)


def keep_failure(draft: LoopDraft, flag: str, message: str, run: str | None) -> None:
    failure = CommandFailure(message if flag in message else f"{flag}: {message}", draft.now, run)
    draft.change(command_failures=draft.loop.command_failures | {flag: failure})
    draft.count(failed_commands=1)


def forget_failure(draft: LoopDraft, flag: str) -> None:
    others = {name: each for name, each in draft.loop.command_failures.items() if name != flag}
    draft.change(command_failures=others)


def _is_broken(check: RunProgress) -> bool:
    said_no = check.failure is not None and check.failure.code == UNMET
    return check.status in ("failed", "timed_out") and not said_no


def _message(progress: RunProgress) -> str:
    if progress.failure and progress.failure.code == "no_session":
        # The run's own advice, a new session, would not help: a loop holds its session by id.
        return "the loop's session is closed; give the loop again, and resume it if it is paused"
    return progress.failure.message if progress.failure else str(progress.status)
