"""A run's state, and what each record does to it."""

from collections.abc import MutableMapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from acpq.wire.graph import ForkEdge
from acpq.wire.holds import HeldSteps, Hold
from acpq.wire.jobs import HELD, CheckpointAnswer, StepSummary
from acpq.wire.outcomes import NO_USAGE, RunStatus, Usage
from acpq.wire.placement import WorkdirRef
from acpq.wire.queues import QueueName
from acpq.wire.runs import (
    AtCheckpoint,
    AttemptFinished,
    BranchesJoined,
    BranchMoved,
    BranchOpened,
    BranchPosition,
    BranchStopping,
    Delayed,
    Done,
    Forked,
    InForkQueue,
    InLane,
    InSubflow,
    OnHold,
    RunAccepted,
    RunCleaned,
    RunEnded,
    RunHead,
    RunRecord,
    RunSpec,
    RunStopping,
    SubmitAbandoned,
    TurnsStopped,
    Working,
)
from acpq.wire.sessions import Conversation
from acpq.wire.values import ForkItem, Value
from acpq_coordinator.runs import workdirs
from acpq_coordinator.runs.pacing import QueuePacing

ROOT = ""


class BranchState(Struct, frozen=True):
    """A path through a graph, one step at a time. Its outputs and results are its own only."""

    id: str
    graph: str
    parent: str | None
    join: str | None
    input: Value
    item: ForkItem | None
    is_fresh: bool  # has run a step itself, so the retried run's later results are not reused
    at: BranchPosition | None = None  # None only within a decision
    is_stopping: bool = False
    outputs: dict[str, Value] = {}
    results: dict[str, StepSummary] = {}
    last: StepSummary = StepSummary("ok")
    gathered: list[StepSummary] | None = None  # the children's results, while at a join
    conversations: dict[str, Conversation] = {}
    worker: str | None = None  # where its conversations are live
    dirs: workdirs.BranchDirs = workdirs.BranchDirs()
    working_children: int = 0
    busy_children: int = 0
    failed_branches: int = 0  # failed branches that its forks, or its descendants', collected
    label: str | None = None  # as in `StepRef`
    visits: dict[str, int] = {}  # how many steps each node has finished
    fork_keys: tuple[str, ...] = ()  # the keys of the fork that follows its last step

    @property
    def is_working(self) -> bool:
        """Whether this branch or a descendant has a job other than the check of an answer."""
        if isinstance(at := self.at, Working):
            return not (at.waits_for or isinstance(at.step.step_input, CheckpointAnswer))
        return self.working_children > 0

    @property
    def is_busy(self) -> bool:
        """Whether this branch or a descendant works, or waits but not for a person or on hold."""
        is_held = isinstance(self.at, Delayed | InLane) or _wants_place(self.at)
        return is_held or self.is_working or self.busy_children > 0


class KeptKey(NamedTuple):
    branch: str
    ordinal: int
    halfway: bool


