"""Translating autoloop's backend names to acpq's agents."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from acpq.config.agents import AGENTS
from acpq.errors import UsageError
from acpq.wire.presets import RoleBackend

_NAMES = {
    "claude-sdk": "claude",
    "claude-agent-acp": "claude",
    "claude-code": "claude",
    "kiro-cli": "kiro",
    "hermes": "hermes acp",
}
# Flags and values by which agents' own programs are restricted. Their ACP adapters lack them.
_RESTRICTING = frozenset(
    {
        *("--disallowedTools", "--disallowed-tools", "--exclude-tools", "--tools", "--no-tools"),
        *("--max-budget-usd", "--max-turns", "plan", "read-only"),
    }
)


def agent_for(backend: str) -> str:
    """From `-b`: a name, `hermes:PROFILE`, `acp:PROVIDER:COMMAND`, or an ACP agent's command."""
    name, _, rest = backend.partition(":")
    if name == "acp" and rest:
        provider, _, command = rest.partition(":")
        return _known(command) or command or agent_for(provider)
    if name == "hermes" and rest:
        return shlex.join(["hermes", "--profile", rest, "acp"])
    return _NAMES.get(backend, backend)


def backend_in(values: Mapping[str, Any], what: str) -> tuple[RoleBackend, bool]:
    """From the keys of `[backend]`. Also says whether any of the `args` go unused."""
    args, model = values["args"], values["model"]
    agent, has_used_args = agent_in(values["kind"], values["provider"], values["command"], args)
    if agent == _NAMES["hermes"] and values["profile"]:
        agent = agent_for(f"hermes:{values['profile']}")
    if not has_used_args:
        named, args = without_model(args)
        model = model or named
        if found := _RESTRICTING.intersection(part for arg in args for part in arg.split("=")):
            raise UsageError(
                f"the args of {what} have {min(found)}, which the agent does not take over ACP; "
                "use read_only, disallowed_tools or event_loop.max_cost_usd in its place"
            )
    backend = RoleBackend(agent, model or None, values["agent"] or None, values["timeout_ms"])
    return backend, bool(args) and not has_used_args


def without_model(args: Sequence[str]) -> tuple[str | None, list[str]]:
    """The value of `--model`, which ACP has a request for, and the other arguments."""
    model, rest, unread = None, [], iter(args)
    for arg in unread:
        flag, equals, value = arg.partition("=")
        if flag == "--model" and (value := value if equals else next(unread, "")):
            model = value
        else:
            rest.append(arg)
    return model, rest


def agent_in(
    kind: str, provider: str, command: str, args: Sequence[str]
) -> tuple[str | None, bool]:
    """The agent that a preset's keys name, and whether `args` were used (not for a known agent)."""
    if known := _known(provider) or _known(command) or (not command and _known(kind)):
        return known, False
    if command and args:
        return shlex.join([command, *args]), True
    return command or provider or None, False


def _known(word: str) -> str | None:
    name = PurePath(word).name if len(word.split()) == 1 else ""
    return _NAMES.get(name, name if name in AGENTS else None)
