"""The preset nodes of a flow. Each runs its role loop as a subflow, with a graph of its own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from acpq.config.home import Home
from acpq.errors import FlowError, UsageError, suggest
from acpq.presets.engine.graph import compile_plan
from acpq.presets.loading.builder import LoadedPreset, load
from acpq.presets.loading.sources import parse_assignment
from acpq.wire.graph import PRESET, ForkEdge, Program, targets
from acpq.wire.options import NamedValue
from acpq.wire.presets import PresetPlan


class NodeInProgram(NamedTuple):
    graph: str
    name: str


def load_node_presets(
    program: Program,
    flow_directory: Path,
    home: Home,
    cwd: Path,
    chosen: Sequence[NamedValue] = (),
    settings: Sequence[NamedValue] = (),
) -> dict[NodeInProgram, LoadedPreset]:
    """The preset of each node that has one. `chosen` and `settings` win over the flow's own."""
    nodes = {
        NodeInProgram(key, name): node
        for key, graph in program.graphs.items()
        for name, node in graph.nodes.items()
        if node.kind == "preset"
    }
    names, by_node = {where.name for where in nodes}, {pair.name: pair.value for pair in chosen}
    if (chosen or settings) and not names:
        flag = "--node-preset" if chosen else "--node-setting"
        raise UsageError(f"the flow has no @flow.preset node; leave out {flag}")
    for name in sorted(by_node.keys() - names):
        raise UsageError(f"the flow has no preset node {name!r}; {suggest(name, names)}")
    given = dict(parse_assignment(f"{pair.name}={pair.value}") for pair in settings)
    loaded = {}
    for where, node in nodes.items():
        preset = by_node.get(node.name, node.preset)
        if preset is None:
            continue
        if node.name not in by_node and ("/" in preset or preset.endswith(".toml")):
            preset = str(flow_directory / Path(preset).expanduser())
        own = msgspec.json.decode(node.preset_settings or "{}")
        try:
            loaded[where] = load(preset, home, cwd, own | given)
        except UsageError as error:
            raise FlowError(f"the node {node.name}: {error}") from None
    return loaded


def outside_worktrees(program: Program) -> set[NodeInProgram]:
    """The nodes that a run can reach without entering a fork's worktree."""
    reached: set[NodeInProgram] = set()
    ahead = [NodeInProgram(program.main, program.graphs[program.main].start)]
    while ahead:
        if (where := ahead.pop()) in reached:
            continue
        reached.add(where)
        node = program.graphs[where.graph].nodes[where.name]
        edge = node.edge
        following = [edge.join] if isinstance(edge, ForkEdge) and edge.worktree else targets(edge)
        ahead += [NodeInProgram(where.graph, name) for name in following]
        if node.subflow:
            ahead.append(NodeInProgram(node.subflow, program.graphs[node.subflow].start))
    return reached


def with_role_loops(program: Program, plans: Mapping[NodeInProgram, PresetPlan]) -> Program:
    """The program with each plan and its graph, and with each of these nodes leading there."""
    graphs, encoded = dict(program.graphs), {}
    for where, plan in plans.items():
        key, graph = f"{where.graph}/{where.name}", graphs[where.graph]
        node = replace(graph.nodes[where.name], subflow=key)
        graphs[where.graph] = replace(graph, nodes=graph.nodes | {where.name: node})
        graphs[key] = compile_plan(plan).graphs[PRESET]
        encoded[key] = msgspec.json.encode(plan).decode()
    return replace(program, graphs=graphs, plans=encoded)
