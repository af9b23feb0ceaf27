"""Entering a step's worktree, and storing its changes when the step ends."""

from functools import cache
from pathlib import Path

import anyio.from_thread
from msgspec.structs import replace

from acpq.bus.objects import ObjectStore
from acpq.config.places import WORKSPACE_ORIGIN
from acpq.git.bases import base_snapshot
from acpq.git.included import files_to_include
from acpq.git.leftovers import end_check
from acpq.git.local_worktree import LocalWorktree
from acpq.git.origins import find_origin, root_of
from acpq.git.outgoing_secrets import KnownKeys, keys_of_step
from acpq.git.remotes import ForgeAccess
from acpq.git.repository import Repository
from acpq.git.snapshots import BundleStore, extend, first_snapshot, in_thread
from acpq.util.text import one_line
from acpq.wire.graph import ForkEdge
from acpq.wire.worktrees import RemoteSource, Snapshot, Worktree, WorktreeOrigin
from acpq_worker.jobs.attempt import Attempt
from acpq_worker.jobs.directories import within
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.processes import Spawner
from acpq_worker.worktrees.setup import set_up


class WorktreeCapture:
    def __init__(self, objects: ObjectStore, attempt: Attempt, job_env: JobEnvironment) -> None:
        self._attempt = attempt
        self.job = attempt.job
        self._job_env = job_env
        self._bundles = BundleStore(objects, attempt.job.options.workdir_session or attempt.job.run)
        self._local: LocalWorktree | None = None
        self._needs_setup = False
        self._is_first_step = False

    async def begin(self, origin: WorktreeOrigin | None = None) -> None:
        """Move the job into its worktree. `origin` replaces what the worktree starts from."""
        job, job_env = self.job, self._job_env
        if (wanted := job.worktree) is None:
            if job.node.traits.has_session:  # Fail before the turn is paid for.
                await in_thread(self._check_fork)
            return
        newer = job.options.reshipped
        if newer and wanted.latest and wanted.latest.commit == newer.replaces:
            wanted = newer.worktree
        wanted = replace(wanted, origin=origin or wanted.origin)
        local = LocalWorktree(job_env.home, wanted.name, self.git_variables())

        def enter() -> tuple[Path, str]:
            worktree = wanted if local.read() else self._with_start(wanted)
            record = local.enter(
                job.run,
                worktree,
                self._bundles,
                self._notify,
                shared=job.shares_worktree,
                has_all_kept_files=job.has_all_kept_files,
            )
            if record.included is None:
                self._include(local, record.worktree.origin)
            self._local = local
            self._needs_setup = record.needs_setup(job.options.setup_command)
            self._is_first_step = record.steps_since is None
            cwd = local.directory / record.worktree.origin.subdirectory
            within(str(local.directory), str(cwd))
            cwd.mkdir(parents=True, exist_ok=True)  # Git keeps no empty or ignored directory.
            return cwd, record.build

        await self._end_check(local)  # Its worker may have died.
        cwd, build = await in_thread(enter)
        job_env.move(str(cwd), job_env.variables, build)
        if job.node.traits.has_session and self._base_of_fork():
            await in_thread(self._check_fork)

    async def set_up(self, spawner: Spawner) -> None:
        """Run the set-up command, unless the worktree has had it."""
        if self._local and self._needs_setup:
            await set_up(spawner, self._attempt, self._job_env, self._local)
        if self._local and self._is_first_step:
            await in_thread(self._local.begin_steps)

    async def save(self) -> Worktree | None:
        if (local := self._local) is None:
            return None
        await self._end_check(local)  # It may have timed out, or been cancelled.

        @cache
        def keys() -> KnownKeys:
            job_env, record = self._job_env, local.read()
            assert record is not None
            checkout = self._checkout_here(record.worktree.origin)
            variables = job_env.variables | job_env.withheld
            return keys_of_step(variables, checkout, record.included or ())

        return await in_thread(lambda: local.save(self._bundles, self._notify, keys))

    async def end_check(self, *, keeps_edits: bool) -> bool:
        """Clear up after a ticket's check. True if edits of the check's are kept."""
        return bool(self._local and await self._end_check(self._local, keeps_edits=keeps_edits))

    async def _end_check(self, local: LocalWorktree, *, keeps_edits: bool = True) -> bool:
        def clear_up() -> bool:
            with local.lock() as record:
                if not (record and record.is_whole and local.directory.exists()):
                    return False
                return end_check(local.repository(record), keeps_edits=keeps_edits)

        return bool(self.job.options.backlog) and await in_thread(clear_up)

    async def name_ignored_work(self, saved: Worktree | None) -> None:
        """A run that has changed only ignored files would seem to have made nothing."""
        job, local = self.job, self._local
        is_own = not (job.options.workdir_session or job.node.kind == "check")
        if not (local and saved and is_own) or saved.has_changes:
            return
        if paths := await in_thread(lambda: local.ignored_work(r) if (r := local.read()) else []):
            fate = f"stay in {local.directory} until the run is cleaned"
            if job.loop_name:
                fate = "are removed with the worktree; a loop must copy them elsewhere to keep them"
            names = one_line(", ".join(paths), 120)
            self._attempt.notice(f"the run's ignored files ({names}) {fate}", "worktree")

    async def origin(self, saved: Worktree | None) -> WorktreeOrigin | None:
        """What the worktrees of the fork that follows start from, unless that is `saved`."""
        job_env, base = self._job_env, self._base_of_fork()
        if self.job.worktree:
            return await in_thread(lambda: self._at_base(saved, base)) if saved and base else None

        def take_snapshot() -> WorktreeOrigin:
            origin = find_origin(job_env.cwd, job_env.home, job_env.variables)
            repository = Repository.around(root_of(origin), job_env.variables)
            if base:
                return replace(origin, start=base_snapshot(repository, base))
            if (start := first_snapshot(repository, self._bundles)).has_uncommitted:
                self._notify(
                    f"the worktrees start with the uncommitted changes in {repository.root}"
                )
            return replace(origin, start=start)

        return await in_thread(take_snapshot)

    def _base_of_fork(self) -> str:
        """The run's base is for worktrees of a checkout. A worktree's own has been applied."""
        job, edge = self.job, self.job.node.edge
        if not (job.node.forks_worktrees and isinstance(edge, ForkEdge)):
            return ""
        usual = "" if job.worktree else job.options.base
        return usual if edge.worktrees.base is None else edge.worktrees.base

    def _check_fork(self) -> None:
        job_env = self._job_env
        if not self.job.worktree:
            find_origin(job_env.cwd, job_env.home, job_env.variables)
        if base := self._base_of_fork():
            base_snapshot(self.repository(), base)

    def git_variables(self) -> dict[str, str]:
        """For acpq's own git, which reaches a backlog's forge with the token."""
        job_env, backlog = self._job_env, self.job.options.backlog
        if not (backlog and backlog.forge):
            return job_env.variables
        from acpq.backlog.survey import address_of
        from acpq.forge import forge_token, git_credentials

        address, directory = address_of(backlog.forge), job_env.home.directory("forge-git")
        credentials = git_credentials(address, forge_token(job_env.withheld), job_env.variables)
        access = ForgeAccess(address.server, address.git_url, credentials, str(directory.resolve()))
        return access.added_to(job_env.variables)

    def repository(self) -> Repository:
        """A worktree's own `.git` file is not to be trusted, since an agent can rewrite it."""
        if self._local and (record := self._local.read()):
            return self._local.repository(record)
        return Repository.around(self._job_env.cwd, self._job_env.variables)

    def _at_base(self, parent: Worktree, base: str) -> WorktreeOrigin:
        repository = self.repository()
        start = base_snapshot(repository, base)
        if parent.origin.travels:  # Another worker's clone has only the source's commit.
            assert parent.origin.start is not None
            source = parent.origin.start.base
            below = Snapshot(source, repository.tree_of(source), source, source)
            moved = extend(repository, self._bundles, below, start.files, start.head)
            start = replace(moved, branch=start.branch, remote_branch=start.remote_branch)
        return replace(parent.origin, start=start)

    def _with_start(self, wanted: Worktree) -> Worktree:
        """Settle what the submitter could not: a workspace's checkout, and a loop's base."""
        job_env, origin, base = self._job_env, wanted.origin, self.job.options.base
        if origin == WORKSPACE_ORIGIN:
            origin = find_origin(job_env.cwd, job_env.home, job_env.variables)
        if base and origin.start is None and not origin.travels:
            checkout = Repository.around(root_of(origin), self.git_variables())
            origin = replace(origin, start=base_snapshot(checkout, base))
        return replace(wanted, origin=origin)

    def _checkout_here(self, origin: WorktreeOrigin) -> Path | None:
        source = origin.source
        if isinstance(source, RemoteSource) or source.host != self._job_env.home.host_id:
            return None
        return Path(source.root)

    def _include(self, local: LocalWorktree, origin: WorktreeOrigin) -> None:
        """Ignored files are copied only on the checkout's own host."""
        job_env, root, paths = self._job_env, self._checkout_here(origin), []
        if root and (root / ".git").exists():
            checkout = Repository.around(root, job_env.variables)
            hidden = job_env.sandbox.hidden_paths(job_env, root)
            paths = files_to_include(checkout, self.job.options.include, hidden)
        if left_out := local.include(root or Path(), paths):
            names = ", ".join(left_out[:3])
            self._notify(f"{names} is not copied, since the worktree's commit does not ignore it")

    def _notify(self, message: str) -> None:
        anyio.from_thread.run_sync(self._attempt.notice, message, "worktree")
