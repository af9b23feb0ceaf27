"""Hooks and acceptance commands, each in a guarded shell."""

from acpq.config.home import cannot_write
from acpq.presets.engine.prompts import expand
from acpq.presets.tool.files import ToolFiles, state_directory
from acpq.util.durations import format_duration
from acpq.util.text import one_line
from acpq.wire.presets import HookFailure, OnHookError, PresetPlan, PresetState
from acpq_worker.jobs.attempt import Attempt, describe_exit
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.processes import Spawner
from acpq_worker.sandbox.confinement import ConfinedSpawner
from acpq_worker.steps.commands import CommandExit, run_command


class PresetCommands:
    def __init__(
        self,
        spawner: Spawner,
        attempt: Attempt,
        job_env: JobEnvironment,
        plan: PresetPlan,
        state: PresetState,
    ) -> None:
        self._spawner = spawner
        self._attempt = attempt
        self._job_env = job_env
        self._state = state
        self._preset = plan.presets[state.stage]
        self._directory = state_directory(job_env.cwd, state.origin)

    async def run(self) -> list[HookFailure]:
        try:
            ToolFiles(self._directory).prepare()
        except OSError as error:
            raise cannot_write(self._directory, error) from error
        preset, duty, faults = self._preset, self._state.doing, []
        wanted: list[tuple[str, str, OnHookError]] = [
            (hook.command, hook.command, hook.on_error)
            for hook in preset.hooks
            if hook.phase == duty
        ]
        if duty == "accept":
            wanted = [
                (each.text, each.command, "warn") for each in preset.acceptance if each.command
            ]
        for title, command, on_error in wanted:
            code, tail = await self._shell(command)
            if code == 0:
                continue
            late = f"did not end within {format_duration(preset.limits.command)}"
            trouble = late if code is None else describe_exit(code)
            faults.append(HookFailure(f"`{one_line(title)}` {trouble}", tail.strip(), on_error))
            if on_error != "warn":
                break
        return faults

    async def _shell(self, command: str) -> CommandExit:
        job_env = self._job_env
        await self._attempt.log(f"$ {command}\n")
        confinement = await job_env.sandbox.for_command(job_env, job_env.cwd)
        return await run_command(
            ConfinedSpawner(self._spawner, confinement),
            self._attempt,
            ["/bin/sh", "-c", expand(command, self._preset, self._directory, for_shell=True)],
            cwd=job_env.cwd,
            env=job_env.variables_in(job_env.cwd) | self._variables(),
            limit=self._preset.limits.command or None,
        )

    def _variables(self) -> dict[str, str]:
        state = self._state
        ending = state.failure.code if state.failure else state.reason
        facts = {
            "RUN_ID": self._attempt.job.run,
            "PRESET": self._preset.name,
            "ITERATION": str(state.iteration + (state.doing == "pre_iteration")),
            "STATE_DIR": str(self._directory),
            "STOP_REASON": ending if state.doing == "post_run" else "",
        }
        return {p + name: value for name, value in facts.items() for p in ("ACPQ_", "AUTOLOOP_")}
