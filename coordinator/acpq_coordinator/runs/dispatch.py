"""Turning a step into a job, and taking it in and out of its lane."""

from acpq.wire.jobs import SAVED, Job, Result, Summary, place_queue, worker_queue
from acpq.wire.lanes import Ticket, limit_lane
from acpq.wire.messages import Dispatch, Join, Leave, Send, Tend, lane_journal
from acpq.wire.outcomes import NO_USAGE
from acpq.wire.runs import Step, Working
from acpq.wire.values import Value
from acpq_coordinator.runs.draft import Draft, ref
from acpq_coordinator.runs.state import ROOT, Branch

# Most jobs for one worker are over by then, and need no watching.
_FIRST_WATCH_SECONDS = 1.0


def dispatch(draft: Draft, branch_id: str, step: Step) -> None:
    spec, branch, node = draft.spec, draft.branch(branch_id), draft.node(branch_id, step)
    outputs, results = _visible(draft, branch)
    conversations, worker = (branch.conversations, branch.worker) if node.session else ({}, None)
    if step.grant and (saved := step.grant.conversation):
        conversations, worker = {SAVED: saved}, saved.worker
    # These nodes' own timeout is for their wait, not for their function.
    timeout = None if node.kind in ("checkpoint", "subflow") else node.timeout
    owner = branch.footing.owner
    job = Job(
        id=f"{draft.run.id}.{draft.run.jobs + 1}",
        key=f"{spec.first_run or draft.run.id}:{branch_id}:{step.ordinal}",
        step=ref(branch_id, step),
        node=node,
        graph=branch.graph,
        options=spec.options,
        input=branch.input,
        timeout=spec.options.step_timeout if timeout is None else timeout,
        attempts=node.attempts or spec.options.attempts,
        code=spec.program.code,
        item=branch.item,
        outputs=outputs,
        results=results,
        branches=branch.gathered,
        given=step.given,
        conversations=conversations,
        worktree=None if owner is None else draft.branch(owner).footing.worktree,
        shares_worktree=branch.footing.is_shared,
    )
    if worker:
        queue = worker_queue(worker)
        watch = Tend(job.id, branch_id, queue, worker=worker)
        draft.remind(watch, draft.now + _FIRST_WATCH_SECONDS)
    else:
        queue = place_queue(spec.options.place, bulk=branch_id != ROOT)
    draft.move(branch_id, Working(step, job.id, queue))
    draft.effects.append(Dispatch(queue, job))
    draft.note("step_queued", job.step, kind=node.kind, queue=queue)


def _visible(draft: Draft, branch: Branch) -> tuple[dict[str, Value], dict[str, Summary]]:
    if branch.parent is None or branch.join is None:
        return branch.outputs, branch.results
    outputs, results = _visible(draft, draft.branch(branch.parent))
    return outputs | branch.outputs, results | branch.results


def lane_of(draft: Draft, branch_id: str, step: Step) -> str | None:
    limit = draft.node(branch_id, step).limit
    return limit_lane(limit.key) if limit else draft.spec.session


def ticket_of(draft: Draft, branch_id: str, step: Step) -> str:
    return f"{draft.run.id}:{branch_id}:{step.ordinal}:{step.failed}"


def join_lane(draft: Draft, branch_id: str, step: Step, reply: str | None = None) -> None:
    lane, limit = lane_of(draft, branch_id, step), draft.node(branch_id, step).limit
    assert lane is not None
    ticket = Ticket(
        ticket_of(draft, branch_id, step), draft.run.id, branch_id, limit.n if limit else 1
    )
    depth = None if limit else draft.spec.options.queue_depth
    draft.effects.append(Send(lane_journal(lane), Join(ticket, depth), reply=reply))


def leave_lane(draft: Draft, branch_id: str, step: Step, result: Result | None = None) -> None:
    lane = lane_of(draft, branch_id, step)
    assert lane is not None
    leave = Leave(
        ticket_of(draft, branch_id, step),
        step.grant.number if step.grant else None,
        result.conversations.get(SAVED) if result else None,
        draft.run.usage if lane == draft.spec.session else NO_USAGE,
    )
    draft.effects.append(Send(lane_journal(lane), leave))
