"""Telling a role loop's `notify.command` how the loop has ended.

The command has a run of its own, since a run that is stopped takes no further step.
"""

from msgspec.structs import replace

from acpq.util.ids import check_id
from acpq.wire.graph import PRESET_ROUTE
from acpq.wire.loops import LoopCheck, RoleLoopEnding
from acpq.wire.outcomes import Failure, Outcome
from acpq.wire.run_events import NoticeEvent
from acpq.wire.runs import InSubflow, StepState
from acpq_coordinator.checks import options_for_check, submit_check
from acpq_coordinator.runs.draft import RunDraft
from acpq_coordinator.runs.placement import place_step
from acpq_coordinator.runs.state import BranchState

_FLAG = "notify.command"


def announce_ending(
    draft: RunDraft, branch: BranchState, outcome: Outcome, failure: Failure | None
) -> None:
    """Submit the command's run, if the branch that ends is a role loop with such a command."""
    if branch.join or not draft.spec.program.graphs[branch.graph].has_notify_command:
        return
    if not (branch.is_fresh or branch.is_stopping or failure):
        return  # A retry has only walked through a loop that ended in the earlier run.
    placed = place_step(draft, branch, StepState(PRESET_ROUTE, 0))
    options, worktree = options_for_check(placed.options), placed.workdir.worktree
    directory = None
    if worktree and worktree.directory:
        # The command gets a copy, since the worktree may be removed or retried in meanwhile.
        options = replace(options, worktree=replace(worktree.origin, start=worktree.latest))
        directory = f"{worktree.directory}/{worktree.origin.subdirectory}"
    code = None if outcome == "ok" else _failure_code(draft, branch, outcome, failure)
    state = branch.outputs.get(PRESET_ROUTE)
    ending = RoleLoopEnding(draft.run.id, branch.input, state, code, directory)
    # A key can give the same id to a later run, once this run has been cleaned.
    run = check_id(draft.run.id, f"{_FLAG} {branch.id} {draft.run.created}")
    check = LoopCheck(_FLAG, ending=ending)
    draft.effects.append(
        submit_check(run, f"{_FLAG} of {draft.run.id}", check, replace(options, step_timeout=0))
    )
    draft.emit(NoticeEvent(code="hook", message=f"for {_FLAG}, see `acpq runs show {run}`"))


def _failure_code(
    draft: RunDraft, branch: BranchState, outcome: Outcome, failure: Failure | None
) -> str:
    if halted := draft.run.halted:
        return halted.failure.code
    caller = None if branch.parent is None else draft.position(branch.parent)
    if outcome == "cancelled" and isinstance(caller, InSubflow) and caller.expired:
        return "timeout"
    return failure.code if failure else outcome
