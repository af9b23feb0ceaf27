"""`flow check` and `flow graph`, which need no cluster."""

from pathlib import Path
from typing import Annotated, Literal

from acpq.config.home import Home
from acpq.config.settings import MODES
from acpq.flows import drawing
from acpq.flows.bundle import bundle_flow
from acpq.presets.flow_nodes import load_node_presets, with_role_loops
from acpq.util.text import counted
from acpq.wire.presets import PresetPlan
from acpq_cli.flags.common import OutputFlags
from acpq_cli.parsing.parameters import Argument, Option
from acpq_cli.render.formats import chosen_format, dotted, show_json
from acpq_cli.render.streams import notice, out

FlowFile = Annotated[
    Path, Argument(metavar="FLOW.py", help="The flow: Python, or acpx's TypeScript.")
]


def check(flow: FlowFile, output: OutputFlags) -> None:
    """Load a flow and check its graph, as submitting it would. No node runs.

    Example: acpq flow check examples/review/flow.py
    """
    chosen, bundled = chosen_format(output), bundle_flow(flow, notice=notice)
    main, graphs = bundled.program.main, bundled.program.graphs
    needs = max(
        (g.permissions for g in graphs.values() if g.permissions), key=MODES.index, default=None
    )
    nodes, subflows = list(graphs[main].nodes), [key for key in graphs if key != main]
    loaded = load_node_presets(bundled.program, bundled.path.parent, Home.current(), Path.cwd())
    presets = {where.name: each.preset.name for where, each in loaded.items()}
    for warning in (warning for each in loaded.values() for warning in each.warnings):
        notice(warning)
    if chosen in ("json", "events"):
        facts = {"nodes": nodes, "subflows": subflows, "files": bundled.files, "permissions": needs}
        show_json({"name": main, **facts, "presets": presets})
    elif chosen == "text":
        names = [*subflows, *presets.values()]
        inner = f"runs {', '.join(names)}" if names else None
        size = counted(len(nodes), "node")
        out.line(dotted(f"{main} passes", size, inner, needs and f"needs --{needs}"))
        out.line(f"bundles {', '.join(bundled.files)}", "dim")


def graph(
    flow: FlowFile,
    format: Annotated[  # noqa: A002
        Literal["mermaid", "dot", "json"], Option(help="The language of the drawing.")
    ] = "mermaid",
) -> None:
    """Print a flow's graph, with its subflows.

    Example: acpq flow graph examples/review/flow.py --format dot | dot -Tsvg > review.svg
    """
    bundled = bundle_flow(flow, notice=notice)
    loaded = load_node_presets(bundled.program, bundled.path.parent, Home.current(), Path.cwd())
    plans = {where: PresetPlan("", (each.preset,), "") for where, each in loaded.items()}
    program = with_role_loops(bundled.program, plans)
    if format == "json":
        show_json(program)
    else:
        out.write(drawing.dot(program) if format == "dot" else drawing.mermaid(program))
