"""The steps that open a stage or a wave, and take the turn in each of its branches."""

import json
import math
import time
from collections.abc import Sequence
from pathlib import Path

import anyio
import anyio.to_thread

from acpq.config.home import cannot_write
from acpq.errors import AcpqError
from acpq.flows.replies import final_object
from acpq.git.origins import find_origin
from acpq.presets.engine import prompts
from acpq.presets.engine.branch_results import INTERRUPTED
from acpq.presets.engine.fork_nodes import only_reads
from acpq.presets.engine.parallel import rule_of
from acpq.presets.engine.topology import GIVE_UP
from acpq.presets.tool.files import ToolFiles, state_directory
from acpq.util.durations import format_duration
from acpq.util.text import one_line
from acpq.wire.outcomes import Failure
from acpq.wire.preset_checks import Restrictions
from acpq.wire.preset_events import BranchesStartedEvent, IterationStartedEvent
from acpq.wire.presets import BranchReport, EmitEvent, MemoryEntry, Preset, PresetPlan, PresetState
from acpq.wire.stages import FilesAt, ForkOutput, ParallelWork
from acpq_worker.agents.pool import AgentPool
from acpq_worker.jobs.attempt import Attempt, StepError
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.steps.presets.turns import RoleTurn


async def needs_worktrees(
    attempt: Attempt, job_env: JobEnvironment, preset: Preset, work: ParallelWork
) -> bool:
    """Whether each branch gets a worktree. Otherwise all work in the loop's own directory."""
    job, is_harmless = attempt.job, only_reads(preset, {task.role for task in work.tasks})
    # Away from the submitter's host, branches that share a directory would share one worker too.
    if is_harmless and job.options.place.kind == "host" and await job_env.sandbox.can_confine():
        return False
    try:
        if not job.worktree:
            await anyio.to_thread.run_sync(
                find_origin, job_env.cwd, job_env.home, job_env.variables
            )
    except AcpqError as error:
        if not is_harmless:
            message = f"the branches of the {work.title} take turns, for lack of worktrees: {error}"
            attempt.notice(message, "worktree")
        return False
    return True


def open_branches(
    attempt: Attempt, job_env: JobEnvironment, preset: Preset, state: PresetState
) -> ForkOutput:
    work, iteration = state.parallel, state.iteration + 1
    assert work is not None
    limit = prompts.last_iteration(preset, state)
    attempt.events.emit(
        IterationStartedEvent(
            preset.name, iteration, limit, work.title, work.event, state.messages_read
        )
    )
    attempt.events.emit(BranchesStartedEvent(work.title, [task.role for task in work.tasks]))
    directory = state_directory(job_env.cwd, state.origin)
    return ForkOutput(work.tasks, FilesAt(job_env.home.host_id, str(directory)))


class BranchTurn(RoleTurn):
    """A role's turn in a branch. It has a tool of its own, and a copy of the working files."""

    def __init__(
        self,
        agents: AgentPool,
        attempt: Attempt,
        job_env: JobEnvironment,
        plan: PresetPlan,
        state: PresetState,
    ) -> None:
        assert state.parallel is not None
        self._work = state.parallel
        self._index = int(attempt.job.step.branch.rpartition(".")[2])
        roles = {role.id: role for role in plan.presets[state.stage].roles}
        super().__init__(
            agents,
            attempt,
            job_env,
            plan,
            state,
            role=roles[self._work.tasks[self._index].role],
            origin=f"{state.origin}+{state.iteration + 1}.{self._index}",
        )

    async def take_in_branch(self, shared: FilesAt) -> BranchReport:
        given = await anyio.to_thread.run_sync(self._copy_working_files, shared)
        turn = await self.take()
        if turn.interrupted:
            raise StepError(Failure(INTERRUPTED, "a person interrupted it"))
        for act in turn.acts:
            if isinstance(act, EmitEvent) and act.topic == GIVE_UP:
                raise StepError(Failure("gave_up", f"it gave up: {one_line(act.payload, 600)}"))
        records = self._attempt.turn_records
        answer = final_object(records[-1].reply) if self._work.kind == "stage" else None
        files = await anyio.to_thread.run_sync(self._tool_files.working_files)
        return BranchReport(
            turn,
            "" if answer is None else json.dumps(answer),
            FilesAt(self._job_env.home.host_id, str(self._tool_files.directory)),
            tuple(name for name, content in files.items() if given.get(name) != content),
        )

    def _copy_working_files(self, shared: FilesAt) -> dict[str, bytes]:
        if shared.host != self._job_env.home.host_id:
            return {}
        files = ToolFiles(Path(shared.directory)).working_files()
        try:
            for name, content in files.items():
                self._tool_files.put(name, content)
        except OSError as error:
            raise cannot_write(self._tool_files.directory, error) from error
        return files

    async def _converse(self, prompt: str) -> bool:
        seconds, setting = self._time_allowed()
        with anyio.move_on_after(seconds):
            return await super()._converse(prompt)
        raise StepError(Failure("timeout", f"it did not end within {setting}"))

    def _restrictions(self) -> Restrictions:
        return self._role.restrictions

    def _time_allowed(self) -> tuple[float, str]:
        """The seconds that are left for the turn, and the setting that says so."""
        settings, rule = self._preset.parallel, rule_of(self._preset, self._work)
        table, own = "parallel", settings.branch_timeout
        if self._work.kind == "stage":
            table, own = "stage", settings.stage_timeout
        limits = [(own or math.inf, f"{format_duration(own)} ({table}.branch_timeout_ms)")]
        if rule.mode == "timeout" and rule.timeout and self._state.run == self._attempt.job.run:
            left = self._work.began + rule.timeout - time.time()
            limits.append((left, f"the wave's {format_duration(rule.timeout)} (timeout_ms)"))
        return min(limits)

    def _prompt(self, project: Sequence[MemoryEntry]) -> str:
        directory = self._tool_files.directory
        return prompts.branch_prompt(self._plan, self._state, project, directory, self._index)

    def _announce(self, iteration: int) -> None:
        """The step that opened the branches has announced the iteration."""
