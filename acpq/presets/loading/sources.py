"""Finding a preset's files, and merging its settings from all the places that they come from."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from acpq.config.home import Home, cannot_write
from acpq.errors import UsageError, suggest
from acpq.presets.loading import keys
from acpq.util.limits import MIB
from acpq.util.text import read_text, well_formed
from acpq.util.tomltext import from_toml, read_toml

_ONLY_IN_AUTOLOOP = ("autoarchitect", "automerge", "autopr", "autopreset", "autowiki")
BUNDLED = Path(__file__).parent / "bundled"
USER_DEFAULTS = "presets.toml"
DEFAULT = "default"
COMMAND_LINE = "the command line"

_TOPOLOGY = "topology.toml"
_FILES = ("autoloops.toml", _TOPOLOGY)
_HANDOFF = "handoff."
_FILE = "the preset file"


class PresetSource(NamedTuple):
    name: str
    path: Path  # a directory, or a single file
    shelf: str  # "project", "user", "bundled", or "path" if the user gave a path

    @property
    def directory(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def files(self) -> list[Path]:
        if not self.path.is_dir():
            return [self.path]
        return [self.path / name for name in _FILES if (self.path / name).exists()]


class PresetSetting(NamedTuple):
    value: Any  # as it was written
    origin: str


class MergedSettings(NamedTuple):
    settings: dict[str, PresetSetting]
    handoff: dict[str, PresetSetting]
    ignored: dict[str, list[str]]  # by file


def _autoloop_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "autoloop")


def project_root(cwd: Path) -> Path:
    return next((each for each in (cwd, *cwd.parents) if os.path.lexists(each / ".git")), cwd)


def project_file(cwd: Path, name: str) -> Path:
    """The path in this directory, or else at the root of its repository if it exists there."""
    return next(filter(os.path.exists, (cwd / name, project_root(cwd) / name)), cwd / name)


def available(home: Home, cwd: Path, *, with_project: bool = True) -> dict[str, PresetSource]:
    shelves = [
        ("project", cwd / "presets"),
        ("user", home.path / "presets"),
        ("user", _autoloop_folder() / "presets"),
        ("bundled", BUNDLED),
    ]
    found: dict[str, PresetSource] = {}
    for shelf, directory in shelves if with_project else shelves[1:]:
        for path in sorted(directory.iterdir()) if os.path.isdir(directory) else ():
            if source := _source_at(path, shelf):
                found.setdefault(source.name, source)
    return dict(sorted(found.items()))


def find(preset: str, home: Home, cwd: Path) -> PresetSource:
    known = available(home, cwd)
    if preset in known:
        return known[preset]
    path = Path(os.path.abspath(cwd / os.path.expanduser(preset)))
    if preset and (source := _source_at(path, "path")):
        return source
    if "/" in preset or preset.endswith(".toml"):
        raise UsageError(
            f"there is no preset at {path}; give a .toml file, or a preset's directory"
        )
    if preset in _ONLY_IN_AUTOLOOP:
        raise UsageError(
            f"{preset} comes with autoloop, and not with acpq; copy its folder from autoloop's "
            f"presets to {home.path / 'presets' / preset}"
        )
    raise UsageError(f"there is no preset {preset[:80]!r}; {suggest(preset[:80], known)}")


def _source_at(path: Path, shelf: str) -> PresetSource | None:
    if any(os.path.isfile(path / name) for name in _FILES):
        return PresetSource(path.name, path, shelf)
    return (
        PresetSource(path.stem, path, shelf)
        if path.suffix == ".toml" and os.path.isfile(path)
        else None
    )


def user_override(home: Home, name: str) -> Path:
    return home.path / "overrides" / f"{name}.toml"


def repo_override(cwd: Path, name: str) -> Path:
    ours, theirs = (
        project_file(cwd, f"{folder}/overrides/{name}.toml") for folder in (".acpq", ".autoloop")
    )
    return theirs if theirs.exists() and not ours.exists() else ours


def layers(name: str, preset_files: Sequence[Path], home: Home, cwd: Path) -> list[Path]:
    """The files that a preset's settings come from, weakest first."""
    # Each of acpq's files goes over autoloop's by key, so that setting one key drops no other.
    paths = [
        Path(os.environ.get("AUTOLOOP_CONFIG") or _autoloop_folder() / "config.toml"),
        home.path / USER_DEFAULTS,
        *preset_files,
        _autoloop_folder() / "overrides" / f"{name}.toml",
        user_override(home, name),
        repo_override(cwd, name),
    ]
    return list(filter(Path.exists, paths))


