"""A step of hooks or of acceptance commands."""

import math
import re

import msgspec

from acpq.bus.records import presets
from acpq.bus.store import Store
from acpq.config.home import cannot_write
from acpq.presets.tool.files import ToolFiles, TurnInput, state_directory
from acpq.util.text import one_line
from acpq.wire.preset_events import ProgressMeasuredEvent
from acpq.wire.presets import CommandsReport, Hook, HookFailure, PresetPlan, PresetState
from acpq_worker.jobs.attempt import Attempt
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.processes import Spawner
from acpq_worker.steps.presets import variables
from acpq_worker.steps.presets.emit_hooks import EmitHooks
from acpq_worker.steps.presets.hook_shell import HookShell

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")


class PresetCommands:
    def __init__(
        self,
        store: Store,
        spawner: Spawner,
        attempt: Attempt,
        job_env: JobEnvironment,
        plan: PresetPlan,
        state: PresetState,
    ) -> None:
        self._store = store
        self._attempt = attempt
        self._job_env = job_env
        self._project = plan.project
        self._state = state
        self._preset = plan.presets[state.stage]
        self._directory = state_directory(job_env.cwd, state.origin)
        self._shell = HookShell(spawner, attempt, job_env, self._preset, self._directory)
        self._facts = variables.of_run(self._preset, attempt.job.run, self._directory)

    async def run(self) -> CommandsReport:
        files, preset, state = ToolFiles(self._directory), self._preset, self._state
        self._facts |= variables.of_turn(preset, state) | await self._facts_of_phase()
        project = await presets.read_memory(self._store, self._project)
        try:
            files.open_turn(TurnInput(preset, state, project))
        except OSError as error:
            raise cannot_write(self._directory, error) from error
        try:
            if state.doing == "emit_hooks":
                report = await EmitHooks(self._attempt, preset, state, self._run_hook).run()
            elif state.doing == "accept":
                report = CommandsReport(tuple(await self._accept()))
            else:
                report = CommandsReport(tuple(await self._run_hooks()))
        finally:
            files.close_turn()
        return msgspec.structs.replace(report, acts=tuple(files.acts()))

    async def _facts_of_phase(self) -> dict[str, str]:
        state, head = self._state, await variables.head_commit(self._job_env)
        ending = state.failure.code if state.failure else state.reason
        is_after_turn = state.doing not in ("pre_run", "pre_iteration")
        return {
            "GIT_SHA_BEFORE": state.commit_before if is_after_turn else head,
            "GIT_SHA_AFTER": head if is_after_turn else "",
            "ITERATIONS": str(state.iteration),
            "STOP_REASON": ending if state.doing == "post_run" else "",
        }

    async def _accept(self) -> list[HookFailure]:
        faults, criteria, job_env = [], self._preset.acceptance, self._job_env
        for criterion in criteria:
            if criterion.command:
                command = Hook("post_run", criterion.command)
                fault, _ = await self._run_hook(command, {}, criterion.text)
                faults += [fault] if fault else []
        if any(criterion.screen for criterion in criteria):
            from acpq_worker.steps.presets.screens import screen

            found = await screen(criteria, self._state.checkouts, job_env.cwd, job_env.variables)
            for fault in found:
                await self._attempt.log(f"{fault.what}\n{fault.output}\n")
            faults += found
        return faults

    async def _run_hooks(self) -> list[HookFailure]:
        faults = []
        for hook in self._preset.hooks:
            if not hook.runs_in(self._state.doing):
                continue
            fault, output = await self._run_hook(hook, {})
            if hook.metric:
                fault = self._measure(hook, output, fault)
            if fault:
                faults.append(fault)
                if fault.on_error != "warn":
                    break
        return faults

    def _measure(self, hook: Hook, output: str, fault: HookFailure | None) -> HookFailure | None:
        """A number counts whatever the exit code, since `grep -c` fails when it counts 0."""
        numbers = list(filter(math.isfinite, map(float, _NUMBER.findall(output))))
        if not numbers:
            return fault or HookFailure(f"`{one_line(hook.command)}` printed no number", "", "warn")
        measured = ProgressMeasuredEvent(self._state.iteration, hook.metric, numbers[-1])
        self._attempt.events.emit(measured)
        return None

    async def _run_hook(
        self, hook: Hook, facts: dict[str, str], title: str = ""
    ) -> tuple[HookFailure | None, str]:
        return await self._shell.run(hook, self._facts | facts, title)
