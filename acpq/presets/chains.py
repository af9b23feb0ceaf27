"""Chains: presets in sequence, written out or named in a project's `chains.toml`."""

from pathlib import Path

from acpq.errors import UsageError
from acpq.presets import keys
from acpq.tomltext import read_toml


def named_chains(cwd: Path) -> dict[str, list[str]]:
    if not (path := cwd / "chains.toml").exists():
        return {}
    chains = {}
    content = read_toml(path, "the chains file")
    for chain in keys.tables(content.get("chain", []), f"chain in {path}"):
        name = keys.text(chain.get("name"), f"chain.name in {path}")
        steps = list(keys.words(chain.get("steps", []), f"chain.steps in {path}"))
        for step in keys.tables(chain.get("step", []), f"chain.step in {path}"):
            steps.append(keys.text(step.get("preset"), f"chain.step.preset in {path}"))
        if not steps:
            raise UsageError(f"the chain {name!r} in {path} has no steps; add them")
        chains[name] = steps
    return chains


def presets_in(chain: str, cwd: Path) -> list[str]:
    written = [name.strip() for name in chain.split(",") if name.strip()]
    return written if "," in chain else named_chains(cwd).get(chain, written)
