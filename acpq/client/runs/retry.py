"""What a retry keeps of the run before it. No I/O.

A step's place is its `walking_order`: an ordinal, then an index and an ordinal for each branch
that it lies in.
"""

from collections.abc import Callable, Iterable, Sequence
from sys import maxsize

from msgspec.structs import replace

from acpq.errors import UsageError, suggest
from acpq.history.journal import RunHistory, walking_order
from acpq.rules.loop_budgets import budget_for_run
from acpq.wire.graph import ForkEdge, Graph, Node, Program, targets
from acpq.wire.loops import Loop
from acpq.wire.runs import AttemptFinished, Done, RunSpec

StepOrder = tuple[int, ...]


def retried(earlier: str, history: RunHistory, from_node: str | None) -> RunSpec:
    """The spec of a run that takes over the steps that stand, for as long as its path is the same.

    A failure stands only if the run went on from it to a success, which redoing it would void.
    """
    steps, failed = _steps(history), _failed_branches(history)
    redone = _last_steps_of(history, from_node) if from_node else []
    if history.head.status == "completed" and not from_node:
        redone = [walking_order(b, maxsize) for b in failed if _is_collected(history, b)]
        if not redone:
            raise UsageError(f"the run {earlier} completed; to redo a part of it, use --from NODE")
    steps = _before(steps, redone)
    successes = [_place(f) for f in steps if f.final and f.result.outcome == "ok"]
    is_passed = _comes_before_any([*successes, *(redone if from_node else ())])
    reusable = [f for f in steps if f.result.outcome == "ok" or is_passed(_place(f))]
    # A subflow that was begun after a failure is void once that failure is redone.
    failures = [f.step for f in steps if f.result.outcome != "ok" and not is_passed(_place(f))]
    void_after = {step.branch: step.ordinal for step in reversed(failures)}
    reusable = [f for f in reusable if f.step.ordinal <= void_after.get(f.step.branch, maxsize)]
    return replace(
        history.spec,
        kept=_with_costs_counted(history, reusable),
        written_off=tuple(b for b in failed if is_passed(walking_order(b, maxsize))),
        retry_of=earlier,
        first_run=history.spec.first_run or earlier,
    )


def _with_costs_counted(
    history: RunHistory, kept: Sequence[AttemptFinished]
) -> tuple[AttemptFinished, ...]:
    """An agent's running total includes the steps that are redone, which are counted already."""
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
    """Corrected code must still lead to each step that is kept, or it would be paid for again."""
    finals = {_place(finished): finished for finished in kept if finished.final}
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
        elif (source := _source(graph, finals, _place(finished))) and step.node not in _successors(
            source, is_in_branch=step.ordinal == 0
        ):
            raise _misfit(f"{source.name} no longer leads to {step.node}", step.node)


def _misfit(reason: str, node: str) -> UsageError:
    return UsageError(
        f"the flow no longer fits: {reason}; undo that, or go back with --from {node}"
    )


def _source(
    graph: Graph, finals: dict[StepOrder, AttemptFinished], place: StepOrder
) -> Node | None:
    """The node whose edge led to the step at this place."""
    *branch, ordinal = place if place[-1] else (*place[:-3], place[-3] + 1)
    # The fork after a subflow takes an ordinal of its own.
    before = finals.get((*branch, ordinal - 1)) or finals.get((*branch, ordinal - 2))
    return graph.nodes.get(before.step.node) if before else None


def _successors(node: Node, *, is_in_branch: bool) -> list[str]:
    if isinstance(node.edge, ForkEdge):
        return node.edge.to if is_in_branch else [node.edge.join]
    return [] if is_in_branch else targets(node.edge)


def _place(finished: AttemptFinished) -> StepOrder:
    return walking_order(finished.step.branch, finished.step.ordinal)


def _steps(history: RunHistory) -> list[AttemptFinished]:
    """The steps that ended, and those that the run had taken over but did not get to."""
    ended = [
        f
        for f in history.finished
        if f.final or (f.halfway and history.node(f.step.branch, f.step.node).subflow)
        if f.result.outcome != "cancelled"
    ]
    taken_over = _before(history.spec.kept, [_place(f) for f in ended if not f.kept])
    return list({(_place(f), f.halfway): f for f in (*taken_over, *ended)}.values())


def _failed_branches(history: RunHistory) -> list[str]:
    """Of forks. Those that the run had written off, but did not get to, count too."""
    failed = [b for b, opened in history.branches.items() if opened.join and _failed(history, b)]
    return failed + [b for b in history.spec.written_off if b not in history.branches]


def _failed(history: RunHistory, branch: str) -> bool:
    return isinstance(at := history.positions.get(branch), Done) and at.outcome != "ok"


def _is_collected(history: RunHistory, branch: str) -> bool:
    """Whether a join got its failure, and the run's outcome rests on that join."""
    while branch := branch.rpartition("/")[0]:
        if branch not in history.branches or _failed(history, branch):
            return False
    return True


def _last_steps_of(history: RunHistory, node: str) -> list[StepOrder]:
    """The node's latest step in each branch under the latest step of the root that has one."""
    ran = [f for f in history.finished if f.final or f.halfway]
    latest = {f.step.branch: _place(f) for f in ran if f.step.node == node}.values()
    if not latest:
        raise UsageError(f"{node!r} did not run; {suggest(node, {f.step.node for f in ran})}")
    lap = max(latest)[0]
    return [place for place in latest if place[0] == lap]


def _comes_before_any(places: Iterable[StepOrder]) -> Callable[[StepOrder], bool]:
    """A test of whether one of these steps depends on another."""
    furthest: dict[StepOrder, int] = {}
    for place in places:
        for end in range(0, len(place), 2):
            furthest[place[:end]] = max(furthest.get(place[:end], 0), place[end])
    return lambda place: any(
        place[end] < furthest.get(place[:end], 0) for end in range(0, len(place), 2)
    )


def _before(steps: Sequence[AttemptFinished], redone: Iterable[StepOrder]) -> list[AttemptFinished]:
    """The steps that depend on none of those redone."""
    # For each branch, the first ordinal that is void, and a step that led to a void branch.
    void: dict[StepOrder, int] = {}
    callers: set[StepOrder] = set()
    for place in redone:
        for end in range(len(place) - 1, -1, -2):
            is_own = end == len(place) - 1
            first = place[end] + (not is_own)
            void[place[:end]] = min(void.get(place[:end], first), first)
            callers.add(place[: end + 1])
    subflows = {_place(f) for f in steps if f.halfway}

    def stands(finished: AttemptFinished) -> bool:
        place = _place(finished)
        if finished.final and place in callers and place in subflows:
            return False
        return all(
            place[end] < void.get(place[:end], place[end] + 1) for end in range(0, len(place), 2)
        )

    return [finished for finished in steps if stands(finished)]
