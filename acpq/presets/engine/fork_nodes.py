"""The nodes of a preset's stages and waves.

loop.route ─► a fork ═► a turn in each branch ═► loop.join ─► loop.route

Each fork comes in two forms: with a worktree for each branch, and in the loop's own directory.
"""

from collections.abc import Callable, Iterator

from acpq.wire.graph import ForkEdge, ForkWorktrees, Node
from acpq.wire.presets import Preset
from acpq.wire.stages import WaveRule

JOIN = "loop.join"
IN_PLACE = ".in_place"  # ends the name of a fork's second form

# The run's --base is for its own worktree. Branches must see the files as the loop has them.
_FROM_CURRENT_FILES = ForkWorktrees(base="")


def fork_name(kind: str, name: str) -> str:
    return f"loop.{kind}.{name}"


def branch_name(role: str) -> str:
    return f"branch/{role}"


def is_branch_node(node: str) -> bool:
    return node.split("/")[-2:-1] == ["branch"]


def only_reads(preset: Preset, roles: set[str]) -> bool:
    return all(role.restrictions.read_only for role in preset.roles if role.id in roles)


def forks_of(preset: Preset, prefixed: Callable[[str], str]) -> list[Node]:
    """`prefixed` gives a node's name in the whole graph, which may be that of a chain."""
    nodes = []
    for kind, name, roles, rule in _forks(preset):
        limit = preset.parallel.stage_limit if kind == "stage" else 0
        # Branches that write take turns if they have to share a directory.
        limit_in_place = limit if only_reads(preset, set(roles)) else 1
        for suffix, most in (("", limit), (IN_PLACE, limit_in_place)):
            edge = ForkEdge(
                [prefixed(branch_name(role)) for role in roles],
                JOIN,
                over=None if kind == "stage" else "$.tasks",
                limit=most or None,
                on_error="collect",
                worktree=not suffix,
                min_ok=0,
                worktrees=_FROM_CURRENT_FILES,
                ends_on_success=rule.mode == "first_success",
            )
            node = prefixed(fork_name(kind, name)) + suffix
            nodes.append(Node(node, "compute", edge, timeout=0))
    return nodes


def roles_in_branches(preset: Preset) -> set[str]:
    return {role for _, _, roles, _ in _forks(preset) for role in roles}


def _forks(preset: Preset) -> Iterator[tuple[str, str, tuple[str, ...], WaveRule]]:
    settings = preset.parallel
    for stage in settings.stages:
        yield "stage", stage.id, stage.roles, WaveRule()
    if settings.has_waves:
        for role in preset.roles:
            yield "wave", role.id, (role.id,), settings.rule
        for name, copies in settings.copies.items():
            yield "copies", name, (name,), copies.rule
