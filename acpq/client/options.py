"""From a caller's keywords, and the settings behind them, to a run's options."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args
from urllib.parse import urlsplit

import msgspec

from acpq.client.link import ClientConnection
from acpq.client.places import PlaceOptions, locate
from acpq.client.places import directory_of as directory_of
from acpq.config.agents import canonical, split_command
from acpq.config.environment import REFERENCE, SECRET_NAME, capture, save_environment
from acpq.config.policy_rules import check_policy
from acpq.config.settings import Settings, check_servers, convert, load_settings
from acpq.errors import UsageError, suggest
from acpq.util import limits
from acpq.util.durations import Duration, parse_duration
from acpq.util.jsontext import to_json
from acpq.wire.graph import PermissionMode, SandboxMode
from acpq.wire.options import (
    AuthPolicy,
    ContextLoss,
    McpServer,
    NamedValue,
    PermissionOptions,
    Place,
    Policy,
    ResolvedOptions,
    SessionSetup,
    Unattended,
)
from acpq.wire.worktrees import WorktreeOrigin


class RunOptions(PlaceOptions, total=False):
    """What everything that starts a run takes. None stands for the setting, or the default."""

    agent: str | None
    worktree: bool | None
    key: str | None
    env: Mapping[str, str] | None
    permissions: PermissionMode | None
    policy: Mapping[str, Any] | None
    non_interactive_permissions: Unattended | None
    interactive: bool | None
    approval_timeout: Duration | None
    sandbox: SandboxMode | None
    auth_policy: AuthPolicy | None
    mode: str | None
    model: str | None
    config_options: Mapping[str, str] | None
    system_prompt: str | None
    append_system_prompt: str | None
    allowed_tools: Sequence[str] | None
    max_turns: int | None
    mcp_servers: Sequence[Mapping[str, Any]] | None
    fs: bool | None
    terminal: bool | None
    on_context_lost: ContextLoss | None
    fresh: bool | None
    verbose: bool | None
    attempts: int | None
    prompt_retries: int | None
    max_steps: int | None
    timeout: Duration | None
    step_timeout: Duration | None
    startup_timeout: Duration | None
    idle_timeout: Duration | None
    ttl: Duration | None
    budget: float | None


_CHOICES: dict[str, tuple[str, ...]] = {
    "permissions": get_args(PermissionMode),
    "non_interactive_permissions": get_args(Unattended),
    "sandbox": get_args(SandboxMode),
    "auth_policy": get_args(AuthPolicy),
    "on_context_lost": get_args(ContextLoss),
}
_RANGES = {
    "attempts": (1, 1000),
    "prompt_retries": (0, 1000),
    "max_turns": (1, 1 << 31),
    "max_steps": (1, limits.STEPS),
}
_USUAL = ResolvedOptions(Place("host", ""), "", "")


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
    given: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
    _check(given)
    location = locate(link.home, given)
    settings, origin = settings_for(link, location.here), location.remote
    if origin is None and (given.get("worktree") or given.get("ship")):
        origin = _origin(link, location.here, given.get("env"))

    def seconds(name: str, default: float) -> float:
        return parse_duration(given.get(name, default), _flag(name))

    servers = settings.mcp_servers
    if "mcp_servers" in given:
        servers = convert(given["mcp_servers"], tuple[McpServer, ...], "the list of MCP servers")
        check_servers(servers, "the list")
    environment = None
    if link.local_secret:
        captured = capture(given.get("env"), servers)
        environment = save_environment(link.home, captured, link.local_secret)
    else:
        _refuse_secrets(servers, given.get("env"))
    policy = convert(given["policy"], Policy, "the policy") if "policy" in given else None
    if policy:
        check_policy(policy)
    options = ResolvedOptions(
        place=location.place,
        cwd=location.cwd,
        agent=agent_of(given.get("agent"), settings),
        environment=environment,
        permissions=PermissionOptions(
            given.get("permissions", settings.default_permissions),
            policy,
            given.get("non_interactive_permissions", settings.non_interactive_permissions),
            given.get("interactive", False),
            seconds("approval_timeout", settings.approval_timeout),
        ),
        setup=_setup(given),
        mcp_servers=() if environment else servers,
        auth_policy=given.get("auth_policy", settings.auth_policy),
        on_context_lost=given.get("on_context_lost", _USUAL.on_context_lost),
        fs=given.get("fs"),
        terminal=given.get("terminal"),
        fresh=given.get("fresh", False),
        verbose=given.get("verbose", False),
        attempts=given.get("attempts", _USUAL.attempts),
        prompt_retries=given.get("prompt_retries", 0),
        max_steps=given.get("max_steps", _USUAL.max_steps),
        queue_depth=settings.queue_max_depth,
        timeout=seconds("timeout", settings.timeout or 0) or None,
        step_timeout=seconds("step_timeout", _USUAL.step_timeout if is_flow else 0),
        startup_timeout=seconds("startup_timeout", settings.startup_timeout),
        idle_timeout=seconds("idle_timeout", settings.idle_timeout),
        ttl=seconds("ttl", settings.ttl),
        budget=given.get("budget"),
        worktree=origin,
        sandbox=given.get("sandbox", settings.sandbox.mode),
    )
    # What the coordinator could not read would never be answered.
    encoded = to_json(options, "an option", limits.MIB)
    return convert(msgspec.json.decode(encoded), ResolvedOptions, "an option")


def _origin(link: ClientConnection, cwd: Path, env: Mapping[str, str] | None) -> WorktreeOrigin:
    from acpq.git.origins import find_origin

    return find_origin(cwd, link.home, os.environ if env is None else env)


def _setup(given: dict[str, Any]) -> SessionSetup:
    if "system_prompt" in given and "append_system_prompt" in given:
        raise UsageError("--system-prompt and --append-system-prompt exclude each other; keep one")
    return SessionSetup(
        given.get("mode"),
        given.get("model"),
        tuple(NamedValue(name, value) for name, value in given.get("config_options", {}).items()),
        given.get("system_prompt"),
        given.get("append_system_prompt"),
        tuple(given["allowed_tools"]) if "allowed_tools" in given else None,
        given.get("max_turns"),
    )


def _check(given: dict[str, Any]) -> None:
    for name, value in given.items():
        if name not in RunOptions.__optional_keys__:
            known = RunOptions.__optional_keys__
            raise UsageError(f"there is no option {name!r}; {suggest(name, known)}")
        if name in _CHOICES and value not in _CHOICES[name]:
            advice = suggest(str(value), _CHOICES[name])
            raise UsageError(f"{_flag(name)} cannot be {value!r}; {advice}")
        least, most = _RANGES.get(name, (0, 0))
        if most and not (isinstance(value, int) and least <= value <= most):
            raise UsageError(f"{_flag(name)} cannot be {value!r}; give {least} to {most:,}")
    budget = given.get("budget", 1)
    if not isinstance(budget, int | float) or not 0 < budget < math.inf:
        raise UsageError(f"--budget cannot be {budget!r}; give US dollars, more than 0")
    if given.get("key") == "":
        raise UsageError("--key is empty; give a key, or leave the flag out")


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


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
