"""A plan as a graph. Every step leads back to the one that routes, whose output is the state.

loop.route ─┬─► a role, loop.hooks, loop.accept, loop.review ─► loop.route
            ├─► loop.ask, loop.pause (checkpoints) ───────────► loop.route
            ├─► a stage or a wave ─► loop.join ───────────────► loop.route
            ├─► loop.stop: fails the run, and lets a retry go on
            └─► loop.finish
"""

from functools import partial

from acpq.presets.engine.fork_nodes import JOIN, branch_name, forks_of, roles_in_branches
from acpq.wire.graph import (
    PRESET,
    PRESET_ROUTE,
    Graph,
    NextEdge,
    Node,
    Program,
    RetryRule,
    SwitchEdge,
)
from acpq.wire.presets import Preset, PresetPlan

OURS = "loop."
ROUTE = PRESET_ROUTE
HOOKS = "loop.hooks"
ACCEPT = "loop.accept"
REVIEW = "loop.review"
ASK = "loop.ask"
PAUSE = "loop.pause"
STOP = "loop.stop"
FINISH = "loop.finish"

RESUME = "resume"
PAUSE_CHOICES = [RESUME, "stop"]
# Failures of a turn that may go away after a wait. A limit puts the step on hold instead.
PASSING_FAILURES = ("transient",)

_BACK = SwitchEdge("$result.outcome", {}, default=ROUTE)
_TO_JOIN = SwitchEdge("$result.outcome", {}, default=JOIN)


def node_name(plan: PresetPlan, preset: Preset, name: str) -> str:
    """A node's name. In a chain of presets it is prefixed with the preset's name."""
    return name if len(plan.presets) == 1 else f"{preset.name}/{name}"


def compile_plan(plan: PresetPlan) -> Program:
    nodes = [node for preset in plan.presets for node in _nodes_of(plan, preset)]
    if any(preset.hooks for preset in plan.presets):
        nodes.append(Node(HOOKS, "action", _BACK, timeout=0))
    if any(preset.acceptance for preset in plan.presets):
        nodes.append(Node(ACCEPT, "action", _BACK, timeout=0))
    nodes += [
        Node(PAUSE, "checkpoint", _BACK, choices=PAUSE_CHOICES),
        Node(STOP, "compute", NextEdge(ROUTE), timeout=0),
        Node(FINISH, "compute", timeout=0),
    ]
    routed = [node.name for node in nodes if node.edge != _TO_JOIN]
    next_edge = SwitchEdge("$.next", {name: name for name in routed})
    if len(routed) < len(nodes):
        nodes.append(Node(JOIN, "compute", NextEdge(ROUTE), timeout=0))
    # Routing is safe to repeat, so `--attempts 1` does not apply to it.
    route = Node(ROUTE, "compute", next_edge, timeout=0, attempts=10)
    name = ",".join(preset.name for preset in plan.presets)
    notifies = any(hook.endings for preset in plan.presets for hook in preset.hooks)
    by_name = {node.name: node for node in (route, *nodes)}
    graph = Graph(name, ROUTE, by_name, has_notify_command=notifies)
    return Program(PRESET, {PRESET: graph})


def _nodes_of(plan: PresetPlan, preset: Preset) -> list[Node]:
    limits = preset.limits
    retry = RetryRule(limits.pauses + 1, limits.first_pause, limits.longest_pause, PASSING_FAILURES)
    turns = {role.id: role.backend for role in preset.roles}
    in_branches = {branch_name(role): turns[role] for role in sorted(roles_in_branches(preset))}
    if preset.review:
        turns[REVIEW] = preset.review.backend
    nodes = [
        Node(
            node_name(plan, preset, name),
            "acp",
            _TO_JOIN if name in in_branches else _BACK,
            timeout=preset.backend.timeout if backend.timeout is None else backend.timeout,
            retry=retry,
            agent=backend.agent or preset.backend.agent,
        )
        for name, backend in (turns | in_branches).items()
    ]
    nodes += forks_of(preset, partial(node_name, plan, preset))
    return [*nodes, Node(node_name(plan, preset, ASK), "checkpoint", _BACK, limits.question)]
