"""Finding the agents that are installed here, and whether each can be used."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Literal

import anyio
from msgspec import Struct

from acpq.client.client import Client
from acpq.config.agents import ALIASES, DEMO, AgentSpec, agent_names, resolve
from acpq.config.settings import Settings
from acpq_cli.commands.cluster.fleet import installation
from acpq_cli.commands.doctor import probe_agent

AgentReadiness = Literal["ready", "unchecked", "problem"]

_WAIT_SECONDS = 15.0
_AT_ONCE = 3


class FoundAgent(Struct, frozen=True):
    name: str
    status: AgentReadiness
    message: str


async def find_agents(client: Client, settings: Settings, cwd: Path) -> list[FoundAgent]:
    """No agent gets a prompt, and none is downloaded."""
    found: list[FoundAgent] = []
    limiter = anyio.Semaphore(_AT_ONCE)

    async def look(name: str) -> None:
        async with limiter:
            found.extend(filter(None, [await _look_at(client, name, settings, cwd)]))

    async with anyio.create_task_group() as tasks:
        for name in agent_names(settings.agents) - {DEMO, *ALIASES}:
            tasks.start_soon(look, name)
    return sorted(found, key=lambda agent: agent.name)


async def _look_at(client: Client, name: str, settings: Settings, cwd: Path) -> FoundAgent | None:
    command = resolve(name, settings.agents, None)
    state, is_logged_in = installation(command.argv, cwd), await _is_logged_in(command.spec)
    if state != "installed" and is_logged_in is None:
        return None
    if state == "missing":
        return FoundAgent(name, "problem", "its adapter needs npx; install Node.js")
    if is_logged_in is False:
        advice = f"log in, or set {command.spec.key_variables[0]}"
        return FoundAgent(
            name, "problem", f"`{command.spec.login_status}` finds no login; {advice}"
        )
    if state == "downloads":
        adapter = command.download or "its adapter"
        return FoundAgent(name, "ready", f"logged in; the first run downloads {adapter}")
    status, message = await probe_agent(client, name, command.spec, cwd, _WAIT_SECONDS)
    if status != "ok":
        return FoundAgent(name, "problem", message)
    if is_logged_in:
        return FoundAgent(name, "ready", "logged in, and it opens a session")
    return FoundAgent(name, "unchecked", "it opens a session; only a prompt will test its login")


async def _is_logged_in(spec: AgentSpec) -> bool | None:
    """None if the agent's own program, which would tell, is not installed."""
    if not (argv := spec.login_status.split()) or not shutil.which(argv[0]):
        return None
    if any(os.environ.get(name) for name in spec.key_variables):
        return True
    with anyio.move_on_after(_WAIT_SECONDS):
        done = await anyio.run_process(argv, stdin=subprocess.DEVNULL, check=False)
        return done.returncode == 0
    return False
