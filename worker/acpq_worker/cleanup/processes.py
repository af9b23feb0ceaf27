"""Ending the warm processes in a run's own directory once the run is done with that directory.

A server that an agent or flow code left running lives as long as the process that started it.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from acpq.bus.records.heads import read_head
from acpq.errors import AcpqError
from acpq.wire.jobs import Job
from acpq.wire.outcomes import FINAL, Outcome
from acpq_worker.jobs.attempt import Attempt
from acpq_worker.jobs.directories import scratch_directory
from acpq_worker.steps.runner import WorkerServices

_LOOK_SECONDS = 0.5


class DirectoryUser(NamedTuple):
    run: str  # the latest to work there
    session: str | None  # if set, the directory lasts until this session is closed


class LeftoverProcesses:
    def __init__(self, services: WorkerServices, attempts: Mapping[str, Attempt]) -> None:
        self._services = services
        self._attempts = attempts
        self._users: dict[Path, DirectoryUser] = {}
        self._used = anyio.Event()

    def before_step(self, job: Job) -> None:
        if directory := self._own_directory(job):
            self._users[directory] = DirectoryUser(job.run, job.options.workdir_session)
            self._used.set()

    async def after_step(self, job: Job, outcome: Outcome) -> None:
        """After a directory's last step, its ports are free before the result is reported."""
        may_repeat = outcome in ("lost", "moved", "held") or (outcome != "ok" and job.node.retry)
        if job.is_last_in_directory and not may_repeat and not job.options.workdir_session:
            with suppress(AcpqError):  # The directory could not be made, and holds no process.
                if directory := self._own_directory(job):
                    await self._end(directory)

    def on_session_closed(self, session: str) -> None:
        for directory, user in self._users.items():
            if user.session == session:
                self._services.agents.tasks.start_soon(self._end, directory)

    async def end_forever(self) -> None:
        """A run can also end at a switch, at a checkpoint or on another worker."""
        while True:
            if not self._users:
                self._used = anyio.Event()
                await self._used.wait()
            await anyio.sleep(_LOOK_SECONDS)
            with suppress(AcpqError):  # The broker is away.
                await self._look()

    async def _look(self) -> None:
        services = self._services
        for directory, user in list(self._users.items()):
            if self._users[directory] is not user or self._is_at_work(user.run):
                continue
            if not (
                services.agents.processes_in(directory) or services.hosts.idle_hosts_in(directory)
            ):
                del self._users[directory]
            elif user.session is None:
                found = await read_head(services.store, user.run)
                # A retry may have moved in meanwhile.
                if found and found[0].status in FINAL and self._users[directory] is user:
                    await self._end(directory)

    def _is_at_work(self, run: str) -> bool:
        return any(attempt.job.run == run for attempt in self._attempts.values())

    async def _end(self, directory: Path) -> None:
        async with anyio.create_task_group() as ending:
            ending.start_soon(self._services.agents.end_processes_in, directory)
            ending.start_soon(self._services.hosts.end_hosts_in, directory)

    def _own_directory(self, job: Job) -> Path | None:
        """None where the job works in a directory that outlasts the run, such as a checkout."""
        if job.worktree:
            from acpq.git.local_worktree import worktrees_directory

            return worktrees_directory(self._services.home) / Path(job.worktree.name).name
        is_scratch = job.options.place.kind == "pool"
        return scratch_directory(job, self._services.home) if is_scratch else None
