"""`config` for presets: their merged settings, and the files that override them."""

import json
from pathlib import Path
from typing import Annotated

from acpq.config.settings import is_trusted, load_settings, trust
from acpq.errors import UsageError
from acpq.presets.loading import keys, sources
from acpq.presets.loading.builder import load
from acpq.presets.loading.trust import project_files
from acpq_cli.context import CommandContext
from acpq_cli.flags.common import text
from acpq_cli.parsing.parameters import Argument, Option

Preset = Annotated[str, text("The preset, by name or path.", "--preset", metavar="PRESET")]
ForUser = Annotated[bool, Option("--user", help="For you, in every project.")]
ForRepo = Annotated[bool, Option("--repo", help="For this project, in .acpq/overrides.")]


def show_preset(context: CommandContext, preset: str) -> None:
    loaded = load(preset, context.home, context.cwd)
    settings = {key: loaded.settings[key] for key in keys.SETTINGS}
    origins = {str(path): "preset" for path in loaded.source.files}
    facts = {
        "preset": loaded.preset.name,
        "path": str(loaded.source.path),
        "settings": {key: setting.value for key, setting in settings.items()},
        "origins": {key: setting.origin for key, setting in settings.items()},
        "warnings": loaded.warnings,
    }
    rows = [
        (key, origins.get(origin, origin), "" if value is None else json.dumps(value))
        for key, (value, origin) in settings.items()
    ]
    context.listing(facts, ("SETTING", "FROM", "VALUE"), rows, "")
    for warning in loaded.warnings:
        context.note(warning)


def trust_preset(context: CommandContext, preset: str, *, revoke: bool) -> None:
    files = project_files(sources.find(preset, context.home, context.cwd), context.cwd)
    if not files:
        raise UsageError(f"the project has no file for {preset}; there is nothing to trust")
    for file in files:
        trust(context.home, file, revoke=revoke)
    paths = list(map(str, files))
    line = "No longer trusting {}" if revoke else "Trusting {} until it changes"
    context.show({"paths": paths, "trusted": not revoke}, "\n".join(map(line.format, paths)), paths)


async def set_(
    context: CommandContext,
    assignment: Annotated[str, Argument(metavar="KEY=VALUE")],
    preset: Preset,
    user: ForUser = False,
    repo: ForRepo = False,
) -> None:
    """Override a setting of a preset.

    Example: acpq config set --repo --preset autocode acceptance.verify_cmd="make test"
    """
    key, value = sources.parse_assignment(assignment)
    file, _ = _change(context, preset, user, repo, key, value)
    context.show(
        {"path": str(file), "key": key, "value": value}, f"set {key} in {file}", [str(file)]
    )


async def unset(
    context: CommandContext,
    key: Annotated[str, Argument(metavar="KEY")],
    preset: Preset,
    user: ForUser = False,
    repo: ForRepo = False,
) -> None:
    """Remove an override of a preset's setting.

    Example: acpq config unset --repo --preset autocode acceptance.verify_cmd
    """
    file, was_set = _change(context, preset, user, repo, key, None)
    message = f"removed {key} from {file}" if was_set else f"{file} does not set {key}"
    context.show({"path": str(file), "key": key, "removed": was_set}, message, [str(file)])


async def path(context: CommandContext) -> None:
    """Show where your settings files are, and whether they exist.

    Example: acpq config path
    """
    files = {
        "settings": load_settings(context.home, context.cwd).user_file,
        "presets": context.home.path / sources.USER_DEFAULTS,
    }
    facts = {name: {"path": str(file), "exists": file.exists()} for name, file in files.items()}
    lines = [f"{file}{'' if file.exists() else ' (not there yet)'}" for file in files.values()]
    context.show(facts, "\n".join(lines), map(str, files.values()))


def _change(
    context: CommandContext, preset: str, user: bool, repo: bool, key: str, value: object
) -> tuple[Path, bool]:
    """A project's file stays trusted, or is trusted if it has only what the user has set."""
    file = _override(context, preset, user, repo)
    is_users_own = not file.exists() or is_trusted(context.home, file)
    has_changed = sources.change_override(file, key, value)
    if repo and is_users_own and has_changed:
        trust(context.home, file)
    return file, has_changed


def _override(context: CommandContext, preset: str, user: bool, repo: bool) -> Path:
    if user == repo:
        raise UsageError("an override is yours or the project's; give either --user or --repo")
    name = sources.find(preset, context.home, context.cwd).name
    if user:
        return sources.user_override(context.home, name)
    return sources.repo_override(context.cwd, name)
