"""Turning a step into a job, and choosing its queue."""

from acpq.rules import inline_steps
from acpq.wire.effects import DispatchJob
from acpq.wire.graph import PRESET, NextEdge, Node
from acpq.wire.jobs import HELD, SAVED, Job, StepSummary
from acpq.wire.messages import WatchJob
from acpq.wire.options import ResolvedOptions
from acpq.wire.queues import AgentQueue, QueueName
from acpq.wire.run_events import StepQueuedEvent
from acpq.wire.runs import Forked, StepState, Working
from acpq.wire.values import Value
from acpq_coordinator.runs.costs import cost_name
from acpq_coordinator.runs.draft import RunDraft, ref
from acpq_coordinator.runs.forks import is_limited
from acpq_coordinator.runs.placement import needed_agent, place_step
from acpq_coordinator.runs.state import ROOT, BranchState

_WATCH_SECONDS = 2.0
_WATCHES_PER_SECOND = 20


def send_deferred(draft: RunDraft) -> None:
    """Send the deferred jobs for which their queues have room, oldest first."""
    for queue, waiting in draft.run.pacing.deferred.items():
        for branch_id in waiting:
            if not draft.run.pacing.has_room(queue):
                break
            branch = draft.branch(branch_id)
            assert isinstance(branch.at, Working)
            if not branch.is_stopping:  # Otherwise the watchdog ends the job.
                dispatch(draft, branch_id, branch.at.step)


def dispatch(draft: RunDraft, branch_id: str, step: StepState) -> None:
    spec, branch, node = draft.spec, draft.branch(branch_id), draft.node(branch_id, step)
    outputs, results = _visible(draft, branch)
    conversations, worker = (branch.conversations, branch.worker) if node.session else ({}, None)
    workdir, options, is_away, is_shared, placement_query = place_step(draft, branch, step)
    worktree, agent, agent_queue = workdir.worktree, None, None
    # A retry may not have reached the kept steps of the other branches that share the worktree.
    kept = None
    if worktree and is_shared and not branch.is_fresh:
        kept = spec.kept_worktrees.get(worktree.name)
        worktree = kept if kept and worktree.is_behind(kept) else worktree
    if step.grant and (saved := step.grant.conversation):
        conversations, worker = {SAVED: saved}, saved.worker
        worktree = worktree if worktree and worktree.latest else saved.worktree
    if step.conversation:
        conversations, worker = {HELD: step.conversation}, step.conversation.worker
    if is_away:
        worker = workdir.worker or (worker if spec.session else None)
        graph = spec.program.graphs[branch.graph]
        if placement_query is None or placement_query.kind == "volunteer":
            agent = step.agent or needed_agent(graph, step, options.agent, or_later=not worker)
        if agent and step.agent and not (worker or step.worker):
            agent_queue = AgentQueue(options.place, agent, branch_id != ROOT, options.priority)
    is_movable = not (worker or placement_query or (is_away and is_shared))
    if is_movable and step.worker:
        # A step that a worker has once returned for lack of the agent could go round for ever.
        worker, is_movable = step.worker, step.agent is None
    name = _queue_name(options, worker, agent_queue, is_branch=branch_id != ROOT, is_away=is_away)
    queue, needs = str(name), agent_queue.agent if agent_queue else None
    # A deferred job keeps its id, but is made anew, since its worker may have changed meanwhile.
    deferred = branch.at if isinstance(branch.at, Working) else None
    job_id = deferred.job if deferred else f"{draft.run.id}.{draft.run.jobs + 1}"
    pacing = None
    if name.bulk or (name.priority != "normal" and branch_id != ROOT):
        pacing = draft.run.pacing.for_next_job(
            queue, step.node, draft.run.busy, was_deferred=bool(deferred)
        )
    workdir_ref = workdir.workdir_ref if is_away else None
    draft.move(branch_id, Working(step, job_id, queue, workdir_ref=workdir_ref, pacing=pacing))
    if not (deferred and deferred.queue == queue):
        draft.emit(StepQueuedEvent(kind=node.kind, queue=queue, needs=needs), ref(branch_id, step))
    if pacing == "deferred":
        return
    # These nodes' own timeout is for their wait, not for their function.
    timeout = None if node.traits.waits else node.timeout
    is_role_loop_node = branch.graph in spec.program.plans
    graph_key = PRESET if is_role_loop_node else branch.graph
    inline_nodes = {}
    if (
        graph_key != PRESET
        and _is_far_from_step_limit(draft)
        and not (is_away or worktree or placement_query or step.step_input)
    ):
        inline_nodes = inline_steps.inline_nodes(
            spec.program.graphs[branch.graph], step.node, branch.join
        )
    job = Job(
        id=job_id,
        key=f"{spec.first_run or draft.run.id}:{branch_id}:{step.ordinal}",
        step=draft.labelled(ref(branch_id, step)),
        node=node,
        graph=graph_key,
        options=options,
        input=branch.input,
        timeout=spec.options.step_timeout if timeout is None else timeout,
        attempts=node.attempts or spec.options.attempts,
        code=None if is_role_loop_node else spec.program.code,
        preset_plan=spec.program.plans.get(node.subflow or "", ""),
        is_in_flow=is_role_loop_node,
        item=draft.branch(placement_query.branch).item if placement_query else branch.item,
        outputs=outputs,
        results=results,
        visits=branch.visits,
        branches=branch.gathered,
        step_input=step.step_input,
        conversations=conversations,
        worktree=worktree,
        shares_worktree=is_shared,
        has_all_kept_files=kept is not None,
        is_last_in_directory=workdir.workdir_ref.branch == branch_id
        and _is_last(branch, node, step),
        workdir_ref=workdir_ref,
        placement_query=placement_query,
        agent=agent,
        queue_agent=needs,
        left_behind=None if worktree else workdir.left_behind,
        needs_files=workdir.has_work,
        inline_nodes=inline_nodes,
        in_limited_fork=is_limited(draft, branch),
        agent_cwd=spec.continuation.cwd if spec.continuation else "",
        is_awaited=pacing == "awaited",
        losses=step.lost,
        cost_name=cost_name(spec) if node.traits.is_paid else "",
        loop_name=spec.loop_name,
        loop=spec.loop,
        loop_item=spec.loop_item,
        may_hold=spec.may_hold,
        is_movable=is_movable,
        was_cut_short=step.was_cut_short and not step.correction,
        correction=step.correction,
    )
    draft.effects.append(DispatchJob(queue, job))
    # Deferred jobs come a few at a time, and slow watches of a dead worker's would add up.
    every = _WATCH_SECONDS if deferred else _watch_seconds(draft, branch)
    if worker:
        watch = WatchJob(
            job.id,
            branch_id,
            queue,
            worker=worker,
            outwaits_drain=is_away and is_shared,
            every=every,
        )
        draft.send_to_self(watch, draft.now + every / 2)
    if agent_queue:
        draft.send_to_self(WatchJob(job.id, branch_id, queue, agent_queue=agent_queue, every=every))