def merge_files(paths: Sequence[Path]) -> MergedSettings:
    known = keys.SETTINGS | keys.LISTS
    merged = MergedSettings(
        {key: PresetSetting(default, DEFAULT) for key, (_, default) in known.items()}, {}, {}
    )
    for path in paths:
        for key, value in keys.flattened(read_toml(path, _FILE)):
            if key.startswith(_HANDOFF):
                merged.handoff[key.removeprefix(_HANDOFF)] = PresetSetting(value, str(path))
            elif key in known:
                merged.settings[key] = PresetSetting(value, str(path))
            elif (table := key.partition(".")[0]) in keys.LISTS:
                raise UsageError(f"{path} has [{table}], which is one of a list; write [[{table}]]")
            else:
                keys.refuse_typo(key, [*known, _HANDOFF + key.partition(".")[2]], str(path))
                merged.ignored.setdefault(str(path), []).append(key)
    return merged


def merge(source: PresetSource, home: Home, cwd: Path, given: dict[str, Any]) -> MergedSettings:
    merged = merge_files(layers(source.name, source.files, home, cwd))
    _refuse_if_empty(source)
    old, new = source.path / "autoloops.conf", source.path / _FILES[0]
    if os.path.isfile(old) and not new.exists():  # The limits in it would be passed over.
        raise UsageError(f"{old} is in autoloop's older format; write it as TOML, in {new.name}")
    for key, value in given.items():
        check_setting(key, value)
        merged.settings[key] = PresetSetting(value, COMMAND_LINE)
    return merged


def _refuse_if_empty(source: PresetSource) -> None:
    """Refuse an empty preset, which would start paid turns with no instructions."""
    empty = [path for path in source.files if not _has_settings(path)]
    has_nothing = empty == source.files and not _has_instructions(source)
    # Beside a topology, the file of settings may be empty.
    if has_nothing or source.path / _TOPOLOGY in empty:
        raise UsageError(f"{_FILE} {empty[-1]} is empty; add a [[role]] with an id and a prompt")


def _has_settings(path: Path) -> bool:
    known = (keys.SETTINGS | keys.LISTS).keys() - {"name", "description"}
    return any(
        value not in ("", [], {}) and (key in known or key.startswith(_HANDOFF))
        for key, value in keys.flattened(read_toml(path, _FILE))
    )


def _has_instructions(source: PresetSource) -> bool:
    path = source.path / "harness.md"
    return os.path.isfile(path) and bool(read_text(path, "the prompt", MIB).strip())


def check_setting(key: str, value: object) -> None:
    if key not in keys.SETTINGS:
        named = [known for known in keys.SETTINGS if known.endswith(f".{key}")]
        advice = f"did you mean {named[0]!r}?" if named else suggest(key, keys.SETTINGS)
        advice = advice if advice.startswith("did") else "see `acpq config show --preset NAME`"
        raise UsageError(f"presets have no setting {key!r}; {advice}")
    keys.SETTINGS[key][0](value, key)


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """`KEY=VALUE`, where the value is text unless the key takes something else."""
    key, equals, written = assignment.partition("=")
    if not equals:
        raise UsageError(f"a setting cannot be {assignment!r}; write KEY=VALUE")
    if written != well_formed(written):
        raise UsageError(f"the value of {key} is not UTF-8; correct it")
    value: Any = written
    if key in keys.SETTINGS and keys.SETTINGS[key][0] is not keys.text:
        try:
            parsed = from_toml(f"value = {written}", key)["value"]
        except UsageError:
            parsed = written
        takes_list = keys.SETTINGS[key][0] in (keys.texts, keys.words)
        value = parsed if takes_list == isinstance(parsed, list) else written
    check_setting(key, value)
    return key, value


def change_override(path: Path, key: str, value: object) -> bool:
    """Set a key, or with None remove it. False if there was nothing to remove."""
    import tomlkit

    document = tomlkit.document()
    if path.exists():
        from_toml(text := read_text(path, _FILE, MIB), str(path))
        document = tomlkit.parse(text)
    table: Any = document
    *parents, name = key.split(".")
    for parent in parents:
        table = table.get(parent, {}) if value is None else table.setdefault(parent, {})
        if not isinstance(table, dict):
            raise UsageError(f"{parent} in {path} is not a table; write [{parent}]")
    if value is not None:
        table[name] = value
    elif table.pop(name, None) is None:
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(tomlkit.dumps(document).encode())
    except OSError as error:
        raise cannot_write(path, error) from error
    return True
