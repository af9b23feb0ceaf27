"""Which steps of the earlier run a retry keeps. No I/O.

A step's order is its `walking_order`: an ordinal, then an index and an ordinal for each branch
that it lies in.
"""

from collections.abc import Callable, Iterable, Sequence
from sys import maxsize

from msgspec.structs import replace

from acpq.errors import UsageError, suggest
from acpq.history.journal import RunHistory, walking_order
from acpq.history.last_turns import with_cost_counted
from acpq.rules.loop_budgets import budget_for_run
from acpq.wire.graph import ForkEdge, Graph, Node, Program, targets
from acpq.wire.loops import Loop
from acpq.wire.runs import AttemptFinished, Continuation, Done, RunSpec
from acpq.wire.worktrees import Worktree

StepOrder = tuple[int, ...]


def retried(earlier: str, history: RunHistory, from_node: str | None) -> RunSpec:
    """The spec of a run that reuses the kept steps for as long as it takes the same path.

    A failed step runs again, unless the flow handled the failure and a later step succeeded.
    """
    steps, failed = _steps(history), _failed_branches(history)
    redone = _last_steps_of(history, from_node) if from_node else []
    if history.head.status == "completed" and not from_node:
        redone = [walking_order(b, maxsize) for b in failed if _is_collected(history, b)]
        if not redone:
            raise UsageError(f"the run {earlier} completed; to redo a part of it, use --from NODE")
    steps = _before(steps, redone)
    successes = [_order(f) for f in steps if f.final and f.result.outcome == "ok"]
    is_passed = _comes_before_any([*successes, *(redone if from_node else ())])
    reusable = [f for f in steps if f.result.outcome == "ok" or is_passed(_order(f))]
    # A subflow that began after a failed step is dropped when that step runs again.
    failures = [f.step for f in steps if f.result.outcome != "ok" and not is_passed(_order(f))]
    void_after = {step.branch: step.ordinal for step in reversed(failures)}
    reusable = [f for f in reusable if f.step.ordinal <= void_after.get(f.step.branch, maxsize)]
    return replace(
        history.spec,
        kept=_with_costs_counted(history, reusable),
        kept_worktrees=_newest_worktrees(reusable),
        written_off=tuple(b for b in failed if is_passed(walking_order(b, maxsize))),
        retry_of=earlier,
        continuation=_with_cost_of_failed_turn(history),
        first_run=history.spec.first_run or earlier,
    )


def _newest_worktrees(kept: Sequence[AttemptFinished]) -> dict[str, Worktree]:
    newest: dict[str, Worktree] = {}
    for finished in kept:
        if saved := finished.result.worktree:
            known = newest.get(saved.name, saved)
            newest[saved.name] = known if saved.is_behind(known) else saved
    return newest


def _with_costs_counted(
    history: RunHistory, kept: Sequence[AttemptFinished]
) -> tuple[AttemptFinished, ...]:
    """Carry over each agent's latest reported total, so that no cost is counted twice."""
    counted = {
        conversation.agent_session: conversation.reported_cost
        for finished in (*history.spec.kept, *history.finished)
        for conversation in finished.result.conversations.values()
    }

    def updated(finished: AttemptFinished) -> AttemptFinished:
        conversations = {
            key: replace(conversation, reported_cost=counted[conversation.agent_session])
            for key, conversation in finished.result.conversations.items()
        }
        return replace(finished, result=replace(finished.result, conversations=conversations))

    return tuple(map(updated, kept))


def _with_cost_of_failed_turn(history: RunHistory) -> Continuation | None:
    if (continuation := history.spec.continuation) is None:
        return None
    before = continuation.conversations
    counted = {key: with_cost_counted(history, each) for key, each in before.items()}
    return replace(continuation, conversations=counted)


def budget_in_loop(loop: Loop, earlier: RunSpec, given: float | None, now: float) -> float | None:
    """The budget for a retry of a loop's run, which spends from the loop's budgets too."""
    if loop.ended and given is not None:
        return given
    own = earlier.options.budget if earlier.retry_of else loop.plan.spec.options.budget
    budget = budget_for_run(loop, own if given is None else given, now)
    if budget is not None and budget <= 0:
        advice = "give --budget" if loop.ended else "raise the loop's --budget or --daily-budget"
        raise UsageError(f"the budget of the run's loop {loop.plan.name} is spent; {advice}")
    return budget


