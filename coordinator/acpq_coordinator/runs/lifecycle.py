"""Where a branch of a run may go from where it is. The architecture page draws this table."""

from acpq.wire.runs import (
    AtCheckpoint,
    AttemptFinished,
    BranchesJoined,
    BranchMoved,
    Delayed,
    Done,
    Forked,
    InForkQueue,
    InLane,
    InSubflow,
    OnHold,
    RunRecord,
    Working,
)
from acpq_coordinator.runs.state import Branches, find

# A branch is between two steps only within a decision.
Between: type = type(None)

MOVES: dict[tuple[type, type], str] = {
    (Between, Working): "a job is sent",
    (Between, InLane): "a session or Limit",
    (Between, InForkQueue): "its fork is full",
    (Between, Delayed): "retry",
    (Between, AtCheckpoint): "checkpoint",
    (Between, InSubflow): "subflow",
    (Between, Forked): "fan-out",
    (Between, Done): "no step is left",
    (Working, Between): "result, or lost",
    (InLane, Working): "its turn",
    (InLane, InForkQueue): "its fork is full",
    (InLane, Between): "stopped",
    (InForkQueue, Working): "a place is free",
    (InForkQueue, Between): "stopped",
    (Delayed, Working): "due",
    (Delayed, InLane): "due",
    (Delayed, InForkQueue): "its fork is full",
    (Delayed, Between): "stopped",
    (Between, OnHold): "a limit",
    (OnHold, Working): "released",
    (OnHold, InLane): "released",
    (OnHold, InForkQueue): "its fork is full",
    (OnHold, Between): "stopped",
    (AtCheckpoint, Working): "answered",
    (AtCheckpoint, Between): "stopped",
    (InSubflow, Between): "returned",
    (Forked, Between): "joined",
}


def is_allowed(branches: Branches, record: RunRecord) -> bool:
    match record:
        case BranchMoved(branch, to):
            after: type = type(to)
        case BranchesJoined(branch):
            after = Between
        case AttemptFinished(step):
            branch, after = step.branch, Between
        case _:
            return True
    before = type(find(branches, branch).at)
    return (before, after) in MOVES or before is after is not Done
