"""Putting a step on hold, and sending it out again."""

from msgspec.structs import replace

from acpq.wire.effects import Notify
from acpq.wire.holds import Hold
from acpq.wire.jobs import HELD, SAVED, JobResult
from acpq.wire.messages import WatchHold
from acpq.wire.notifications import Notification
from acpq.wire.run_events import LoginAskedEvent, NoticeEvent, StepOnHoldEvent
from acpq.wire.runs import AttemptFinished, OnHold, StepState
from acpq_coordinator.runs.draft import ref
from acpq_coordinator.runs.lane_tickets import leave_lane
from acpq_coordinator.runs.walk import GraphWalk

# A worker whose clock is behind would hold the step again at once. This keeps that from spinning.
_SHORTEST_SECONDS = 0.5


def on_held_result(walk: GraphWalk, step: StepState, result: JobResult) -> None:
    """Put the step on hold, without counting the attempt."""
    branch_id, hold = result.branch, result.hold
    assert hold is not None
    if walk.branch(branch_id).is_stopping:
        return walk.settle(branch_id, step, replace(result, outcome="cancelled", failure=None))
    if step.grant and (saved := result.conversations.get(SAVED)):
        step = replace(step, grant=replace(step.grant, conversation=saved))
    step = replace(
        step,
        conversation=result.conversations.get(HELD, step.conversation),
        was_cut_short=step.was_cut_short or result.was_cut_short,
        correction=step.correction or result.correction,
    )
    is_news = hold.approval not in walk.run.logins_asked
    walk.finish(AttemptFinished(ref(branch_id, step), result))
    if hold.approval and is_news:
        walk.emit(LoginAskedEvent(hold.approval), ref(branch_id, step))
        # All runs that wait for one login name the same approval, and so send one message.
        summary, command = f"Steps wait: {hold.message}.", f"acpq approvals allow {hold.approval}"
        message = Notification("waiting", hold.approval, summary, command, login=hold.approval)
        walk.effects.append(Notify(message))
    if result.met_limit or walk.run.turns_stopped:
        return walk.launch(branch_id, step)
    if step.grant and walk.node(branch_id, step).limit:
        # Others may use the `Limit` meanwhile. A session's lane is kept, for the order of turns.
        leave_lane(walk, branch_id, step, result)
        step = replace(step, grant=None, rejoined=step.rejoined + 1)
    return _hold(walk, branch_id, step, hold)


def _hold(walk: GraphWalk, branch_id: str, step: StepState, hold: Hold) -> None:
    is_new, where = hold not in walk.run.holds, ref(branch_id, step)
    walk.move(branch_id, OnHold(step, hold))
    walk.emit(StepOnHoldEvent(hold.reason, hold.message, hold.until, hold.approval), where)
    if not is_new:
        return
    walk.send_to_self(WatchHold(hold), walk.now + _SHORTEST_SECONDS)
    if not hold.approval:
        walk.emit(NoticeEvent("on_hold", f"waiting: {hold.describe()}"), where)


def release(walk: GraphWalk, hold: Hold | None) -> None:
    """Send out the steps that have this hold, or any hold. Their workers look again."""
    for branch_id in list(walk.branches):
        if isinstance(at := walk.position(branch_id), OnHold) and hold in (None, at.hold):
            (walk.launch if at.step.grant else walk.begin)(branch_id, at.step)
