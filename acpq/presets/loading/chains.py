"""Chains: presets in sequence, written out or named in a project's `chains.toml`."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from acpq.config.agents import agent_names, split_command
from acpq.errors import UsageError
from acpq.presets.loading import keys
from acpq.presets.loading.backends import backend_in
from acpq.presets.loading.builder import LoadedPreset
from acpq.util.tomltext import read_toml
from acpq.wire.presets import RoleBackend

_LIMITS = ("max_steps", "max_runtime_ms")
# These limit the chains that an agent starts, which neither autoloop nor acpq ever does.
_OTHER_LIMITS = ("max_depth", "max_children", "max_consecutive_failures")


class StepBackend(NamedTuple):
    values: dict[str, Any]  # by the keys of `[backend]`
    path: Path


class Chain(list[str]):
    """The names of a chain's presets, with what `chains.toml` adds to them."""

    def __init__(self, presets: Iterable[str] = ()) -> None:
        super().__init__(presets)
        self.backends: dict[int, StepBackend] = {}  # by the step's index
        self.runtime = 0.0


def named_chains(cwd: Path, warn: Callable[[str], None] | None = None) -> dict[str, Chain]:
    if not (path := cwd / "chains.toml").exists():
        return {}
    content = read_toml(path, "the chains file")
    ignored = {*_unknown(content, ("chain", "budget"), "", path)}
    ignored |= _unknown(_budget(content, path), (*_LIMITS, *_OTHER_LIMITS), "budget.", path)
    chains = {}
    for table in keys.tables(content.get("chain", []), f"chain in {path}"):
        if "name" not in table:
            raise UsageError(f"a chain in {path} has no name; add it")
        ignored |= _unknown(table, ("name", "steps", "step"), "chain.", path)
        name = keys.text(table["name"], f"chain.name in {path}")
        chain = chains[name] = Chain(keys.words(table.get("steps", []), f"chain.steps in {path}"))
        for step in keys.tables(table.get("step", []), f"chain.step in {path}"):
            ignored |= _unknown(step, ("preset", "backend"), "chain.step.", path)
            if backend := _table(step.get("backend", {}), f"chain.step.backend in {path}"):
                ignored |= _unknown(backend, keys.STEP_BACKEND, "chain.step.backend.", path)
                chain.backends[len(chain)] = StepBackend(_read_backend(backend, path), path)
            if not step.get("preset"):
                raise UsageError(f"a step of the chain {name!r} in {path} has no preset; add it")
            chain.append(keys.text(step.get("preset"), f"chain.step.preset in {path}"))
        if not chain:
            raise UsageError(f"the chain {name!r} in {path} has no steps; add them")
    if ignored and warn:
        warn(f"{path}: acpq does not act on {', '.join(sorted(ignored))}")
    return chains


def presets_in(name: str, cwd: Path, warn: Callable[[str], None]) -> Chain:
    """The file's budget holds for a chain that is written out, too."""
    written = Chain(each.strip() for each in name.split(",") if each.strip())
    chain = written if "," in name else named_chains(cwd, warn).get(name, written)
    if (path := cwd / "chains.toml").exists():
        budget = _budget(read_toml(path, "the chains file"), path)
        _unknown(budget, (*_LIMITS, *_OTHER_LIMITS), "budget.", path)
        most = keys.count(budget.get("max_steps", len(chain)), f"budget.max_steps in {path}")
        if len(chain) > most:
            raise UsageError(
                f"the chain has {len(chain)} steps, and budget.max_steps in {path} is {most}; "
                "raise that, or shorten the chain"
            )
        what = f"budget.max_runtime_ms in {path}"
        chain.runtime = keys.duration(budget.get("max_runtime_ms", 0), what)
    return chain


def with_step_backend(loaded: LoadedPreset, step: StepBackend, suffix: str) -> LoadedPreset:
    """The step's agent becomes that of each role without its own, so it wins over `-b`.

    Steps of the same name share their nodes, so a preset that is repeated needs a `suffix`.
    """
    preset, values, what = loaded.preset, step.values, f"chain.step.backend in {step.path}"
    names = agent_names({})
    if values["args"] and not (values["command"] or values["provider"] or values["kind"]):
        own = preset.backend.agent
        values = values | ({"command": split_command(own)[0]} if own and own not in names else {})
    backend, has_unused_args = backend_in(values, what)

    def pinned(own: RoleBackend) -> RoleBackend:
        timeout = backend.timeout if own.timeout is None else own.timeout
        if own.agent not in (None, backend.agent):
            return replace(own, timeout=timeout)
        model, mode = own.model or backend.model, own.mode or backend.mode
        return RoleBackend(backend.agent, model, mode, timeout)

    review = preset.review
    preset = replace(
        preset,
        name=preset.name + suffix,
        roles=tuple(replace(role, backend=pinned(role.backend)) for role in preset.roles),
        review=review and replace(review, backend=pinned(review.backend)),
    )
    runs_command = backend.agent not in (None, *names)
    warnings = [f"{step.path}: acpq does not act on chain.step.backend.args"] * has_unused_args
    return loaded._replace(
        preset=preset,
        project_files=[*loaded.project_files, *[str(step.path)] * runs_command],
        warnings=[*loaded.warnings, *warnings],
    )


def _budget(content: dict[str, Any], path: Path) -> dict[str, Any]:
    return _table(content.get("budget", {}), f"budget in {path}")


def _table(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{what} is not a table; write it like {{ key = value }}")
    return value


def _read_backend(table: dict[str, Any], path: Path) -> dict[str, Any]:
    values = {}
    for key, (reader, default) in keys.STEP_BACKEND.items():
        value = table.get(key, default)
        values[key] = value if value is None else reader(value, f"backend.{key} in {path}")
    return values


def _unknown(table: dict[str, Any], known: Iterable[str], prefix: str, path: Path) -> set[str]:
    unknown = table.keys() - set(known)
    for key in unknown:
        keys.refuse_typo(prefix + key, [prefix + each for each in known], str(path))
    return {prefix + key for key in unknown}
