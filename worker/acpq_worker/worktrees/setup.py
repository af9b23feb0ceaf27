"""Running the set-up command in a worktree that has not had it yet."""

import fcntl
import math
import os
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import anyio

from acpq.git.local_worktree import LocalWorktree
from acpq.git.snapshots import in_thread
from acpq.util import crashpoints
from acpq.util.durations import format_duration
from acpq.util.text import one_line
from acpq.wire.jobs import SetupResult
from acpq.wire.outcomes import Failure, Outcome
from acpq.wire.run_events import SetupFinishedEvent, SetupStartedEvent
from acpq_worker.jobs.attempt import Attempt, StepError, describe_exit
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.processes import Spawner
from acpq_worker.sandbox.confinement import TMP, Confinement, sharing_tmp
from acpq_worker.sandbox.rules import expand, resolved
from acpq_worker.steps.commands import run_command

_LOCK_SECONDS = 0.1
_DETAIL_LINES = 15
# Where package managers keep their downloads: each variable, and the folder if it is unset.
_CACHES = {"XDG_CACHE_HOME": "~/.cache", "npm_config_cache": "~/.npm"}
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_ERROR = re.compile(r"(?i)error\b|\berr!|\bfatal\b")
_NPM_REPORT = ("npm error", "npm ERR!")  # how each line of npm's report of a failure begins
# Lines that npm and pip print after the reason, or ahead of it.
_NOT_A_REASON = re.compile(
    r"(?i)complete log of this run|^npm (error|err!)( (code|errno|syscall|path) .*)?$|"
    r"^\[notice\]|^npm notice"
)


async def set_up(
    spawner: Spawner, attempt: Attempt, job_env: JobEnvironment, local: LocalWorktree
) -> None:
    """Raises StepError if the command fails. Its time does not count against the step's."""
    command = attempt.job.options.setup_command
    with _step_timeout_paused(attempt):
        # Branches can share a worktree. The first runs the command while the others wait.
        async with _locked(local.directory):
            if not await in_thread(lambda: local.begin_setup(command)):
                return
            succeeded = None
            try:
                if command:
                    await _run(spawner, attempt, job_env, command)
                crashpoints.passed("worktree.set_up")
                succeeded = command
            finally:
                # After a lost lease, another worker may be running the command here.
                if attempt.interruption != "lost":
                    with anyio.CancelScope(shield=True):
                        await in_thread(lambda: local.end_setup(succeeded))


async def _run(spawner: Spawner, attempt: Attempt, job_env: JobEnvironment, command: str) -> None:
    limit = attempt.job.options.setup_timeout or None
    confinement = await job_env.sandbox.for_command(job_env, job_env.cwd, is_setup=True)
    env = job_env.variables_in(job_env.cwd)
    env |= _private_caches(confinement, env)
    attempt.events.emit(SetupStartedEvent(command=command))
    started = time.time()
    outcome: Outcome = "cancelled"
    failure = None
    try:
        async with sharing_tmp(spawner, confinement) as confined:
            argv = ["/bin/sh", "-c", command]
            ended = await run_command(
                confined, attempt, argv, cwd=job_env.cwd, env=env, limit=limit
            )
        failure = _failure(ended.code, attempt.log_text, limit)
        outcome = "timed_out" if ended.code is None else "failed" if failure else "ok"
    finally:
        now, error = time.time(), failure.message if failure else None
        attempt.setup = SetupResult(command, outcome, started, now, error=error)
        attempt.setup_log, attempt.log_text = attempt.log_text, ""
        attempt.events.emit(SetupFinishedEvent(outcome=outcome, seconds=now - started))
    if failure:
        raise StepError(failure)


def _failure(code: int | None, log: str, limit: float | None) -> Failure | None:
    if code == 0:
        return None
    lines = [line for line in _COLOUR.sub("", log).splitlines() if line.strip()]
    detail = "\n".join(lines[-_DETAIL_LINES:]) or None
    if code is None:
        message = f"the set-up did not end within {format_duration(limit or 0)}"
        return Failure("timeout", f"{message}; raise --setup-timeout", detail)
    reason = f": {one_line(reason_in(lines), 300)}" if lines else ""
    return Failure("setup", f"the set-up {describe_exit(code)}{reason}", detail)


def reason_in(lines: list[str]) -> str:
    """The line that says why a command failed. Package managers end with advice instead."""
    telling = [line for line in lines if not _NOT_A_REASON.search(line.strip())] or lines
    if telling[-1].startswith(_NPM_REPORT):
        return next(line for line in telling if line.startswith(_NPM_REPORT))
    errors = [line for line in telling[-_DETAIL_LINES:] if _ERROR.search(line)]
    return (errors or telling)[-1]


def _private_caches(confinement: Confinement | None, env: dict[str, str]) -> dict[str, str]:
    """A package manager fails if its cache is read-only, as it is in a strict sandbox."""
    if confinement is None:
        return {}
    return {
        name: str(TMP / name.lower())
        for name, usual in _CACHES.items()
        if (folder := expand(env.get(name) or usual, env))
        and confinement.access_to(resolved(folder)) not in ("write", "private")
    }


@contextmanager
def _step_timeout_paused(attempt: Attempt) -> Iterator[None]:
    scope = attempt.scope
    left, scope.deadline = scope.deadline - anyio.current_time(), math.inf
    try:
        yield
    finally:
        scope.deadline = anyio.current_time() + left


@asynccontextmanager
async def _locked(directory: Path) -> AsyncIterator[None]:
    """Polls, because a thread that waits for a lock cannot be cancelled."""
    descriptor = await in_thread(lambda: os.open(directory, os.O_RDONLY))
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await anyio.sleep(_LOCK_SECONDS)
        yield
    finally:
        os.close(descriptor)
