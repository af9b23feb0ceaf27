"""The environment variables that a role loop gives to its agents and its commands."""

import re
from contextlib import suppress
from pathlib import Path

import anyio.to_thread

from acpq.errors import AcpqError
from acpq.git.repository import Repository
from acpq.presets.engine.topology import allowed, suggested
from acpq.presets.tool.files import TOOL
from acpq.wire.presets import Preset, PresetState
from acpq_worker.jobs.environment import JobEnvironment


def of_run(preset: Preset, run: str, directory: Path) -> dict[str, str]:
    return {
        "RUN_ID": run,
        "PRESET": preset.name,
        "PROJECT_DIR": str(directory.parents[2]),
        "STATE_DIR": str(directory),
        "BIN": str(directory / TOOL),
        "COMPLETION_EVENT": preset.completion,
        "COMPLETION_PROMISE": preset.promise,
        "REQUIRED_EVENTS": ",".join(preset.required),
    }


def of_turn(preset: Preset, state: PresetState) -> dict[str, str]:
    is_ahead = state.doing in ("pre_iteration", "turn", "emit_hooks")
    event = state.event.topic
    return {
        "ITERATION": str(state.iteration + is_ahead),
        "RECENT_EVENT": event,
        "ALLOWED_ROLES": ",".join(role.id for role in suggested(preset, event)),
        "ALLOWED_EVENTS": ",".join(allowed(preset, event)),
    }


def for_agent(
    preset: Preset, state: PresetState, run: str, directory: Path, prompt: str
) -> dict[str, str]:
    """A change of variables costs a new process, so a turn's own are set only if it names them."""
    named = set(re.findall(r"AUTOLOOP_([A-Z_]+)", prompt))
    own = {name: value for name, value in of_turn(preset, state).items() if name in named}
    return prefixed(of_run(preset, run, directory) | own, "AUTOLOOP_")


def prefixed(facts: dict[str, str], *prefixes: str) -> dict[str, str]:
    # An event's summary can hold a NUL, which a variable cannot.
    return {p + name: value.replace("\0", "") for name, value in facts.items() for p in prefixes}


async def head_commit(job_env: JobEnvironment) -> str:
    """Empty outside a repository, and before its first commit."""

    def read() -> str:
        with suppress(AcpqError):
            return Repository.around(job_env.cwd, job_env.variables).commit_at("HEAD") or ""
        return ""

    return await anyio.to_thread.run_sync(read)