class RunFacts(Struct, frozen=True):
    id: str
    spec: RunSpec | None = None
    created: float = 0.0
    kept: dict[KeptKey, AttemptFinished] = {}
    written_off: frozenset[str] = frozenset()
    jobs: int = 0  # how many were sent, which gives the next job its number
    steps: int = 0
    kept_steps: int = 0
    has_started: bool = False
    has_changes: bool = False
    usage: Usage = NO_USAGE
    running_cost: float = 0.0  # of the attempts under way, which `usage` lacks
    busy: int = 0  # branches whose step is delayed, queued or working
    asking: int = 0  # branches at a checkpoint
    holds: dict[Hold, int] = {}  # how many branches have each hold
    logins_asked: frozenset[str] = frozenset()  # the approvals that holds have named
    fork_queue: tuple[str, ...] = ()  # branches that wait for a place in a fork, oldest first
    pacing: QueuePacing = QueuePacing()
    failed_branches: int = 0  # the root's
    abandoned: dict[str, str] = {}  # why each submitter gave up before the run was accepted
    turns_stopped: TurnsStopped | None = None
    halted: RunStopping | None = None
    ended: RunEnded | None = None
    is_cleaned: bool = False

    @property
    def status(self) -> RunStatus:
        if self.ended:
            return self.ended.status
        if (self.asking or self.holds) and not self.busy:
            return "waiting"
        return "running" if self.has_started else "queued"

    @property
    def waits_for_people(self) -> bool:
        """Whether nothing happens until a person answers."""
        return self.status == "waiting" and all(hold.approval for hold in self.holds)

    @property
    def cost(self) -> float:
        return round((self.usage.cost or 0) + self.running_cost, 9)

    @property
    def usage_so_far(self) -> Usage:
        return replace(self.usage, cost=self.cost) if self.running_cost else self.usage

    def head(self) -> RunHead:
        if (spec := self.spec) is None:
            return RunHead(
                self.status, kind="", name="", agent="", cwd="", created=0, cleaned=self.is_cleaned
            )
        return RunHead(
            self.status,
            spec.kind,
            spec.name,
            spec.options.agent,
            spec.options.cwd,
            self.created,
            self.steps,
            self.usage_so_far,
            self.ended.failure if self.ended else None,
            spec.session,
            spec.retry_of,
            spec.options.environment,
            has_changes=self.has_changes,
            loop=spec.loop,
            failed_branches=self.failed_branches,
            continuation_of=spec.continuation.run if spec.continuation else None,
            owner=spec.options.owner,
            deferred={queue: len(waiting) for queue, waiting in self.pacing.deferred.items()},
            holds=tuple(HeldSteps(*each) for each in self.holds.items()),
        )


# A forgotten branch is set to None, since a draft's overlay cannot delete.
Branches = MutableMapping[str, BranchState | None]


class RunState(NamedTuple):
    run: RunFacts
    branches: Branches


def child_id(parent: str, ordinal: int, index: int) -> str:
    return f"{parent}/{ordinal}.{index}".removeprefix("/")


def children(branch: BranchState) -> list[str]:
    if isinstance(branch.at, Forked):
        return [child_id(branch.id, branch.at.step.ordinal, n) for n in range(branch.at.opened)]
    return [branch.at.child] if isinstance(branch.at, InSubflow) else []


def find(branches: Branches, branch_id: str) -> BranchState:
    branch = branches[branch_id]
    assert branch is not None
    return branch


def apply(run: RunFacts, branches: Branches, record: RunRecord, now: float) -> RunFacts:
    """Change `branches`, and return the run as it now is."""
    match record:
        case BranchMoved():
            return _move(run, branches, find(branches, record.branch), record.to)
        case AttemptFinished():
            return _finish(run, branches, record)
        case BranchOpened():
            _open(run, branches, record)
        case BranchesJoined():
            _join_children(branches, find(branches, record.branch))
            return replace(run, failed_branches=find(branches, ROOT).failed_branches)
        case BranchStopping():
            branches[record.branch] = replace(find(branches, record.branch), is_stopping=True)
        case RunAccepted(spec):
            kept = {KeptKey(k.step.branch, k.step.ordinal, k.halfway): k for k in spec.kept}
            written_off = frozenset(spec.written_off)
            return replace(run, spec=spec, created=now, kept=kept, written_off=written_off)
        case SubmitAbandoned(submitter, reason):
            return replace(run, abandoned=run.abandoned | {submitter: reason})
        case TurnsStopped():
            return replace(run, turns_stopped=record)
        case RunStopping():
            return replace(run, halted=record)
        case RunEnded():
            return replace(run, ended=record)
        case RunCleaned():
            return RunFacts(run.id, ended=RunEnded(record.status), is_cleaned=True)
    return run