def _queue_name(
    options: ResolvedOptions,
    worker: str | None,
    agent_queue: AgentQueue | None,
    *,
    is_branch: bool,
    is_away: bool,
) -> QueueName:
    if worker:
        return QueueName.of_worker(worker, bulk=is_away and is_branch, priority=options.priority)
    if agent_queue:
        return QueueName.parse(agent_queue.queue)
    return QueueName.of_place(options.place, bulk=is_branch, priority=options.priority)


def _is_last(branch: BranchState, node: Node, step: StepState) -> bool:
    if node.traits.waits and step.step_input is None:
        return False
    return node.edge is None or (isinstance(node.edge, NextEdge) and node.edge.to == branch.join)


def _is_far_from_step_limit(draft: RunDraft) -> bool:
    """Near the run's step limit no steps run inline, so that each is counted before the next."""
    run = draft.run
    left = draft.spec.options.max_steps - (run.steps - run.kept_steps)
    return left > (inline_steps.MOST_STEPS + 1) * (run.busy + 1)


def _watch_seconds(draft: RunDraft, branch: BranchState) -> float:
    """Watch less often in a wide fork, so that its waiting jobs do not overload the coordinator."""
    at = draft.position(branch.parent) if branch.parent is not None else None
    crowd = max(draft.run.busy, at.opened - at.closed if isinstance(at, Forked) else 0)
    return max(_WATCH_SECONDS, crowd / _WATCHES_PER_SECOND)


def _visible(
    draft: RunDraft, branch: BranchState
) -> tuple[dict[str, Value], dict[str, StepSummary]]:
    if branch.parent is None or branch.join is None:
        return branch.outputs, branch.results
    outputs, results = _visible(draft, draft.branch(branch.parent))
    return outputs | branch.outputs, results | branch.results
