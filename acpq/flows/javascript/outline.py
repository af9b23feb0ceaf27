"""Loading a bundled flow in Node to learn its graph, and refusing one that cannot run."""

import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
from msgspec import Struct, field

from acpq.errors import FlowError, suggest
from acpq.flows.javascript import DIRECTORY
from acpq.wire.graph import (
    RESULT_PREFIX,
    Graph,
    NextEdge,
    Node,
    PermissionMode,
    Program,
    SwitchEdge,
    targets,
)
from acpq.wire.kinds import NodeKind


class _NodeOutline(Struct):
    kind: NodeKind
    agent: str | None
    session: str | None
    timeout_ms: float | None = None


class _SwitchOutline(Struct):
    on: str
    cases: dict[str, str]


class _EdgeOutline(Struct):
    source: str = field(name="from")
    to: str = ""
    switch: _SwitchOutline | None = None


class NeededPermissions(Struct, rename="camel"):
    required_mode: PermissionMode
    require_explicit_grant: bool = False
    reason: str | None = None


class FlowOutline(Struct, rename="camel", tag=True):
    name: str
    start_at: str
    nodes: dict[str, _NodeOutline]
    edges: list[_EdgeOutline]
    title: str | None
    permissions: NeededPermissions | None = None


class LoadFailure(Struct, tag=True):
    message: str
    frames: str


def read_outline(
    node: str, path: Path, files: dict[str, bytes], flow_input: bytes | None, cwd: str | None
) -> FlowOutline:
    with tempfile.TemporaryDirectory(prefix="acpq-") as directory:
        for name, content in (files | ({"input.json": flow_input} if flow_input else {})).items():
            (file := Path(directory, name)).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        # A pipe would stay open for as long as any process that the flow starts.
        with Path(directory, "log").open("w+", errors="replace") as log:
            argv = [node, str(DIRECTORY / "describe.mjs"), directory, str(path)]
            done = subprocess.run(argv, cwd=cwd, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            log.seek(0)
            printed = log.read()
        if not (written := Path(directory, "graph.json")).exists():
            message = f"{path.name} does not load: Node exited with {done.returncode}"
            raise FlowError(message, printed[-4000:])
        sys.stderr.write(printed)
        try:
            found: FlowOutline | LoadFailure = msgspec.json.decode(
                written.read_bytes(), type=FlowOutline | LoadFailure
            )
        except msgspec.DecodeError as error:  # The flow was changed after `defineFlow` checked it.
            raise FlowError(f"{path.name} exports a malformed flow: {error}") from None
    if isinstance(found, LoadFailure):
        raise FlowError(f"{path.name} does not load: {found.message}", found.frames)
    return found


def compile_outline(flow: FlowOutline) -> Program:
    """As in acpx, a node that cannot be reached is no mistake."""
    edges: dict[str, NextEdge | SwitchEdge] = {}
    for edge in flow.edges:
        if edge.source in edges:
            raise FlowError(f"{edge.source} has two edges; keep one, or use a switch")
        edges[edge.source] = _switch(edge.source, edge.switch) if edge.switch else NextEdge(edge.to)
    for name in (flow.start_at, *edges, *(to for each in edges.values() for to in targets(each))):
        if name not in flow.nodes:
            raise FlowError(f"{flow.name} has no node {name!r}; {suggest(name, flow.nodes)}")
    nodes = {name: _node(name, node, edges.get(name)) for name, node in flow.nodes.items()}
    mode = flow.permissions.required_mode if flow.permissions else None
    return Program(flow.name, {flow.name: Graph(flow.name, flow.start_at, nodes, mode)})


def _node(name: str, node: _NodeOutline, edge: NextEdge | SwitchEdge | None) -> Node:
    if node.kind == "checkpoint":
        # A checkpoint's timeout would bound the wait for a person. The host applies it to `run`.
        asks = isinstance(edge, SwitchEdge) and edge.on in ("$.answer", "$output.answer")
        choices = list(edge.cases) if isinstance(edge, SwitchEdge) and asks else None
        return Node(name, node.kind, edge, choices=choices)
    timeout = None if node.timeout_ms is None else node.timeout_ms / 1000
    return Node(name, node.kind, edge, timeout, session=node.session, agent=node.agent)


def _switch(source: str, switch: _SwitchOutline) -> SwitchEdge:
    on = switch.on
    if f"{on}.".startswith(of_output := f"{RESULT_PREFIX}output."):
        return SwitchEdge(f"$.{on[len(of_output) :]}".removesuffix("."), switch.cases)
    if on != f"{RESULT_PREFIX}outcome" and not on.startswith(("$.", "$output.")):
        raise FlowError(
            f"the switch of {source} cannot be on {on!r}; write it like $.a.b or $result.outcome"
        )
    return SwitchEdge(on, switch.cases)