def _open(run: RunFacts, branches: Branches, record: BranchOpened) -> None:
    assert run.spec is not None
    parent = None if record.parent is None else find(branches, record.parent)
    # A fork's branches see what their parent sees. A subflow starts afresh.
    sharer, earlier = parent if record.join else None, run.spec.continuation
    branches[record.branch] = BranchState(
        record.branch,
        record.graph,
        record.parent,
        record.join,
        input=record.input or (sharer.input if sharer else run.spec.input),
        item=record.item or (sharer.item if sharer else None),
        is_fresh=parent is not None and parent.is_fresh,
        dirs=_dirs(run.id, run.spec, record, parent),
        label=record.label,
        conversations=earlier.conversations if earlier and parent is None else {},
    )


def _dirs(
    run: str, spec: RunSpec, opened: BranchOpened, parent: BranchState | None
) -> workdirs.BranchDirs:
    if parent is None:
        return workdirs.of_root(run, spec, opened.branch)
    assert isinstance(parent.at, Forked | InSubflow)
    node = spec.program.graphs[parent.graph].nodes[parent.at.step.node]
    if isinstance(parent.at, InSubflow):
        return workdirs.of_subflow(parent.dirs, has_placement=node.placement is not None)
    assert isinstance(node.edge, ForkEdge)
    return workdirs.of_fork(run, spec, opened, parent.dirs, node.edge)


def _move(
    run: RunFacts, branches: Branches, branch: BranchState, to: BranchPosition | None
) -> RunFacts:
    _put_and_count(branches, branch, replace(branch, at=to))
    was, active = branch.at, (Delayed, InLane, InForkQueue, Working)
    if _wants_place(was) and not _wants_place(to):
        run = replace(run, fork_queue=tuple(each for each in run.fork_queue if each != branch.id))
    if _wants_place(to) and not _wants_place(was):
        run = replace(run, fork_queue=(*run.fork_queue, branch.id))
    for position, change in ((was, -1), (to, 1)):
        if isinstance(position, OnHold):
            holds = run.holds | {position.hold: run.holds.get(position.hold, 0) + change}
            run = replace(run, holds={hold: count for hold, count in holds.items() if count})
    is_new_job = isinstance(to, Working) and not (isinstance(was, Working) and was.job == to.job)
    return replace(
        run,
        jobs=run.jobs + is_new_job,
        pacing=run.pacing.after_move(branch.id, was, to),
        busy=run.busy + isinstance(to, active) - isinstance(was, active),
        asking=run.asking + isinstance(to, AtCheckpoint) - isinstance(was, AtCheckpoint),
        running_cost=round(run.running_cost + _cost(to) - _cost(was), 9),
    )


def _put_and_count(branches: Branches, before: BranchState, after: BranchState) -> None:
    """Update the ancestors' counts too, so that no decision has to look at all children."""
    branches[after.id] = after
    working, busy = after.is_working - before.is_working, after.is_busy - before.is_busy
    if after.parent is not None and (working or busy):
        parent = find(branches, after.parent)
        working, busy = parent.working_children + working, parent.busy_children + busy
        _put_and_count(
            branches, parent, replace(parent, working_children=working, busy_children=busy)
        )


def _wants_place(at: BranchPosition | None) -> bool:
    return isinstance(at, InForkQueue) or (isinstance(at, Working) and at.waits_for == "place")


def _cost(position: BranchPosition | None) -> float:
    return position.cost if isinstance(position, Working) else 0.0


