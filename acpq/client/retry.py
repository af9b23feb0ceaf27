"""What a retry keeps of the run before it. No I/O."""

from collections.abc import Iterable, Sequence

from acpq.client.history import History, walking_order
from acpq.errors import UsageError, suggest
from acpq.wire.graph import Program
from acpq.wire.runs import Finished

Key = tuple[str, int, bool]


def steps_to_keep(history: History, from_node: str | None) -> tuple[Finished, ...]:
    """The steps that stand. The new run takes them over for as long as its path is the same."""
    # Steps that the run itself had taken over, but had not got to when it ended.
    done_anew = [finished for finished in history.finished if not finished.kept]
    kept = {_key(f): f for f in _before(history.spec.kept, done_anew)}
    for finished in history.finished:
        if finished.final or (finished.halfway and _node_kind(history, finished) == "subflow"):
            kept[_key(finished)] = finished
    # A failure stays only if the flow dealt with it; the new run sees to that.
    standing = [f for f in kept.values() if f.result.outcome == "ok" or _was_handled(f, kept)]
    if from_node is None:
        return tuple(standing)
    ran = [f for f in history.finished if f.final or f.halfway]
    latest = {f.step.branch: f for f in ran if f.step.node == from_node}
    if not latest:
        names = {finished.step.node for finished in ran}
        raise UsageError(f"{from_node!r} did not run; {suggest(from_node, names)}")
    return tuple(_before(standing, _of_the_last_lap(list(latest.values()))))


def check_fit(history: History, kept: Iterable[Finished], program: Program) -> None:
    """Corrected code must still have each node whose result is kept."""
    for finished in kept:
        step, old = finished.step, history.spec.program
        if (opened := history.branches.get(step.branch)) is None:
            continue
        graph = program.graphs.get(program.main if opened.graph == old.main else opened.graph)
        node = graph.nodes.get(step.node) if graph else None
        if node is None or node.kind != history.node(step.branch, step.node).kind:
            raise UsageError(
                f"the flow no longer fits: its {history.node(step.branch, step.node).kind} node "
                f"{step.node} is gone; keep that node, or go back before it with --from"
            )
        if graph and step.ordinal == 0 and not opened.join and graph.start != step.node:
            raise UsageError(
                f"the flow no longer fits: it started at {step.node}, and now at {graph.start}; "
                "submit it as a new run"
            )


def _key(finished: Finished) -> Key:
    return finished.step.branch, finished.step.ordinal, finished.halfway


def _node_kind(history: History, finished: Finished) -> str:
    return history.node(finished.step.branch, finished.step.node).kind


def _was_handled(finished: Finished, steps: dict[Key, Finished]) -> bool:
    branch, following = finished.step.branch, finished.step.ordinal + 1
    after = steps.get((branch, following, False))
    return after is not None and after.result.outcome == "ok"


def _of_the_last_lap(steps: list[Finished]) -> list[Finished]:
    """Of steps in several branches, those under the latest step of the root."""
    laps = [walking_order(finished.step.branch, finished.step.ordinal)[0] for finished in steps]
    last = max(laps)
    return [finished for finished, lap in zip(steps, laps, strict=True) if lap == last]


def _before(steps: Sequence[Finished], redone: Iterable[Finished]) -> list[Finished]:
    """The steps that depend on none of those redone."""
    # For each branch, the first ordinal that is void, and a step that led to a void branch.
    void: dict[tuple[int, ...], int] = {}
    callers: set[tuple[int, ...]] = set()
    for finished in redone:
        path = walking_order(finished.step.branch, finished.step.ordinal)
        for end in range(len(path) - 1, -1, -2):
            is_own = end == len(path) - 1
            first = path[end] + (not is_own)
            void[path[:end]] = min(void.get(path[:end], first), first)
            callers.add(path[: end + 1])
    subflows = {walking_order(f.step.branch, f.step.ordinal) for f in steps if f.halfway}

    def stands(finished: Finished) -> bool:
        path = walking_order(finished.step.branch, finished.step.ordinal)
        if finished.final and path in callers and path in subflows:
            return False
        return all(
            path[end] < void.get(path[:end], path[end] + 1) for end in range(0, len(path), 2)
        )

    return [finished for finished in steps if stands(finished)]
