"""From a caller's keywords, and the settings behind them, to a run's options."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from acpq.client.connection import ClientConnection
from acpq.client.owners import current_owner
from acpq.client.places import directory_of, locate
from acpq.config.agents import canonical, split_command
from acpq.config.environment import REFERENCE, SECRET_NAME, capture, save_environment
from acpq.config.option_spec import checked, store_values
from acpq.config.options import RUN_OPTIONS, RunOptions
from acpq.config.places import check_base
from acpq.config.settings import Settings, check_servers, convert, load_settings
from acpq.config.worktree_settings import WorktreeSettings
from acpq.errors import UsageError
from acpq.util import limits
from acpq.util.durations import parse_duration
from acpq.util.jsontext import to_json
from acpq.wire.graph import ForkEdge
from acpq.wire.options import (
    McpServer,
    NamedValue,
    Place,
    Policy,
    ResolvedOptions,
)
from acpq.wire.runs import RunSpec
from acpq.wire.worktrees import WorktreeOrigin


def settings_for(link: ClientConnection, cwd: Path) -> Settings:
    loaded = load_settings(link.home, cwd)
    for notice in loaded.notices:
        link.notice(notice)
    return loaded.settings


def settings_of_run(link: ClientConnection, options: ResolvedOptions) -> Settings:
    is_here = options.place == Place("host", link.home.host_id)
    return settings_for(link, directory_of(options.cwd if is_here else None))


def agent_of(agent: str | None, settings: Settings) -> str:
    name = canonical(settings.default_agent if agent is None else agent, settings.agents)
    if name not in settings.agents:
        split_command(name)
    return name


def resolve_options(
    link: ClientConnection, keywords: RunOptions, *, is_flow: bool = False
) -> ResolvedOptions:
    given = checked(RUN_OPTIONS, keywords)
    if given.get("key") == "":
        raise UsageError("--key is empty; give a key, or leave the flag out")
    location = locate(link.home, given)
    settings, origin = settings_for(link, location.here), location.remote
    if origin is None and (given.get("worktree") or given.get("ship")):
        origin = _origin(link, location.here, given.get("env"))
    values = _defaults(settings, is_flow=is_flow) | _converted(given)
    values["agent"] = agent_of(given.get("agent"), settings)
    if "fallback" in given:
        values["fallback"] = agent_of(given["fallback"], settings)
    if not parse_duration(given.get("backoff", 1), "--backoff"):
        raise UsageError("--backoff cannot be 0; give a wait, such as 1m")
    environment = None
    if link.local_secret:
        # The servers may hold secrets, so they go in the private file and not in the broker.
        captured = capture(given.get("env"), values.pop("mcp_servers"))
        environment = save_environment(link.home, captured, link.local_secret)
    else:
        _refuse_secrets(values["mcp_servers"], given.get("env"))
    options = ResolvedOptions(
        place=location.place,
        cwd=location.cwd,
        agent=values["agent"],
        environment=environment,
        queue_depth=settings.queue_max_depth,
        worktree=origin,
        base=check_base(values["base"], "--base" if "base" in given else "worktree.base"),
        owner=current_owner(),
    )
    options = store_values(RUN_OPTIONS, options, values)
    # Check the types here: the coordinator never answers a run that it cannot decode.
    encoded = to_json(options, "an option", limits.MIB)
    return convert(msgspec.json.decode(encoded), ResolvedOptions, "an option")


def refuse_idle_worktree_options(spec: RunSpec, keywords: Mapping[str, Any]) -> None:
    """An option for worktrees is a mistake in a run that can have none."""
    given = [name for name in WorktreeSettings.__struct_fields__ if keywords.get(name)]
    if not given or spec.options.worktree:
        return
    for node in (node for graph in spec.program.graphs.values() for node in graph.nodes.values()):
        fork = node.edge if isinstance(node.edge, ForkEdge) else None
        placements = filter(None, (node.placement, fork.placement if fork else None))
        if (fork and fork.worktree) or any(each.repo or each.is_computed for each in placements):
            return
    flag = RUN_OPTIONS[given[0]].flag
    raise UsageError(f"{flag} is for a run with a worktree; add --worktree, --ship or --repo")


def _origin(link: ClientConnection, cwd: Path, env: Mapping[str, str] | None) -> WorktreeOrigin:
    from acpq.git.origins import find_origin

    return find_origin(cwd, link.home, os.environ if env is None else env)


def _defaults(settings: Settings, *, is_flow: bool) -> dict[str, Any]:
    rows = [row for row in RUN_OPTIONS.values() if row.setting]
    defaults = {row.name: getattr(settings, row.setting_name) for row in rows}
    defaults |= {"sandbox": settings.sandbox.mode, "mcp_servers": settings.mcp_servers}
    defaults |= msgspec.structs.asdict(settings.worktree)
    return defaults if is_flow else defaults | {"step_timeout": 0}


def _converted(given: dict[str, Any]) -> dict[str, Any]:
    """The same values, with lists and mappings turned into the types that are stored."""
    values = dict(given)
    if "mcp_servers" in given:
        servers = convert(given["mcp_servers"], tuple[McpServer, ...], "the list of MCP servers")
        check_servers(servers, "the list")
        values["mcp_servers"] = servers
    if "policy" in given:
        from acpq.config.policy_rules import check_policy

        values["policy"] = convert(given["policy"], Policy, "the policy")
        check_policy(values["policy"])
    for name, value in given.items():
        if RUN_OPTIONS[name].kind == Mapping[str, str]:
            values[name] = tuple(NamedValue(*pair) for pair in value.items())
        elif RUN_OPTIONS[name].kind == Sequence[str]:
            values[name] = tuple(value)
    return values


def _refuse_secrets(servers: tuple[McpServer, ...], env: object) -> None:
    if env is not None:
        raise UsageError("on a real cluster workers use their own environment; leave out env=")
    for server in servers:
        inline = [
            pair.name
            for pair in (*server.env, *server.headers)
            if SECRET_NAME.search(pair.name) and not REFERENCE.search(pair.value)
        ]
        url = urlsplit(server.url or "")
        if url.username or SECRET_NAME.search(url.query):
            inline.append("its url")
        if inline:
            raise UsageError(
                f"the MCP server {server.name!r} has a secret in {inline[0]}, which would be "
                "stored in the broker; write ${NAME} in env or headers, and set NAME on the worker"
            )
