"""Freezing the presets of a flow's nodes, as its code is frozen, when the flow is submitted."""

from pathlib import Path

from msgspec.structs import replace

from acpq.client.connection import ClientConnection
from acpq.client.places import project_directory
from acpq.client.presets.specs import permitted, project_of
from acpq.config.options import RunOptions
from acpq.errors import UsageError
from acpq.flows.scripting import STAND_IN, signature
from acpq.presets.flow_nodes import load_node_presets, outside_worktrees, with_role_loops
from acpq.presets.loading.builder import LoadedPreset
from acpq.wire.graph import Program
from acpq.wire.options import ResolvedOptions
from acpq.wire.presets import Preset, PresetPlan, PresetRole, RoleBackend


def freeze_presets(
    link: ClientConnection,
    program: Program,
    options: ResolvedOptions,
    keywords: RunOptions,
    *,
    is_scheduled: bool,
) -> Program:
    assert program.code is not None
    cwd = project_directory(link.home, options)
    found = load_node_presets(
        program,
        Path(program.code.origin),
        link.home,
        cwd,
        options.node_preset,
        options.node_setting,
    )
    plans, project = {}, project_of(link, cwd) if found else ""
    for where, loaded in found.items():
        is_isolated = bool(options.worktree) or where not in outside_worktrees(program)
        _check_worktree(link, loaded, is_isolated=is_isolated)
        preset = permitted(link, loaded, _under_keywords(loaded.preset, options, keywords), options)
        if STAND_IN in (keywords.get("env") or {}):
            preset = _stand_in(preset, where.name)
        plans[where] = PresetPlan("", (preset,), project, is_scheduled=is_scheduled)
    return with_role_loops(program, plans)


def _under_keywords(preset: Preset, options: ResolvedOptions, keywords: RunOptions) -> Preset:
    """The agent, model and timeout that the submitter gave win over the preset's own."""
    backend = preset.backend
    if keywords.get("agent") and backend.agent not in (None, options.agent):
        backend = RoleBackend(timeout=backend.timeout)
    if keywords.get("model"):
        backend = replace(backend, model=None if backend.agent is None else options.setup.model)
    if keywords.get("step_timeout") is not None:
        backend = replace(backend, timeout=None)
    return replace(preset, backend=backend)


def _check_worktree(link: ClientConnection, loaded: LoadedPreset, *, is_isolated: bool) -> None:
    """A node works where its flow does, so the flow must give the isolation that is asked for."""
    name = loaded.preset.name
    if loaded.wants_worktree and not is_isolated:
        raise UsageError(f"the preset {name} asks for a worktree; add --worktree")
    if loaded.merge:
        link.notice(f"the preset {name} has worktree.automerge, but a node merges nothing")


def _stand_in(preset: Preset, node: str) -> Preset:
    """For a flow under test: one turn of the scripted agent, with no hook and no acceptance."""
    return Preset(
        name=preset.name,
        directory=preset.directory,
        instructions="",
        roles=(PresetRole(node, signature(node)),),
        handoff={},
        completion="task.complete",
        promise="",
        ask_event=preset.ask_event,
        limits=replace(preset.limits, iterations=1),
    )
