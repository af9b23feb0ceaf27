"""`config`: the settings, where each comes from, and which project files are trusted."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from acpq.client.places import directory_of
from acpq.config import settings
from acpq.errors import UsageError
from acpq_cli.context import CommandContext
from acpq_cli.flags.common import text
from acpq_cli.flags.sessions import SessionLookupFlags
from acpq_cli.parsing.parameters import Option
from acpq_cli.render.formats import table
from acpq_cli.render.secrets import masked_agent, masked_argv, masked_server


async def show(
    context: CommandContext,
    flags: SessionLookupFlags,
    preset: Annotated[str | None, text("Show this preset's settings.", metavar="PRESET")] = None,
) -> None:
    """Show the settings that apply here, and the file that each comes from. Secrets are left out.

    It is a table on a terminal, and otherwise JSON. Example: acpq config show --cwd ~/project
    """
    if preset is not None:
        from acpq_cli.commands.presets.config import show_preset

        show_preset(context, preset)
        return
    chosen = context.format
    loaded = settings.load_settings(context.home, directory_of(context.cwd))
    for message in loaded.notices:
        context.note(message)
    values = _without_secrets(loaded.settings)
    rows = {key: value for key, value in values.items() if key != "agents"}
    rows |= {f"agents.{name}": entry for name, entry in values["agents"].items()}
    files = loaded.origins | {"authMethods": loaded.origins.get("auth")}
    origins = {key: str(files.get(key) or "default") for key in (*values, *rows)}
    if chosen == "text" and context.out.is_terminal:
        cells = [(key, _short_path(origins[key]), _compact(value)) for key, value in rows.items()]
        table(("SETTING", "FROM", "VALUE"), cells, context.out)
        return
    paths = {"global": loaded.user_file, "project": loaded.project_file}
    about = {
        "origins": origins,
        "paths": {name: str(path) for name, path in paths.items()},
        "loaded": {name: path.exists() for name, path in paths.items()},
        "untrusted": loaded.untrusted,
    }
    context.out.json(values | about, pretty=chosen == "text" or context.out.is_terminal)


async def init(context: CommandContext, flags: SessionLookupFlags) -> None:
    """Write your settings file, unless there is one. It copies acpx's settings, if you have any.

    Example: acpq config init
    """
    path, is_new = settings.create_user_file(context.home)
    message = f"Created {path}" if is_new else f"Config already exists: {path}"
    context.show({"path": str(path), "created": is_new}, message, [str(path)])


async def trust(
    context: CommandContext,
    flags: SessionLookupFlags,
    revoke: Annotated[bool, Option("--revoke", help="Stop trusting the file.")] = False,
    preset: Annotated[
        str | None, text("Trust this preset's files in the project.", metavar="PRESET")
    ] = None,
) -> None:
    """Let this directory's settings file define commands and widen permissions, until it changes.

    Read the file first. Example: acpq config trust
    """
    if preset is not None:
        from acpq_cli.commands.presets.config import trust_preset

        trust_preset(context, preset, revoke=revoke)
        return
    home, cwd = context.home, directory_of(context.cwd)
    before = settings.load_settings(home, cwd)
    if not (path := before.project_file).exists() and not revoke:
        raise UsageError(f"there is no {path.name} in {cwd}; run this where the file is")
    settings.trust(home, path, revoke=revoke)
    message = f"No longer trusting {path}" if revoke else f"Trusting {path} until it changes"
    context.show({"path": str(path), "trusted": not revoke}, message, [str(path)])
    if context.format == "text" and before.untrusted and not revoke:
        keys = ", ".join(before.untrusted)
        context.err.line(f"It now sets {keys}; see `acpq config show`.", "dim")


def _without_secrets(current: settings.Settings) -> dict[str, Any]:
    values: dict[str, Any] = msgspec.to_builtins(current)
    del values["auth"]
    return values | {
        "defaultAgent": " ".join(masked_argv(current.default_agent.split())),
        "agents": {name: masked_agent(entry) for name, entry in current.agents.items()},
        "mcpServers": [masked_server(server) for server in current.mcp_servers],
        "notify": [{"name": target.label, "on": target.on} for target in current.notify],
        "authMethods": sorted(current.auth),
    }


def _compact(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _short_path(origin: str) -> str:
    for name, directory in ((".", Path.cwd()), ("~", Path.home())):
        if Path(origin).is_relative_to(directory):
            return f"{name}/{Path(origin).relative_to(directory)}"
    return origin
