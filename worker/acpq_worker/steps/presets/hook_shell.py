"""Running one of a preset's commands in a guarded shell."""

from pathlib import Path
from typing import NamedTuple

from acpq.presets.engine.prompts import expand
from acpq.presets.engine.turn_actions import LONGEST_PAYLOAD
from acpq.util.durations import format_duration
from acpq.util.text import one_line
from acpq.wire.presets import Hook, HookFailure, Preset
from acpq_worker.jobs.attempt import Attempt, describe_exit
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.processes import Spawner
from acpq_worker.sandbox.confinement import ConfinedSpawner
from acpq_worker.steps.commands import TAIL_CHARACTERS, run_command
from acpq_worker.steps.presets import variables

# JSON takes up to six characters to write one.
_LONGEST_CHANGE = 7 * LONGEST_PAYLOAD


class HookShell(NamedTuple):
    spawner: Spawner
    attempt: Attempt
    job_env: JobEnvironment
    preset: Preset
    state_directory: Path

    async def run(
        self, hook: Hook, facts: dict[str, str], title: str = "", stdin: bytes = b""
    ) -> tuple[HookFailure | None, str]:
        """The command's failure, if any, and the end of its output."""
        job_env, preset = self.job_env, self.preset
        await self.attempt.log(f"$ {hook.command}\n")
        line = expand(hook.command, preset, self.state_directory, for_shell=True)
        if hook.metric or hook.mutates_event:  # Only stdout may be read as the result.
            line = f"exec 2>/dev/null\n{line}"
        limit = preset.limits.command if hook.timeout is None else hook.timeout
        confinement = await job_env.sandbox.for_command(job_env, job_env.cwd)
        code, tail = await run_command(
            ConfinedSpawner(self.spawner, confinement),
            self.attempt,
            ["/bin/sh", "-c", line],
            cwd=job_env.cwd,
            env=job_env.variables_in(job_env.cwd) | variables.prefixed(facts, "ACPQ_", "AUTOLOOP_"),
            limit=limit or None,
            stdin=stdin,
            tail_characters=_LONGEST_CHANGE if hook.mutates_event else TAIL_CHARACTERS,
        )
        if code == 0:
            return None, tail
        late = f"did not end within {format_duration(limit)}"
        what = (
            f"`{one_line(title or hook.command)}` {late if code is None else describe_exit(code)}"
        )
        return HookFailure(what, tail[-TAIL_CHARACTERS:].strip(), hook.on_error), tail