def _finish(run: RunFacts, branches: Branches, record: AttemptFinished) -> RunFacts:
    step, result = record.step, record.result
    _update_workdirs(branches, find(branches, step.branch), record)
    if result.hold and result.hold.approval:
        run = replace(run, logins_asked=run.logins_asked | {result.hold.approval})
    if result.worktree:
        run = replace(run, has_changes=run.has_changes or result.worktree.has_changes)
    branch = find(branches, step.branch)
    if result.worktree or result.origin or result.workdir_ref or branch.dirs.last:
        branch = replace(branch, dirs=workdirs.after_step(branch.dirs, result))
    if record.kept:
        run = replace(run, kept_steps=run.kept_steps + record.final)
    else:
        branch = replace(branch, is_fresh=branch.is_fresh or result.outcome != "cancelled")
        run = replace(run, usage=run.usage + result.usage)
    if result.conversations:
        conversations = branch.conversations | result.conversations
        conversations.pop(HELD, None)
        worker = branch.worker if result.workdir_ref else result.worker
        branch = replace(branch, conversations=conversations, worker=worker)
    if result.outcome in ("lost", "moved"):
        branch = replace(branch, worker=None)
    if record.final:
        cost = 0.0 if result.outcome == "ok" else result.usage.cost or 0.0
        summary = StepSummary(
            result.outcome, None, result.failure, step.attempt, result.stop_reason, cost=cost
        )
        branch = replace(
            branch,
            results=branch.results | {step.node: summary},
            last=replace(summary, output=result.output),
            gathered=None,
            visits=branch.visits | {step.node: branch.visits.get(step.node, 0) + 1},
            fork_keys=result.edge_value.keys if result.edge_value else (),
        )
        if result.outcome == "ok" and result.output is not None:
            branch = replace(branch, outputs=branch.outputs | {step.node: result.output})
    run = replace(run, pacing=run.pacing.after_attempt(record))
    run = replace(run, has_started=True, steps=run.steps + record.final)
    return _move(run, branches, branch, None)


def _update_workdirs(branches: Branches, branch: BranchState, record: AttemptFinished) -> None:
    result, is_new_work = record.result, record.final and not record.kept
    at = branch.at if isinstance(branch.at, Working) else None
    workdir_ref = result.workdir_ref or (at and at.workdir_ref)
    if workdir_ref or result.worktree:
        workdir_ref = workdir_ref or WorkdirRef(branch.dirs.owner, branch.dirs.key)
        owner, pinned_to = (
            find(branches, workdir_ref.branch),
            QueueName.parse(at.queue).worker if at else None,
        )
        dirs = workdirs.after_use(
            owner.dirs, workdir_ref, result, pinned_to, is_new_work=is_new_work
        )
        branches[owner.id] = replace(owner, dirs=dirs)
    redirect = result.redirect
    query, placement = (redirect.placement_query, redirect.placement) if redirect else (None, None)
    if placement and query and query.kind == "locate_branch":
        owner = find(branches, query.branch)
        branches[owner.id] = replace(owner, dirs=workdirs.after_locating(owner.dirs, placement))


def _join_children(branches: Branches, parent: BranchState) -> None:
    closed = [find(branches, child) for child in children(parent)]
    parent = replace(parent, is_fresh=parent.is_fresh or any(child.is_fresh for child in closed))
    # How far the siblings of a failed branch had got is chance, which no later step should see.
    if isinstance(parent.at, Forked) and not parent.at.failure:
        outputs, results = dict(parent.outputs), dict(parent.results)
        for child in closed:
            outputs |= child.outputs
            results |= child.results
        gathered = [replace(_final_summary(c), worktree=c.dirs.worktree) for c in closed]
        parent = replace(parent, outputs=outputs, results=results, gathered=gathered)
    child_dirs, is_fork = [child.dirs for child in closed], isinstance(parent.at, Forked)
    if not (isinstance(parent.at, Forked) and (parent.at.failure or parent.at.is_won)):
        failed = sum(c.failed_branches if c.at == Done("ok") else is_fork for c in closed)
        parent = replace(parent, failed_branches=parent.failed_branches + failed)
    dirs = workdirs.after_gathering(parent.dirs, child_dirs, is_fork=is_fork)
    branches[parent.id] = replace(parent, at=None, dirs=dirs)
    for child in closed:
        if isinstance(branches, dict):
            del branches[child.id]
        else:
            branches[child.id] = None


def _final_summary(branch: BranchState) -> StepSummary:
    assert isinstance(branch.at, Done)
    if branch.at.outcome == "ok":
        return branch.last
    done, last = branch.at, branch.last
    return StepSummary(done.outcome, failure=done.failure, attempt=last.attempt, cost=last.cost)
