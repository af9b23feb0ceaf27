"""A loop's conditions and hooks. Commands and regular expressions run in child processes."""

import sys

import msgspec
from msgspec.structs import replace

from acpq.bus.records.worktrees import read_worktrees
from acpq.bus.store import Store
from acpq.history.journal import RunHistory, read_history
from acpq.history.reader import ClusterReader
from acpq.history.reports import report
from acpq.util.durations import format_duration
from acpq.util.text import one_line
from acpq.wire.jobs import Job
from acpq.wire.loops import UNMET, LoopCheck
from acpq.wire.outcomes import Failure
from acpq.wire.worktrees import WorktreeOrigin
from acpq_worker.jobs.attempt import Attempt, StepError, describe_exit
from acpq_worker.jobs.directories import existing_directory
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.processes import Spawner
from acpq_worker.sandbox.confinement import ConfinedSpawner
from acpq_worker.steps.commands import run_command
from acpq_worker.steps.loop_polls import run_poll

_REGEX_SECONDS = 30.0
_NO_MATCH = 3
_SEARCH = (
    "import json, re, sys; pattern, text = json.load(sys.stdin.buffer); "
    f"sys.exit(0 if re.search(pattern, text) else {_NO_MATCH})"
)


async def run_check(
    store: Store, spawner: Spawner, attempt: Attempt, job_env: JobEnvironment
) -> bytes:
    check = msgspec.json.decode(await store.objects.get_json(attempt.job.input), type=LoopCheck)
    # The command's limit is used instead, since the step's error would name a flow's flags.
    attempt.scope.deadline = float("inf")
    if check.ending:
        from acpq_worker.steps.presets.notify_command import notify

        await notify(store, spawner, attempt, job_env, check.ending)
        return b"true"
    limit = attempt.job.timeout or None
    history = await read_history(store, check.run) if check.run else None
    if history and (check.text or check.regex):
        reply = await _last_output(store, history)
        if check.text and check.text in reply:
            return b"true"
        if check.regex and await _matches(spawner, attempt, check.regex, reply, limit):
            return b"true"
    if not check.command:
        raise StepError(Failure(UNMET, "the reply does not match"))
    stdin = b""
    if check.run:
        run = await report(ClusterReader(store, job_env.home), check.run)
        stdin = msgspec.json.encode(run) + b"\n"
    flag = "--until-cmd" if check.flag == "--until" else check.flag
    cwd = (history and _worktree_of(history)) or job_env.cwd
    env = job_env.variables_in(cwd) | check.variables
    argv = ["/bin/sh", "-c", check.command]
    if check.key_path:
        confined = ConfinedSpawner(spawner, await job_env.sandbox.for_poll(job_env, cwd))
        return await run_poll(store, confined, attempt, check, cwd, env | job_env.poll_variables())
    confined = ConfinedSpawner(spawner, await job_env.sandbox.for_command(job_env, cwd))
    code, tail = await run_command(
        confined, attempt, argv, cwd=cwd, env=env, limit=limit, stdin=stdin
    )
    if code is None:
        message = f"{flag} did not end within {format_duration(limit or 0)}; raise --cmd-timeout"
        raise StepError(Failure("timeout", message))
    if code == 0:
        return b"true"
    said = one_line(tail.strip().rpartition("\n")[2])
    message = f"{flag} {describe_exit(code)}{f': {said}' if said else ''}"
    # 126 and 127 mean that the shell could not run the command, which is a failure, not a "no".
    raise StepError(Failure("command" if code in (126, 127) else UNMET, message))


async def files_to_check(store: Store, job: Job) -> WorktreeOrigin | None:
    """The checked run's files as it left them, which may have been on another host."""
    check = msgspec.json.decode(await store.objects.get_json(job.input), type=LoopCheck)
    worktrees = await read_worktrees(store, check.run) if check.run else []
    own = next((each for each in worktrees if not each.item), None)
    return replace(own.origin, start=own.latest) if own else None


def _worktree_of(history: RunHistory) -> str | None:
    """Where the run worked, if that was not the loop's own directory."""
    left = (f.result.worktree for f in reversed(history.finished))
    worktree = next((each for each in left if each and not each.item), None)
    if worktree is None or worktree.directory is None or worktree.origin.travels:
        return None
    return existing_directory(worktree.directory, worktree.origin.subdirectory)


async def _last_output(store: Store, history: RunHistory) -> str:
    last = next(f for f in reversed(history.finished) if f.final and not f.step.branch)
    output = await store.objects.get_value(last.result.output)
    return output if isinstance(output, str) else _as_text(output)


def _as_text(output: object) -> str:
    return msgspec.json.format(msgspec.json.encode(output), indent=0).decode()


async def _matches(
    spawner: Spawner, attempt: Attempt, pattern: str, text: str, limit: float | None
) -> bool:
    argv = [sys.executable, "-I", "-S", "-c", _SEARCH]
    limit = min(limit or _REGEX_SECONDS, _REGEX_SECONDS)
    stdin = msgspec.json.encode([pattern, text])
    code, _ = await run_command(spawner, attempt, argv, cwd="/", env={}, limit=limit, stdin=stdin)
    if code in (0, _NO_MATCH):
        return code == 0
    ending = f"took over {format_duration(limit)}" if code is None else describe_exit(code)
    raise StepError(Failure("regex", f"--until-regex {ending}; make the pattern simpler"))
