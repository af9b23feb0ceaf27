"""Translating autoloop's backend names to acpq's agents."""

import shlex
from collections.abc import Sequence
from pathlib import PurePath

from acpq.config.agents import AGENTS

_NAMES = {
    "claude-sdk": "claude",
    "claude-agent-acp": "claude",
    "claude-code": "claude",
    "kiro-cli": "kiro",
    "hermes": "hermes acp",
}


def agent_for(backend: str) -> str:
    """From `-b`: a name, `hermes:PROFILE`, `acp:PROVIDER:COMMAND`, or an ACP agent's command."""
    name, _, rest = backend.partition(":")
    if name == "acp" and rest:
        provider, _, command = rest.partition(":")
        return _known(command) or command or agent_for(provider)
    if name == "hermes" and rest:
        return shlex.join(["hermes", "--profile", rest, "acp"])
    return _NAMES.get(backend, backend)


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
