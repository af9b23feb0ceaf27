"""The keys of `config.json` and `.acpqrc.json`. Types and defaults come from `Settings`."""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

import msgspec

from acpq.config.options import RUN_OPTIONS
from acpq.config.settings import Settings
from acpq.util.durations import format_duration
from manual.reference.markdown import code, require_same, table

_MEANINGS = {
    "defaultAgent": "A name or a command line.",
    "defaultPermissions": "What agents [may do](permissions.md).",
    "nonInteractivePermissions": "What to do with a question when there is no terminal.",
    "approvalTimeout": "How long a question waits before it is denied.",
    "authPolicy": "What to do if no [login](agents.md#logging-in) has a credential.",
    "format": "What goes to stdout.",
    "timeout": "For a whole run. `null` in the project's file removes the one in yours.",
    "startupTimeout": "For each phase of an agent's start; see [deadlines](agents.md#deadlines).",
    "idleTimeout": "For an agent's silence in a turn.",
    "ttl": "How long an idle agent stays warm; 0 is for ever.",
    "queueMaxDepth": "How many turns may wait in a session.",
    "disableExec": "Refuses `exec`.",
    "sandbox": "[The sandbox](sandbox.md): a mode alone, or an object with the keys below.",
    "sandbox.mode": "How much is confined.",
    "sandbox.write": "More paths that may be written. The project's add to yours.",
    "sandbox.hide": "More paths to hide. The project's add to yours.",
    "worktree": "The defaults for [worktrees](worktrees.md#setting-it-up). "
    "The two files are merged by key.",
    "worktree.base": "The commit to start from, without uncommitted changes.",
    "worktree.include": "Ignored files to copy in, as `.worktreeinclude` does.",
    "worktree.setup": "A command to run once in each new worktree. A project's needs trust.",
    "worktree.setupTimeout": "For that command.",
    "check": "The default of [a backlog's](backlog.md) `--check`, and of acceptance in "
    "[bundled presets](role-loops.md#how-it-ends). A project's needs trust.",
    "agents": "[Agents by name](agents.md#configuring-one). The two files are merged by name.",
    "agents.NAME.argv": "The command, as a list.",
    "agents.NAME.command": "The command as text: split as a shell would, but run without one.",
    "agents.NAME.args": "Arguments that follow `command`.",
    "agents.NAME.version": "Download this version of an agent that acpq can download, "
    "even if another is installed.",
    "agents.NAME.drain": "After the agent's response, late chunks still count for the turn until "
    "it has been silent this long. The default is `100ms`. It is 0 for Claude, Codex, Gemini, "
    "OpenCode and pi from the tested versions on, which send no text or cost that late.",
    "agents.NAME.oneSession": "Give each session a process of its own.",
    "agents.NAME.services": "Whether to offer it "
    "[files and terminals](permissions.md#files-and-terminals).",
    "auth": "[Secrets by login method](agents.md#logging-in). The two files are merged by id.",
    "prices": "[What models' tokens cost](agents.md#usage-and-budget), by model, in US dollars "
    "for a million. A project's need trust.",
    "prices.NAME.input": "For input tokens. Required.",
    "prices.NAME.output": "For output tokens. Required.",
    "prices.NAME.cacheRead": "For tokens read from the cache. Without it they cost as input.",
    "prices.NAME.cacheWrite": "For tokens written to the cache. Without it they cost as input.",
    "mcpServers": "A list of MCP servers. The project's list replaces yours.",
    "mcpServers[].name": "Its name. Required.",
    "mcpServers[].type": "How it is reached.",
    "mcpServers[].command": "The program of a `stdio` server.",
    "mcpServers[].args": "Its arguments.",
    "mcpServers[].env": "Its variables, as a list.",
    "mcpServers[].env[].name": "A variable's name.",
    "mcpServers[].env[].value": "Its value.",
    "mcpServers[].url": "The address of an `http` or `sse` server.",
    "mcpServers[].headers": "The headers to send there, as a list.",
    "mcpServers[].headers[].name": "A header's name.",
    "mcpServers[].headers[].value": "Its value.",
    "notify": "A list of [targets for a worker's notifications](notifications.md). "
    "A project's are ignored.",
    "notify[].url": "An [Apprise](https://github.com/caronc/apprise) URL: Slack, ntfy, e-mail "
    "and the rest.",
    "notify[].command": "A line for `sh`, or a list of a program and its arguments. It runs in "
    "acpq's home with the worker's environment, and gets "
    "[one JSON object](notifications.md#what-a-command-gets) on stdin.",
    "notify[].on": "The [events](notifications.md#events) to send.",
    "notify[].name": "What logs and `doctor` call the target. "
    "The default is the URL's scheme, or `command`.",
}


def blocks() -> Iterator[str]:
    fields = dict(_fields(Settings, ""))
    require_same("settings", fields, _MEANINGS)
    yield "# Settings keys"
    yield (
        "These are the keys of [the settings files](settings-files.md). Some of a project's need "
        "[trust](settings-files.md#trust). A duration is a number of seconds, or text such as "
        '`"90s"` or `"1h30m"`.'
    )
    rows = [(code(key), _default(fields[key]), _meaning(key, fields[key])) for key in _MEANINGS]
    yield table(("Key", "Default", "Meaning"), rows)


def _fields(kind: Any, path: str) -> Iterator[tuple[str, msgspec.structs.FieldInfo]]:
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        for field in msgspec.structs.fields(kind):
            key = f"{path}.{field.encode_name}".lstrip(".")
            yield key, field
            yield from _fields(field.type, key)
        return
    inside = {dict: ".NAME", tuple: "[]", list: "[]"}.get(get_origin(kind), "")
    for inner in get_args(kind):
        yield from _fields(inner, path + inside)


def _default(field: msgspec.structs.FieldInfo) -> str:
    value = field.default
    if isinstance(value, float) and RUN_OPTIONS[field.name].is_duration:
        return code(format_duration(value))
    if isinstance(value, int):
        return code(str(value).lower())
    if isinstance(value, tuple):
        return code(*value)
    return code(value) if isinstance(value, str) else ""


def _meaning(key: str, field: msgspec.structs.FieldInfo) -> str:
    has_choices = get_origin(field.type) is Literal
    return _MEANINGS[key] + (f" One of {code(*get_args(field.type))}." if has_choices else "")
