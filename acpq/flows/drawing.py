"""A flow's graph as text for Mermaid or Graphviz."""

from collections.abc import Iterator
from typing import NamedTuple

from acpq.flows.compile import reachable
from acpq.util.text import one_line
from acpq.wire.graph import ForkEdge, Graph, NextEdge, Node, Program, SwitchEdge

_MERMAID_SHAPES = {
    "acp": ("([", "])"),
    "decision": ("{", "}"),
    "checkpoint": ("[/", "/]"),
    "subflow": ("[[", "]]"),
    "preset": ("[[", "]]"),
}
_DOT_SHAPES = {
    "acp": "ellipse",
    "decision": "diamond",
    "checkpoint": "parallelogram",
    "subflow": "box3d",
    "preset": "box3d",
}


class _Arrow(NamedTuple):
    source: str
    target: str
    label: str = ""
    is_dashed: bool = False


def mermaid(program: Program) -> str:
    ids, lines = _ids(program), ["flowchart TD"]
    for number, (key, graph) in enumerate(program.graphs.items()):
        boxes = []
        for name, node in graph.nodes.items():
            left, right = _MERMAID_SHAPES.get(node.kind, ("[", "]"))
            boxes.append(
                f'{ids[key, name]}{left}"{_for_mermaid(name)[1:-1]}<br>{node.kind}"{right}'
            )
        if key != program.main:
            title = f"subgraph flow{number}[{_for_mermaid(graph.name)}]"
            boxes = [title, *(f"  {box}" for box in boxes), "end"]
        lines += boxes
    lines.append("begin((start))")
    for source, target, label, is_dashed in _arrows(program, ids):
        text = f"|{_for_mermaid(label)}|" if label else ""
        lines.append(f"{source} {'-.->' if is_dashed else '-->'}{text} {target}")
    return "\n  ".join(lines) + "\n"


def dot(program: Program) -> str:
    ids, lines = _ids(program), [f"digraph {_for_dot(program.main)} {{"]
    for number, (key, graph) in enumerate(program.graphs.items()):
        boxes = [
            f'{ids[key, name]} [label="{_for_dot(name)[1:-1]}\\n{node.kind}", '
            f"shape={_DOT_SHAPES.get(node.kind, 'box')}]"
            for name, node in graph.nodes.items()
        ]
        if key != program.main:
            inside = [f"label={_for_dot(graph.name)}", *boxes]
            boxes = [f"subgraph cluster_{number} {{", *(f"  {line}" for line in inside), "}"]
        lines += boxes
    lines.append("begin [shape=point]")
    for source, target, label, is_dashed in _arrows(program, ids):
        looks = [f"label={_for_dot(label)}"] * bool(label) + ["style=dashed"] * is_dashed
        lines.append(f"{source} -> {target}" + (f" [{', '.join(looks)}]" if looks else ""))
    return "\n  ".join(lines) + "\n}\n"


def _ids(program: Program) -> dict[tuple[str, str], str]:
    """Numbers, since a name may be a keyword, such as `end`, or be in two flows."""
    nodes = [(key, name) for key, graph in program.graphs.items() for name in graph.nodes]
    return {node: f"n{number}" for number, node in enumerate(nodes)}


def _arrows(program: Program, ids: dict[tuple[str, str], str]) -> Iterator[_Arrow]:
    yield _Arrow("begin", ids[program.main, program.graphs[program.main].start])
    for key, graph in program.graphs.items():
        for name, node in graph.nodes.items():
            for arrow in arrows_from(graph, node):
                yield arrow._replace(source=ids[key, arrow.source], target=ids[key, arrow.target])
            if node.subflow:
                start = ids[node.subflow, program.graphs[node.subflow].start]
                yield _Arrow(ids[key, name], start, "runs", is_dashed=True)


def arrows_from(graph: Graph, node: Node) -> Iterator[_Arrow]:
    match node.edge:
        case NextEdge(to):
            yield _Arrow(node.name, to)
        case SwitchEdge(on, cases, default):
            yield from (_Arrow(node.name, to, f"{on} = {case}") for case, to in cases.items())
            if default:
                yield _Arrow(node.name, default, "otherwise")
        case ForkEdge(starts, join, over, limit):
            label = f"each of {over}" if over else "parallel"
            label += f", {limit} at a time" if limit else ""
            yield from (_Arrow(node.name, start, label) for start in starts)
            body = reachable(graph.nodes, starts, until=join)
            for inner in [graph.nodes[name].edge for name in body]:
                if isinstance(inner, ForkEdge):
                    body -= reachable(graph.nodes, inner.to, until=inner.join)
            for name in sorted(body):
                if graph.nodes[name].edge is None:
                    yield _Arrow(name, join, is_dashed=True)


def _for_mermaid(text: str) -> str:
    kept = (c if c.isalnum() or c in " $.,=_-" else f"#{ord(c)};" for c in one_line(text))
    return f'"{"".join(kept)}"'


def _for_dot(text: str) -> str:
    return '"' + one_line(text).replace("\\", "\\\\").replace('"', '\\"') + '"'
