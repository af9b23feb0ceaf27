"""Hooks and acceptance commands, each in a guarded shell."""

import codecs

import anyio

from acpq.durations import format_duration
from acpq.home import cannot_write
from acpq.presets.desk import Desk, state_directory
from acpq.presets.prompts import expand
from acpq.text import one_line
from acpq.wire.presets import Fault, OnHookError, Plan, State
from acpq_worker.attempt import Attempt, LostError, describe_exit
from acpq_worker.processes import Child, Spawner
from acpq_worker.surroundings import Surroundings

_OUTPUT_CHARACTERS = 4000


class Commands:
    def __init__(
        self, spawner: Spawner, attempt: Attempt, around: Surroundings, plan: Plan, state: State
    ) -> None:
        self._spawner = spawner
        self._attempt = attempt
        self._around = around
        self._state = state
        self._preset = plan.presets[state.stage]
        self._directory = state_directory(around.cwd, state.origin)
        self._output = ""

    async def run(self) -> list[Fault]:
        try:
            Desk(self._directory).prepare()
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
            if trouble := await self._shell(command):
                faults.append(
                    Fault(f"`{one_line(title)}` {trouble}", self._output.strip(), on_error)
                )
                if on_error != "warn":
                    break
        return faults

    async def _shell(self, command: str) -> str | None:
        """What went wrong, if anything."""
        around, limit = self._around, self._preset.limits.command
        await self._attempt.log(f"$ {command}\n")
        self._output, code = "", None
        child = await self._spawner.spawn(
            ["/bin/sh", "-c", expand(command, self._preset, self._directory, for_shell=True)],
            cwd=around.cwd,
            env=around.variables_in(around.cwd) | self._variables(),
            merge_stderr=True,
        )
        child.close_stdin()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._read, child)
            try:
                with anyio.move_on_after(limit or None):
                    code = await child.wait()
            finally:
                await child.stop(gently=False)
        if child.expired:
            raise LostError("the worker's lease ran out during a command")
        if code is None:
            return f"did not end within {format_duration(limit)}"
        return describe_exit(code) if code else None

    async def _read(self, child: Child) -> None:
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        async for chunk in child.stdout:
            text = decode(chunk)
            self._output = (self._output + text)[-_OUTPUT_CHARACTERS:]
            await self._attempt.log(text)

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
