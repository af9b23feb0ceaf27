"""The step that joins a stage or a wave, and brings its branches' work to the loop's directory."""

from collections import Counter
from pathlib import Path

import anyio.to_thread
import msgspec

from acpq.bus.records.worktrees import mark_discarded
from acpq.bus.store import Store
from acpq.config.home import cannot_write
from acpq.errors import AcpqError, BrokerError, ConflictError
from acpq.git.changes import apply_to, patch_of
from acpq.presets.engine.branch_results import BranchEnding, BranchJoin
from acpq.presets.tool.files import ToolFiles, state_directory
from acpq.util import crashpoints
from acpq.util.text import one_line
from acpq.wire.jobs import StepSummary
from acpq.wire.preset_events import BranchesFinishedEvent
from acpq.wire.presets import BranchReport, JoinReport, Preset, PresetState
from acpq.wire.worktrees import Worktree
from acpq_worker.jobs.attempt import Attempt
from acpq_worker.jobs.environment import JobEnvironment


class JoinStep:
    """It may be repeated: a change that is already in the files merges as no change."""

    def __init__(
        self, store: Store, attempt: Attempt, job_env: JobEnvironment, state: PresetState
    ) -> None:
        self._store = store
        self._attempt = attempt
        self._job_env = job_env
        self._state = state
        self._files = ToolFiles(state_directory(job_env.cwd, state.origin))
        self._folder = f"iteration-{state.iteration + 1}"

    async def run(self, preset: Preset) -> JoinReport:
        work, branches = self._state.parallel, self._attempt.job.branches or []
        assert work is not None
        endings = [await self._ending_of(branch) for branch in branches]
        join = BranchJoin(preset, work, endings)
        try:
            await anyio.to_thread.run_sync(self._files.prepare)
            for index, branch in enumerate(branches):
                if branch.worktree and branch.worktree.has_changes:
                    join.notes[index].append(await self._settle(join, index, branch.worktree))
            await anyio.to_thread.run_sync(self._take_working_files, join, endings)
            details = f"{self._folder}/result.md"
            report, text = join.report(str(self._files.directory / details))
            await anyio.to_thread.run_sync(self._files.put, details, text.encode(errors="replace"))
        except OSError as error:
            raise cannot_write(self._files.directory, error) from error
        self._attempt.events.emit(
            BranchesFinishedEvent(work.title, report.passed, report.reason, list(report.branches))
        )
        return report

    async def _ending_of(self, branch: StepSummary) -> BranchEnding:
        if branch.outcome != "ok" or branch.output is None:
            return BranchEnding(branch.outcome, failure=branch.failure, cost=branch.cost)
        encoded = await self._store.objects.get_json(branch.output)
        return BranchEnding("ok", msgspec.json.decode(encoded, type=BranchReport))

    async def _settle(self, join: BranchJoin, index: int, worktree: Worktree) -> str:
        """Merge a branch's changes if they count, and say what became of them."""
        store, job_env = self._store, self._job_env
        where = Path(job_env.cwd), job_env.variables
        if not join.keeps_changes:
            await mark_discarded(store, worktree)
            return "its changes are dropped"
        if index not in join.counted:
            return f"its changes are not merged (item {worktree.item})"
        try:
            _, files = await apply_to(store, job_env.home, [worktree], *where)
        except ConflictError as error:
            patch, name = await patch_of(store, job_env.home, worktree, *where), f"{index}.patch"
            await anyio.to_thread.run_sync(self._files.put, f"{self._folder}/{name}", patch)
            conflicts = one_line(", ".join(error.files))
            return (
                f"its changes are NOT merged, as they conflict in {conflicts}"
                f"; merge {self._files.directory / self._folder / name} by hand"
            )
        except BrokerError:
            raise
        except AcpqError as error:
            return f"its changes are NOT all merged: {error}"
        crashpoints.passed("worktree.branch_merged")
        return f"its changes are merged: {one_line(', '.join(files)) or 'they were there already'}"

    def _take_working_files(self, join: BranchJoin, endings: list[BranchEnding]) -> None:
        """A file that several branches wrote is kept once for each, in the iteration's folder."""
        reports = {index: report for index in join.counted if (report := endings[index].report)}
        writers = Counter(name for report in reports.values() for name in report.written)
        for index, report in reports.items():
            is_here = report.files.host == self._job_env.home.host_id
            files = ToolFiles(Path(report.files.directory)).working_files() if is_here else {}
            for name in report.written:
                if name not in files:
                    join.notes[index].append(f"its working file {name} stays on its worker")
                elif writers[name] == 1:
                    self._files.put(name, files[name])
                else:
                    self._files.put(own := f"{self._folder}/{index}/{name}", files[name])
                    join.notes[index].append(f"its {name} is {self._files.directory / own}")
