"""A run's graph, for drawing."""

from acpq.flows.drawing import arrows_from
from acpq.history.views import View
from acpq.wire.graph import Program
from acpq.wire.kinds import NodeKind


class EdgeView(View, frozen=True, kw_only=True):
    source: str
    target: str
    label: str


class GraphView(View, frozen=True, kw_only=True):
    key: str  # what a `forked` event calls this subflow
    name: str
    start: str
    nodes: dict[str, NodeKind]
    edges: list[EdgeView]


def views_of(program: Program) -> list[GraphView]:
    return [
        GraphView(
            key=key,
            name=graph.name,
            start=graph.start,
            nodes={name: node.kind for name, node in graph.nodes.items()},
            edges=[
                EdgeView(source=arrow.source, target=arrow.target, label=arrow.label)
                for node in graph.nodes.values()
                for arrow in arrows_from(graph, node)
            ],
        )
        for key, graph in sorted(program.graphs.items(), key=lambda it: it[0] != program.main)
    ]