def check_fit(history: RunHistory, kept: Sequence[AttemptFinished], program: Program) -> None:
    """Corrected code must still lead to each kept step, or that step would be paid for again."""
    finals = {_order(finished): finished for finished in kept if finished.final}
    for finished in kept:
        step = finished.step
        if (opened := history.branches.get(step.branch)) is None:
            continue
        is_main = opened.graph == history.spec.program.main
        graph = program.graphs.get(program.main if is_main else opened.graph)
        kind = history.node(step.branch, step.node).kind
        if not graph or step.node not in graph.nodes or graph.nodes[step.node].kind != kind:
            raise _misfit(f"its {kind} node {step.node} is gone", step.node)
        if step.ordinal == 0 and not opened.join:
            if graph.start != step.node:
                raise _misfit(f"it started at {step.node}, and now at {graph.start}", step.node)
        elif (source := _source(graph, finals, _order(finished))) and step.node not in _successors(
            source, is_in_branch=step.ordinal == 0
        ):
            raise _misfit(f"{source.name} no longer leads to {step.node}", step.node)


def _misfit(reason: str, node: str) -> UsageError:
    return UsageError(
        f"the flow no longer fits: {reason}; undo that, or go back with --from {node}"
    )


def _source(
    graph: Graph, finals: dict[StepOrder, AttemptFinished], order: StepOrder
) -> Node | None:
    """The node whose edge led to the step with this order."""
    *branch, ordinal = order if order[-1] else (*order[:-3], order[-3] + 1)
    # The fork after a subflow takes an ordinal of its own.
    before = finals.get((*branch, ordinal - 1)) or finals.get((*branch, ordinal - 2))
    return graph.nodes.get(before.step.node) if before else None


def _successors(node: Node, *, is_in_branch: bool) -> list[str]:
    if isinstance(node.edge, ForkEdge):
        return node.edge.to if is_in_branch else [node.edge.join]
    return [] if is_in_branch else targets(node.edge)


def _order(finished: AttemptFinished) -> StepOrder:
    return walking_order(finished.step.branch, finished.step.ordinal)


def _steps(history: RunHistory) -> list[AttemptFinished]:
    """The steps that ended, and those that the run kept from an earlier run but did not reach."""
    ended = [
        f
        for f in history.finished
        if f.final or (f.halfway and history.node(f.step.branch, f.step.node).subflow)
        if f.result.outcome != "cancelled"
    ]
    taken_over = _before(history.spec.kept, [_order(f) for f in ended if not f.kept])
    return list({(_order(f), f.halfway): f for f in (*taken_over, *ended)}.values())


def _failed_branches(history: RunHistory) -> list[str]:
    """The failed branches of forks, with those kept from an earlier run and not reached again."""
    failed = [b for b, opened in history.branches.items() if opened.join and _failed(history, b)]
    return failed + [b for b in history.spec.written_off if b not in history.branches]


def _failed(history: RunHistory, branch: str) -> bool:
    return isinstance(at := history.positions.get(branch), Done) and at.outcome != "ok"


def _is_collected(history: RunHistory, branch: str) -> bool:
    """Whether a join collected the branch's failure, and no enclosing branch failed."""
    while branch := branch.rpartition("/")[0]:
        if branch not in history.branches or _failed(history, branch):
            return False
    return True


def _last_steps_of(history: RunHistory, node: str) -> list[StepOrder]:
    """The node's latest step in each branch, within the last root step under which it ran."""
    ran = [f for f in history.finished if f.final or f.halfway]
    latest = {f.step.branch: _order(f) for f in ran if f.step.node == node}.values()
    if not latest:
        raise UsageError(f"{node!r} did not run; {suggest(node, {f.step.node for f in ran})}")
    root_step = max(latest)[0]
    return [order for order in latest if order[0] == root_step]


def _comes_before_any(orders: Iterable[StepOrder]) -> Callable[[StepOrder], bool]:
    """Gives a function that says whether any of these steps depends on a given step."""
    furthest: dict[StepOrder, int] = {}
    for order in orders:
        for end in range(0, len(order), 2):
            furthest[order[:end]] = max(furthest.get(order[:end], 0), order[end])
    return lambda order: any(
        order[end] < furthest.get(order[:end], 0) for end in range(0, len(order), 2)
    )


def _before(steps: Sequence[AttemptFinished], redone: Iterable[StepOrder]) -> list[AttemptFinished]:
    """The steps that depend on no step that runs again."""
    # `void` has each branch's first dropped ordinal. `callers` has the steps that led to those.
    void: dict[StepOrder, int] = {}
    callers: set[StepOrder] = set()
    for order in redone:
        for end in range(len(order) - 1, -1, -2):
            is_own = end == len(order) - 1
            first = order[end] + (not is_own)
            void[order[:end]] = min(void.get(order[:end], first), first)
            callers.add(order[: end + 1])
    subflows = {_order(f) for f in steps if f.halfway}

    def is_kept(finished: AttemptFinished) -> bool:
        order = _order(finished)
        if finished.final and order in callers and order in subflows:
            return False
        return all(
            order[end] < void.get(order[:end], order[end] + 1) for end in range(0, len(order), 2)
        )

    return [finished for finished in steps if is_kept(finished)]
