"""Files that change a preset's roles from outside: profiles, and `agents.toml`."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from acpq.errors import UsageError, suggest
from acpq.presets.loading import keys
from acpq.presets.loading.sources import PresetSource, project_file
from acpq.util.limits import MIB
from acpq.util.text import read_text
from acpq.util.tomltext import read_toml
from acpq.wire.presets import Preset

_PROFILE = re.compile(r"(repo|user):([^/.\0][^/\0]*)")


def with_profiles(
    preset: Preset, profiles: Sequence[str], cwd: Path, warn: Callable[[str], None]
) -> Preset:
    """Add each profile's `PRESET/ROLE.md` to that role's prompt."""
    prompts = {role.id: [role.prompt] for role in preset.roles}
    for profile in dict.fromkeys(profiles):
        files = sorted((_profile_directory(profile, cwd) / preset.name).glob("*.md"))
        if not files:
            warn(f"the profile {profile} has nothing for {preset.name}")
        for path in files:
            if path.stem in prompts:
                prompts[path.stem].append(read_text(path, "the profile's prompt", MIB))
            else:
                warn(f"{path} names no role of {preset.name}; {suggest(path.stem, prompts)}")
    roles = [replace(role, prompt="\n\n".join(prompts[role.id])) for role in preset.roles]
    return replace(preset, roles=tuple(roles))


def _profile_directory(profile: str, cwd: Path) -> Path:
    if not (found := _PROFILE.fullmatch(profile)):
        raise UsageError(f"a profile cannot be {profile!r:.80}; write repo:NAME or user:NAME")
    # Unlike its other folders, autoloop spells this one with an `s`, and ignores XDG_CONFIG_HOME.
    directory = Path(os.path.expanduser("~/.config/autoloops/profiles"), found[2])
    if found[1] == "repo":
        directory = project_file(cwd, f".autoloop/profiles/{found[2]}")
    if not os.path.isdir(directory):
        raise UsageError(f"there is no profile {profile}; put PRESET/ROLE.md in {directory}")
    return directory


def with_modes(
    preset: Preset, source: PresetSource, cwd: Path, warn: Callable[[str], None]
) -> Preset:
    """Give each role the ACP mode that `agents.toml` names for it."""
    paths = (source.directory / "agents.toml", project_file(cwd, "agents.toml"))
    if (path := next(filter(os.path.isfile, paths), None)) is None:
        return preset
    content = read_toml(path, "the file of agents")
    own = _table(_table(content, "preset", path), preset.name, path)
    modes = {k: keys.text(v, f"preset.{preset.name}.{k} in {path}") for k, v in own.items()}
    usual = keys.text(
        _table(content, "defaults", path).get("agent", ""), f"defaults.agent in {path}"
    )
    usual = modes.pop("default", "") or usual
    names = [role.id for role in preset.roles]
    for name in sorted(modes.keys() - set(names)):
        warn(f"{path} names {name!r}, which is no role of {preset.name}; {suggest(name, names)}")
    roles = [
        replace(r, backend=replace(r.backend, mode=modes.get(r.id) or usual or r.backend.mode))
        for r in preset.roles
    ]
    return replace(preset, roles=tuple(roles))


def _table(content: dict[str, Any], key: str, path: Path) -> dict[str, Any]:
    if not isinstance(table := content.get(key, {}), dict):
        raise UsageError(f"{key} in {path} is not a table; write it in square brackets")
    return table
