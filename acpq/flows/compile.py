"""Turning a flow into graphs, and refusing one that cannot run."""

import inspect
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from acpq.errors import FlowError, suggest
from acpq.flows.flow import Flow
from acpq.flows.nodes import FlowNode
from acpq.wire.graph import ForkEdge, Graph, Node, Program, SwitchEdge, targets

_OUTCOMES = ("ok", "failed", "timed_out", "cancelled")


def flows_by_key(flow: Flow) -> dict[str, Flow]:
    """The flow and its subflows, under keys that are the same wherever it is loaded."""
    found = [flow]
    for parent in found:
        for node in parent.nodes.values():
            if (other := node.options.get("flow")) and other not in found:
                found.append(other)
    keys: dict[str, Flow] = {}
    for number, each in enumerate(found):
        keys[f"{each.name}#{number}" if each.name in keys else each.name] = each
    return keys


def compile_flow(flow: Flow) -> Program:
    flows = flows_by_key(flow)
    keys = {each: key for key, each in flows.items()}
    graphs = {key: _graph(each, keys) for key, each in flows.items()}
    for each in flows.values():
        for node in each.nodes.values():
            _check_limit(node)
    return Program(flow.name, graphs)


def _graph(flow: Flow, keys: dict[Flow, str]) -> Graph:
    if not flow.nodes:
        raise FlowError(f"the flow {flow.name!r} has no nodes; add one with @flow.compute")
    start = flow.start or next(iter(flow.nodes))
    for name in (start, *flow.edges, *(n for edge in flow.edges.values() for n in targets(edge))):
        if name not in flow.nodes:
            raise FlowError(f"{flow.name} has no node {name!r}; {suggest(str(name), flow.nodes)}")
    nodes = {
        name: replace(
            node.data,
            edge=flow.edges.get(name),
            subflow=keys[node.options["flow"]] if "flow" in node.options else None,
        )
        for name, node in flow.nodes.items()
    }
    reached = reachable(nodes, [start])
    if stray := next((name for name in nodes if name not in reached), None):
        raise FlowError(f"no edge leads from {start} to {stray}; connect it, or remove it")
    for name, node in nodes.items():
        _check_signature(flow.nodes[name])
        if isinstance(node.edge, SwitchEdge):
            _check_cases(node, node.edge)
        elif isinstance(node.edge, ForkEdge):
            _check_fork(nodes, name, node.edge)
    return Graph(flow.name, start, nodes, flow.permissions)


def reachable(nodes: dict[str, Node], starts: Iterable[str], until: str | None = None) -> set[str]:
    reached, ahead = set(), list(starts)
    while ahead:
        if (name := ahead.pop()) != until and name not in reached:
            reached.add(name)
            ahead += targets(nodes[name].edge)
    return reached


def _check_limit(node: FlowNode[Any]) -> None:
    """A subflow node holds its limit while it runs, so inner steps with that key would deadlock."""
    if (limit := node.data.limit) and (other := node.options.get("flow")):
        for inner in (n.data for flow in flows_by_key(other).values() for n in flow.nodes.values()):
            if inner.limit and inner.limit.key == limit.key:
                raise FlowError(
                    f"{node.name} holds the limit {limit.key!r}, which {inner.name} in its "
                    "subflow would wait for; give one of them another key"
                )


def _check_signature(node: FlowNode[Any]) -> None:
    try:
        inspect.signature(node.function).bind(None)
    except TypeError:
        raise FlowError(f"{node.name} must take one argument; write {node.name}(ctx)") from None


def _check_cases(node: Node, switch: SwitchEdge) -> None:
    """Where all the possible values are known, a case must be one of them."""
    choice_paths = {"decision": ("$.route", "$output.route"), "checkpoint": ("$", "$output")}
    is_on_choice = node.choices and switch.on in choice_paths[node.kind]
    if not is_on_choice and switch.on != "$result.outcome":
        return
    possible = node.choices if is_on_choice and node.choices else _OUTCOMES
    for case in switch.cases:
        if case not in possible:
            raise FlowError(
                f"{switch.on} of {node.name} is never {case!r}; {suggest(case, possible)}"
            )
    if is_on_choice and not switch.default:
        for choice in possible:
            if choice not in switch.cases:
                raise FlowError(f"{node.name}'s choice {choice!r} has no case; add it, or default=")


def _check_fork(nodes: dict[str, Node], name: str, fork: ForkEdge) -> None:
    if fork.join in fork.to:
        raise FlowError(
            f"a branch of {name} starts at its join, {fork.join}; give it a node to run"
        )
    body = reachable(nodes, fork.to, until=fork.join)
    if name in body:
        raise FlowError(
            f"a branch of {name} leads back to it; go round after the join, {fork.join}"
        )
    for inner in sorted(body):
        if isinstance(edge := nodes[inner].edge, ForkEdge) and (
            edge.join == fork.join or fork.join in reachable(nodes, edge.to, until=edge.join)
        ):
            raise FlowError(
                f"the branches of {inner} reach {fork.join}, the join of {name}; "
                "end them at a join of their own"
            )
