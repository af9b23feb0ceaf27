"""Taking a step in and out of its lane: that of its `Limit`, or of the run's saved session."""

from acpq.wire.effects import SendMessage
from acpq.wire.jobs import SAVED, JobResult
from acpq.wire.lanes import LaneTicket, limit_lane
from acpq.wire.messages import JoinLane, LeaveLane, lane_journal
from acpq.wire.outcomes import NO_USAGE
from acpq.wire.runs import StepState
from acpq_coordinator.runs.draft import RunDraft


def lane_of(draft: RunDraft, branch_id: str, step: StepState) -> str | None:
    limit = draft.node(branch_id, step).limit
    return limit_lane(limit.key) if limit else draft.spec.session


def ticket_of(draft: RunDraft, branch_id: str, step: StepState) -> str:
    ticket = f"{draft.run.id}:{branch_id}:{step.ordinal}:{step.failed}"
    return f"{ticket}:{step.rejoined}" if step.rejoined else ticket


def join_lane(draft: RunDraft, branch_id: str, step: StepState, reply: str | None = None) -> None:
    lane, limit = lane_of(draft, branch_id, step), draft.node(branch_id, step).limit
    assert lane is not None
    ticket = LaneTicket(
        ticket_of(draft, branch_id, step), draft.run.id, branch_id, limit.n if limit else 1
    )
    depth = None if limit else draft.spec.options.queue_depth
    draft.effects.append(SendMessage(lane_journal(lane), JoinLane(ticket, depth), reply=reply))


def leave_lane(draft: RunDraft, branch_id: str, step: StepState, result: JobResult) -> None:
    lane = lane_of(draft, branch_id, step)
    assert lane is not None
    leave = LeaveLane(
        ticket_of(draft, branch_id, step),
        step.grant.number if step.grant else None,
        # The grant has the turns of a step that was on hold.
        result.conversations.get(SAVED) or (step.grant.conversation if step.grant else None),
        draft.run.usage if lane == draft.spec.session else NO_USAGE,
    )
    draft.effects.append(SendMessage(lane_journal(lane), leave))
