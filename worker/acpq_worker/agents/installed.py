"""Which agents this worker can start."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from acpq.config.agents import ALIASES, agent_names, resolve
from acpq.config.home import Home
from acpq.config.settings import Settings, load_settings
from acpq.errors import AcpqError


def has_agent(agent: str, home: Home, directory: str | None = None) -> bool:
    """Whether the agent can start. Broken settings count as yes, so that the step reports them."""
    with suppress(AcpqError):
        return _can_start(agent, load_settings(home, Path(directory or home.path)).settings)
    return True


def named_agents(home: Home) -> tuple[str, ...]:
    with suppress(AcpqError):
        settings = load_settings(home, home.path).settings
        names = agent_names(settings.agents) - (ALIASES.keys() - settings.agents.keys())
        return tuple(name for name in sorted(names) if _can_start(name, settings))
    return ()


def _can_start(agent: str, settings: Settings) -> bool:
    program = resolve(agent, settings.agents, None).argv[0]
    comes_with_the_files = "/" in program and not os.path.isabs(program)
    return comes_with_the_files or shutil.which(program) is not None
