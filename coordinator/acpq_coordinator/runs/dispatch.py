"""Turning a step into a job, and choosing its queue."""

from acpq.rules import inline_steps
from acpq.wire.graph import PRESET, Next, Node
from acpq.wire.jobs import SAVED, Call, Job, Summary, place_queue, worker_queue
from acpq.wire.messages import Dispatch, Tend
from acpq.wire.runs import Forked, Step, Working
from acpq.wire.values import Value
from acpq_coordinator.runs.draft import Draft, ref
from acpq_coordinator.runs.placement import agent_ahead, place_step
from acpq_coordinator.runs.state import ROOT, Branch

_WATCH_SECONDS = 2.0
_LOOKS_A_SECOND = 20


def dispatch(draft: Draft, branch_id: str, step: Step) -> None:
    spec, branch, node = draft.spec, draft.branch(branch_id), draft.node(branch_id, step)
    outputs, results = _visible(draft, branch)
    conversations, worker = (branch.conversations, branch.worker) if node.session else ({}, None)
    berth, options, is_away, is_shared, errand = place_step(draft, branch, step)
    worktree, agent, call = berth.worktree, None, None
    if step.grant and (saved := step.grant.conversation):
        conversations, worker = {SAVED: saved}, saved.worker
        worktree = worktree if worktree and worktree.latest else saved.worktree
    if is_away:
        worker = berth.worker or (worker if spec.session else None)
        graph = spec.program.graphs[branch.graph]
        if errand is None or errand.kind == "volunteer":
            agent = step.agent or agent_ahead(graph, step, options.agent, looks_on=not worker)
        if agent and step.agent and not worker:
            call = Call(options.place, agent, bulk=branch_id != ROOT)
    # These nodes' own timeout is for their wait, not for their function.
    timeout = None if node.kind in ("checkpoint", "subflow") else node.timeout
    ahead = {}
    if (
        branch.graph != PRESET
        and _has_leeway(draft)
        and not (is_away or worktree or errand or step.given)
    ):
        ahead = inline_steps.nodes_ahead(spec.program.graphs[branch.graph], step.node, branch.join)
    job = Job(
        id=f"{draft.run.id}.{draft.run.jobs + 1}",
        key=f"{spec.first_run or draft.run.id}:{branch_id}:{step.ordinal}",
        step=ref(branch_id, step),
        node=node,
        graph=branch.graph,
        options=options,
        input=branch.input,
        timeout=spec.options.step_timeout if timeout is None else timeout,
        attempts=node.attempts or spec.options.attempts,
        code=spec.program.code,
        item=draft.branch(errand.branch).item if errand else branch.item,
        outputs=outputs,
        results=results,
        branches=branch.gathered,
        given=step.given,
        conversations=conversations,
        worktree=worktree,
        shares_worktree=is_shared,
        is_last_in_directory=berth.seat.branch == branch_id and _is_last(branch, node, step),
        seat=berth.seat if is_away else None,
        errand=errand,
        agent=agent,
        called_for=call.agent if call else None,
        left_behind=None if worktree else berth.left_behind,
        ahead=ahead,
        losses=step.lost,
    )
    every = _watch_seconds(draft, branch)
    if worker:
        queue = worker_queue(worker, bulk=is_away and branch_id != ROOT)
        watch = Tend(
            job.id,
            branch_id,
            queue,
            worker=worker,
            outwaits_drain=is_away and is_shared,
            every=every,
        )
        draft.remind(watch, draft.now + every / 2)
    elif call:
        queue = call.queue
    else:
        queue = place_queue(options.place, bulk=branch_id != ROOT)
    draft.move(branch_id, Working(step, job.id, queue, seat=job.seat))
    draft.effects.append(Dispatch(queue, job))
    if call:
        draft.remind(Tend(job.id, branch_id, queue, call=call, every=every))
    draft.note("step_queued", job.step, kind=node.kind, queue=queue, needs=job.called_for)


def _is_last(branch: Branch, node: Node, step: Step) -> bool:
    if node.kind in ("checkpoint", "subflow") and step.given is None:
        return False
    return node.edge is None or (isinstance(node.edge, Next) and node.edge.to == branch.join)


def _has_leeway(draft: Draft) -> bool:
    """Near the run's limit of steps, each is counted before the next begins."""
    run = draft.run
    left = draft.spec.options.max_steps - (run.steps - run.kept_steps)
    return left > (inline_steps.MOST_STEPS + 1) * (run.busy + 1)


def _watch_seconds(draft: Draft, branch: Branch) -> float:
    """The watch over a wide fork's waiting jobs must not take up the coordinator."""
    at = draft.position(branch.parent) if branch.parent is not None else None
    crowd = max(draft.run.busy, at.opened - at.closed if isinstance(at, Forked) else 0)
    return max(_WATCH_SECONDS, crowd / _LOOKS_A_SECOND)


def _visible(draft: Draft, branch: Branch) -> tuple[dict[str, Value], dict[str, Summary]]:
    if branch.parent is None or branch.join is None:
        return branch.outputs, branch.results
    outputs, results = _visible(draft, draft.branch(branch.parent))
    return outputs | branch.outputs, results | branch.results
