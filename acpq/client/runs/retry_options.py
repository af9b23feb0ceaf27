"""The options of a retry or a continuation: the earlier run's, unless the caller changes them."""

import os
import sys
from collections.abc import Collection, Mapping
from typing import Any, cast

from msgspec.structs import replace

from acpq.client.connection import ClientConnection
from acpq.client.options import resolve_options
from acpq.config.environment import (
    SECRET_NAME,
    SavedEnvironment,
    load_environment,
    save_environment,
)
from acpq.config.option_spec import checked, rivals_of
from acpq.config.options import RUN_OPTIONS, RunOptions
from acpq.errors import AcpqError, UsageError
from acpq.wire.options import NamedValue, ResolvedOptions
from acpq.wire.runs import RunSpec

_NAMES_SHOWN = 6
_NOUNS = {"retry": "retry", "continue": "continuation"}


def options_for_retry(
    link: ClientConnection, spec: RunSpec, keywords: RunOptions, command: str = "retry"
) -> tuple[ResolvedOptions, list[str]]:
    """The options, and a notice for each difference that no keyword asked for."""
    noun = _NOUNS[command]
    old, notices = spec.options, list[str]()
    given = _changes(old, keywords, noun)
    if "env" in given and not link.local_secret:
        raise UsageError(
            "on a real cluster workers use their own environment; leave out --current-env or env="
        )
    is_here = old.place.name == link.home.host_id
    new = resolve_options(link, cast(RunOptions, {**given, "cwd": old.cwd if is_here else None}))
    options = replace(old, permissions=replace(old.permissions, attended=new.permissions.attended))
    options = replace(options, owner=new.owner)  # The retry spends on behalf of whoever asks.
    if "agent" in given and new.agent != old.agent:
        if spec.session:
            raise UsageError("a saved session keeps its agent; leave out -a and --agent")
        options = replace(options, setup=old.setup.without_choices())
        chosen = {"model": old.setup.model, "mode": old.setup.mode}
        left_out = [f"the {k} {v}" for k, v in chosen.items() if v and k not in given]
        left_out += [f"the option {pair.name}" for pair in old.setup.options]
        if left_out:
            notices.append(f"the {noun} has another agent, and leaves out {', '.join(left_out)}")
    if "config_options" in given:
        values = {pair.name: pair.value for pair in (*options.setup.options, *new.setup.options)}
        pairs = tuple(NamedValue(name, value) for name, value in values.items())
        new = replace(new, setup=replace(new.setup, options=pairs))
    for name in given.keys() - {"env"}:
        # An option also clears those that it excludes, such as the other kind of system prompt.
        for row in (RUN_OPTIONS[each] for each in {name, *rivals_of(RUN_OPTIONS, name)}):
            if row.stored is not None:
                options = row.write(options, row.read(new))
    if old.environment and new.environment and link.local_secret:
        current = load_environment(link.home, new.environment)
        environment = _environment(link, old.environment, current, given, notices, command)
        saved = save_environment(link.home, environment, link.local_secret)
        options = replace(options, environment=saved)
    return options, notices


def _changes(old: ResolvedOptions, keywords: RunOptions, noun: str) -> dict[str, Any]:
    """The keywords that change something. One that a retry cannot store is refused."""
    given = checked(RUN_OPTIONS, keywords)
    if old.worktree:
        given.pop("worktree", None)
    for name in [name for name in given if RUN_OPTIONS[name].stored is None and name != "env"]:
        if given.pop(name) is not False:
            flag = RUN_OPTIONS[name].flag
            raise UsageError(f"a {noun} goes on in the same place and has no key; leave out {flag}")
    return given


def _environment(
    link: ClientConnection,
    name: str,
    current: SavedEnvironment,
    given: Collection[str],
    notices: list[str],
    command: str,
) -> SavedEnvironment:
    """On the local cluster the environment's file also holds the MCP servers."""
    noun = _NOUNS[command]
    try:
        earlier = load_environment(link.home, name)
    except AcpqError:
        notices.append(
            "the earlier run's environment and MCP servers are no longer stored, "
            f"so the {noun} has the current ones"
        )
        return current
    servers = current.mcp_servers if "mcp_servers" in given else earlier.mcp_servers
    if "env" in given:
        return replace(current, mcp_servers=servers)
    variables = with_renewed_credentials(earlier.variables, current.variables)
    if renewed := _differing(earlier.variables, variables):
        notices.append(f"the {noun} takes the current value of {_listed(renewed)}")
    if kept := _differing(variables, current.variables):
        notices.append(
            f"the {noun} keeps the earlier run's environment, which differs in {_listed(kept)}; "
            f"`acpq runs {command} --current-env` takes the current one"
        )
    python = earlier.python
    if not os.path.exists(python):
        notices.append(f"{python} is gone, so flow code runs with {sys.executable}")
        python = sys.executable
    return replace(earlier, variables=variables, python=python, mcp_servers=servers)


def with_renewed_credentials(
    earlier: Mapping[str, str], current: Mapping[str, str]
) -> dict[str, str]:
    """The earlier variables, with each credential that is new or has changed.

    Variables that share the credential's first word come along. Otherwise a new OPENAI_API_KEY
    could be sent to the earlier OPENAI_BASE_URL, which may belong to another provider.
    """
    changed = [name for name, value in current.items() if earlier.get(name) != value]
    families = {name.partition("_")[0] for name in changed if SECRET_NAME.search(name)}

    def is_renewed(name: str) -> bool:
        is_new_ssh_agent = name == "SSH_AUTH_SOCK" and name in changed
        return is_new_ssh_agent or name.partition("_")[0] in families

    variables = {name: value for name, value in earlier.items() if not is_renewed(name)}
    variables |= {name: value for name, value in current.items() if is_renewed(name)}
    return dict(sorted(variables.items()))


def _differing(one: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    return sorted(name for name in {*one, *other} if one.get(name) != other.get(name))


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if names[_NAMES_SHOWN:] else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
