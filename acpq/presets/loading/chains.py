"""Chains: presets in sequence, written out or named in a project's `chains.toml`."""

from collections.abc import Callable
from pathlib import Path

from acpq.errors import UsageError
from acpq.presets.loading import keys
from acpq.util.tomltext import read_toml


def named_chains(cwd: Path, warn: Callable[[str], None] | None = None) -> dict[str, list[str]]:
    if not (path := cwd / "chains.toml").exists():
        return {}
    chains = {}
    content = read_toml(path, "the chains file")
    ignored = content.keys() - {"chain"}
    for chain in keys.tables(content.get("chain", []), f"chain in {path}"):
        if "name" not in chain:
            raise UsageError(f"a chain in {path} has no name; add it")
        ignored |= {f"chain.{key}" for key in chain.keys() - {"name", "steps", "step"}}
        name = keys.text(chain["name"], f"chain.name in {path}")
        steps = list(keys.words(chain.get("steps", []), f"chain.steps in {path}"))
        for step in keys.tables(chain.get("step", []), f"chain.step in {path}"):
            steps.append(keys.text(step.get("preset"), f"chain.step.preset in {path}"))
            ignored |= {f"chain.step.{key}" for key in step.keys() - {"preset"}}
        if not steps:
            raise UsageError(f"the chain {name!r} in {path} has no steps; add them")
        chains[name] = steps
    if ignored and warn:
        warn(f"{path}: acpq does not act on {', '.join(sorted(ignored))}")
    return chains


def presets_in(chain: str, cwd: Path, warn: Callable[[str], None]) -> list[str]:
    written = [name.strip() for name in chain.split(",") if name.strip()]
    return written if "," in chain else named_chains(cwd, warn).get(chain, written)
