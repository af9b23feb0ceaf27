"""Entering a step's worktree, and storing its changes when the step ends."""

from pathlib import Path

import anyio.from_thread
from msgspec.structs import replace

from acpq.bus.objects import ObjectStore
from acpq.git.origins import find_origin, root_of
from acpq.git.repository import Repository
from acpq.git.snapshots import BundleStore, first_snapshot, in_thread
from acpq.wire.worktrees import Worktree, WorktreeOrigin
from acpq_worker.jobs.attempt import Attempt
from acpq_worker.jobs.directories import within
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.processes import Spawner
from acpq_worker.worktrees.local import LocalWorktree
from acpq_worker.worktrees.setup import set_up


class WorktreeCapture:
    def __init__(self, objects: ObjectStore, attempt: Attempt, job_env: JobEnvironment) -> None:
        self._attempt = attempt
        self._job = attempt.job
        self._job_env = job_env
        self._bundles = BundleStore(objects, attempt.job.options.workdir_session or attempt.job.run)
        self._local: LocalWorktree | None = None
        self._needs_setup = False

    async def begin(self, origin: WorktreeOrigin | None = None) -> None:
        """Move the job into its worktree. `origin` replaces what the worktree starts from."""
        job, job_env = self._job, self._job_env
        if (wanted := job.worktree) is None:
            if job.node.traits.has_session:  # Fail before the turn is paid for.
                await in_thread(lambda: find_origin(job_env.cwd, job_env.home, job_env.variables))
            return
        newer = job.options.reshipped
        if newer and wanted.latest and wanted.latest.commit == newer.replaces:
            wanted = newer.worktree
        wanted = replace(wanted, origin=origin or wanted.origin)
        local = LocalWorktree(job_env.home, wanted.name, job_env.variables)

        def enter() -> tuple[Path, str]:
            record = local.enter(
                job.run, wanted, self._bundles, self._notify, shared=job.shares_worktree
            )
            self._local = local
            self._needs_setup = record.needs_setup(job.options.setup_command)
            cwd = local.directory / wanted.origin.subdirectory
            within(str(local.directory), str(cwd))
            cwd.mkdir(parents=True, exist_ok=True)  # Git keeps no empty or ignored directory.
            return cwd, record.build

        cwd, build = await in_thread(enter)
        job_env.move(str(cwd), job_env.variables, build)

    async def set_up(self, spawner: Spawner) -> None:
        """Run the set-up command, unless the worktree has had it."""
        if self._local and self._needs_setup:
            await set_up(spawner, self._attempt, self._job_env, self._local)

    async def save(self) -> Worktree | None:
        if (local := self._local) is None:
            return None
        return await in_thread(lambda: local.save(self._bundles, self._notify))

    async def origin(self) -> WorktreeOrigin:
        """The plain directory as it is now, for the worktrees of the fork that follows."""
        job_env = self._job_env

        def take_snapshot() -> WorktreeOrigin:
            origin = find_origin(job_env.cwd, job_env.home, job_env.variables)
            repository = Repository.around(root_of(origin), job_env.variables)
            if (start := first_snapshot(repository, self._bundles)).layer:
                self._notify(
                    f"the worktrees start with the uncommitted changes in {repository.root}"
                )
            return replace(origin, start=start)

        return await in_thread(take_snapshot)

    def _notify(self, message: str) -> None:
        anyio.from_thread.run_sync(self._attempt.notice, message, "worktree")
