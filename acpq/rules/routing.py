"""Where a finished step leads."""

from typing import NamedTuple

from acpq.errors import suggest
from acpq.util import limits
from acpq.util.text import one_line
from acpq.wire.graph import RESULT_PREFIX, ForkEdge, NextEdge, Node, SwitchEdge
from acpq.wire.jobs import JobResult
from acpq.wire.outcomes import Failure, Outcome
from acpq.wire.values import Value


class ForkRoute(NamedTuple):
    branches: int
    items: Value | None


class EndRoute(NamedTuple):
    outcome: Outcome
    failure: Failure | None = None


def route(node: Node, result: JobResult, attempt: int) -> str | ForkRoute | EndRoute:
    """The next node's name, a fork, or the end of the branch."""
    edge = node.edge
    if isinstance(edge, SwitchEdge) and edge.reads_result and result.outcome != "cancelled":
        case = _result_fields(result, attempt)[edge.on.removeprefix(RESULT_PREFIX)]
        if result.outcome == "ok" or case in edge.cases or edge.default:
            return _choose(edge, case)
    if result.outcome != "ok" or edge is None:
        return EndRoute(result.outcome, result.failure)
    if isinstance(edge, NextEdge):
        return edge.to
    if isinstance(edge, ForkEdge) and edge.over is None:
        return ForkRoute(len(edge.to), None)
    found = result.edge_value
    assert found is not None
    if isinstance(edge, SwitchEdge):
        if found.case is not None:
            return _choose(edge, found.case)
        return edge.default or _dead_end(f"{found.problem}; mend the output, or add default=")
    if found.problem:
        option = "over" if found.key is None else "key"
        return _dead_end(f"{found.problem}; mend the output, or {option}=")
    if found.count > limits.BRANCHES:
        return _dead_end(
            f"{found.path} has {found.count:,} items, past the limit of {limits.BRANCHES:,} "
            "branches; fan out over groups of them"
        )
    return ForkRoute(found.count, found.items)


def lacks_edge_value(node: Node, result: JobResult) -> bool:
    """Whether a retry must read a kept output again, because its edge may have been mended."""
    found, edge = result.edge_value, node.edge
    if node.output_path is None:
        return False
    if found is None or found.path != node.output_path:
        return True
    if not isinstance(edge, ForkEdge) or found.key is None or not found.problem:
        return False
    return found.key == "" or found.key != edge.key


def _result_fields(result: JobResult, attempt: int) -> dict[str, str]:
    return {
        "outcome": result.outcome,
        "attempt": str(attempt),
        "code": result.failure.code if result.failure else "",
        "stop_reason": result.stop_reason or "",
    }


def _choose(switch: SwitchEdge, case: str) -> str | EndRoute:
    if target := switch.cases.get(case, switch.default):
        return target
    advice = suggest(case[:200], switch.cases)
    return _dead_end(f"{switch.on} is {one_line(case, 80)!r}, which has no case; {advice}")


def _dead_end(message: str) -> EndRoute:
    return EndRoute("failed", Failure("route", message))
