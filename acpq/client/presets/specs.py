"""From presets' names and a caller's keywords, to the spec of a role loop."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from msgspec.structs import replace

from acpq.client.connection import ClientConnection
from acpq.client.options import resolve_options
from acpq.client.places import locate
from acpq.config.agents import canonical
from acpq.config.options import RunOptions
from acpq.errors import AcpqError, UsageError
from acpq.git.identity import check_identity
from acpq.git.repository import Repository
from acpq.presets.engine.graph import compile_plan
from acpq.presets.loading.builder import LoadedPreset, load
from acpq.presets.loading.chains import Chain, with_step_backend
from acpq.util.ids import derived_id
from acpq.util.jsontext import to_json
from acpq.util.limits import MIB, OUTPUT_BYTES
from acpq.util.text import one_line, read_text, well_formed
from acpq.wire.graph import PRESET
from acpq.wire.options import PermissionOptions, ResolvedOptions
from acpq.wire.presets import Preset, PresetPlan, RoleBackend
from acpq.wire.runs import RunSpec

LONGEST_CHAIN = 50

# The user and password of a URL, and the `.git` that may or may not end it.
_NOT_THE_PROJECT = re.compile(r"^(\w+://)?([^/@]*@)?|(\.git)?/*$")


def plan_preset(
    link: ClientConnection,
    presets: str | Sequence[str],
    objective: str | None,
    settings: Mapping[str, Any] | None,
    keywords: RunOptions,
    *,
    is_scheduled: bool = False,
) -> tuple[RunSpec, bytes]:
    """The spec, and the input that must be stored for it."""
    names = (
        presets
        if isinstance(presets, Chain)
        else Chain([presets] if isinstance(presets, str) else presets)
    )
    if not 0 < len(names) <= LONGEST_CHAIN:
        raise UsageError(f"a chain has 1 to {LONGEST_CHAIN} presets; write them like a,b,c")
    cwd = locate(link.home, keywords).here
    loaded = [load(name, link.home, cwd, settings) for name in names]
    if len({each.source.path for each in loaded}) > len({each.source.name for each in loaded}):
        raise UsageError("two presets of the chain have the same name; rename one")
    for index, step in names.backends.items():
        suffix = f"-{index + 1}" if names.count(names[index]) > 1 else ""
        loaded[index] = with_step_backend(loaded[index], step, suffix)
    chain, keywords = _settled(loaded, keywords)
    options = resolve_options(link, keywords)
    chain = [permitted(link, *pair, options) for pair in zip(loaded, chain, strict=True)]
    objective = well_formed(objective or "").strip() or _usual_objective(loaded[0], cwd)
    merge = loaded[-1].merge if options.worktree else None
    if loaded[-1].merge and options.place.kind != "host":
        raise UsageError("--automerge needs a worktree on this host; use `acpq runs apply` later")
    if merge:  # Fail before the turns are paid for.
        check_identity(Repository.around(cwd, keywords.get("env") or os.environ))
    plan = PresetPlan(
        objective, tuple(chain), project_of(link, cwd), merge, is_scheduled, names.runtime
    )
    encoded = to_json(plan, "the objective", OUTPUT_BYTES)
    name = one_line(f"{','.join(preset.name for preset in chain)}: {objective}", 80)
    return RunSpec(PRESET, name, compile_plan(plan), "", options), encoded


def permitted(
    link: ClientConnection, loaded: LoadedPreset, preset: Preset, options: ResolvedOptions
) -> Preset:
    """The preset as far as the run's permissions allow it. Raises if the loop may not start."""
    _check_permissions(loaded, options.permissions)
    for warning in loaded.warnings:
        link.notice(warning)
    return preset if options.permissions.mode == "approve-all" else _without_modes(link, preset)


def project_of(link: ClientConnection, cwd: Path) -> str:
    """A project is its git origin, or else its host and path."""
    root = str(cwd)
    with suppress(AcpqError):
        repository = Repository.around(cwd, os.environ)
        root = str(repository.root)
        url = _NOT_THE_PROJECT.sub("", repository.text("config", "--get", "remote.origin.url"))
        if not url.startswith(("/", ".")):
            return derived_id("project", url.replace(":", "/"))
    return derived_id("project", link.home.host_id, root)


def _settled(loaded: list[LoadedPreset], keywords: RunOptions) -> tuple[list[Preset], RunOptions]:
    """Keywords win over a preset's settings. What all presets agree on becomes a run's option,
    where a retry can change it.
    """
    given: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
    backends = [each.preset.backend for each in loaded]
    if "agent" in given:
        chosen = canonical(given["agent"], {})
        backends = [
            b if b.agent in (None, chosen) else RoleBackend(timeout=b.timeout) for b in backends
        ]
    is_one_agent = len({backend.agent for backend in backends}) == 1
    for field, keyword in (("agent", "agent"), ("model", "model"), ("timeout", "step_timeout")):
        values = {getattr(backend, field) for backend in backends}
        if len(values) == 1 and (is_one_agent or field == "timeout"):
            given.setdefault(keyword, values.pop())
        if given.get(keyword) is not None:
            backends = [replace(backend, **{field: None}) for backend in backends]
    chain = [replace(each.preset, backend=b) for each, b in zip(loaded, backends, strict=True)]
    if "budget" in given:
        chain = [replace(preset, limits=replace(preset.limits, cost=0)) for preset in chain]
    elif all(preset.limits.cost for preset in chain):
        given["budget"] = sum(preset.limits.cost for preset in chain)
    given.setdefault("worktree", any(each.wants_worktree for each in loaded) or None)
    return chain, cast(RunOptions, given)


def _check_permissions(loaded: LoadedPreset, permissions: PermissionOptions) -> None:
    if permissions.mode == "approve-all":
        return
    preset = loaded.preset
    can_ask = permissions.mode != "deny-all" and (
        permissions.attended or permissions.unattended == "wait"
    )
    if loaded.needs_all_tools and not can_ask and not permissions.policy:
        raise UsageError(
            f"the roles of {preset.name} edit files and run commands, and nobody can be asked; "
            "grant that with --approve-all"
        )
    if loaded.project_files:
        raise UsageError(
            f"{loaded.project_files[0]} names commands that would run unasked; read it, then "
            "grant that with --approve-all"
        )


def _backends(preset: Preset) -> list[RoleBackend]:
    review = [preset.review.backend] if preset.review else []
    return [preset.backend, *(role.backend for role in preset.roles), *review]


def _without_modes(link: ClientConnection, preset: Preset) -> Preset:
    """Drop the agent modes that a preset sets, since a mode can stop an agent from asking."""
    if not any(backend.mode for backend in _backends(preset)):
        return preset
    link.notice(
        f"the preset {preset.name} sets an agent's mode, which needs --approve-all; ignored"
    )
    review = preset.review
    return replace(
        preset,
        backend=replace(preset.backend, mode=None),
        roles=tuple(replace(r, backend=replace(r.backend, mode=None)) for r in preset.roles),
        review=review and replace(review, backend=replace(review.backend, mode=None)),
    )


def _usual_objective(loaded: LoadedPreset, cwd: Path) -> str:
    objective = loaded.objective
    if not objective and (cwd / "PROMPT.md").is_file():
        objective = read_text(cwd / "PROMPT.md", "the objective", MIB)
    if not objective.strip():
        name = loaded.preset.name
        raise UsageError(f'{name} has no objective; write `acpq run {name} "…"`, or a PROMPT.md')
    return objective.strip()
