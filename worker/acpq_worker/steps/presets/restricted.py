"""Restricting a role's turn, and noticing what it has changed where no sandbox stops that."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio.to_thread
import msgspec
from msgspec.structs import replace

from acpq.acp.content import text_block
from acpq.config.home import cannot_write
from acpq.errors import AcpqError
from acpq.git.repository import Repository
from acpq.presets.engine.tool_rules import rules_for
from acpq.presets.tool.files import ToolFiles
from acpq.util.ids import derived_id
from acpq.util.text import one_line
from acpq.wire.options import Policy
from acpq.wire.outcomes import Failure
from acpq.wire.preset_checks import Restrictions
from acpq.wire.presets import EmitEvent
from acpq_worker.agents.conversation import AgentConversation
from acpq_worker.jobs.attempt import Attempt, HeldError, StepError
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.jobs.restrictions import TurnRestrictions
from acpq_worker.steps.presets.changes import fingerprints

_MOST_REMINDERS = 3
_REMINDER = (
    "That request was refused, because your role may not do it. Do not try it in another way. "
    "Go on without it, and end your turn as you were told."
)


def strictest(restrictions: Sequence[Restrictions]) -> Restrictions:
    """For a turn that chooses among several roles, since nobody knows which role it plays."""
    return Restrictions(
        any(each.read_only for each in restrictions),
        tuple(dict.fromkeys(tool for each in restrictions for tool in each.disallowed_tools)),
        any(each.is_untrusted for each in restrictions),
    )


def told_to_agent(restrictions: Restrictions) -> str:
    lines = []
    if restrictions.read_only:
        lines.append("This turn is read-only: change no file but the roles' working files.")
    if tools := ", ".join(restrictions.disallowed_tools):
        lines.append(f"Do not use these tools, except to run the loop's own tool: {tools}.")
    return "\n## Limits on this turn\n" + "\n".join(lines) + "\n" if lines else ""


async def prompt_past_refusals(
    conversation: AgentConversation, attempt: Attempt, files: ToolFiles, prompt: str
) -> None:
    """Codex and OpenCode stop at a refusal, and the role would never hand over."""
    restrictions = attempt.restrictions
    for reminders_left in range(_MOST_REMINDERS, -1, -1):
        earlier = restrictions.refusals if restrictions else 0
        cancel = None
        try:
            await conversation.turn([text_block(prompt)])
        except StepError as error:
            if error.failure.code != "agent_cancelled":
                raise
            cancel = error
        was_refused = restrictions is not None and restrictions.refusals > earlier
        if cancel and not (was_refused and reminders_left):
            raise cancel
        if not was_refused or any(isinstance(act, EmitEvent) for act in files.acts()):
            return
        prompt = _REMINDER


@asynccontextmanager
async def restricted(
    attempt: Attempt,
    job_env: JobEnvironment,
    files: ToolFiles,
    restrictions: Restrictions,
    *,
    audits_files: bool,
) -> AsyncIterator[None]:
    if restrictions == Restrictions():
        yield
        return
    is_unconfined = restrictions.read_only and not await job_env.sandbox.can_confine()
    await _restrict(attempt, job_env, files, restrictions, is_unconfined=is_unconfined)
    is_audited = audits_files and (restrictions.read_only or restrictions.disallowed_tools)
    if not (is_unconfined or is_audited):
        yield
        return
    audit = FileAudit(attempt, job_env, files, is_read_only=restrictions.read_only)
    await audit.begin()
    try:
        yield
    except (StepError, HeldError):  # Another attempt may follow, and must not hide the changes.
        await audit.end()
        raise
    await audit.end()


async def _restrict(
    attempt: Attempt,
    job_env: JobEnvironment,
    files: ToolFiles,
    restrictions: Restrictions,
    *,
    is_unconfined: bool,
) -> None:
    options, tools = attempt.job.options, restrictions.disallowed_tools
    permissions = options.permissions
    loses_approval = restrictions.is_untrusted and permissions.mode == "approve-all"
    if loses_approval:
        permissions = replace(permissions, mode="approve-reads")
    if tools or is_unconfined:
        # Any policy makes an agent ask, and a `read:` rule makes it ask about reads too.
        policy = permissions.policy or Policy()
        reads = [rule for tool in tools for rule in rules_for(tool) if rule.startswith("read:")]
        policy = replace(policy, auto_deny=(*policy.auto_deny, *reads))
        permissions = replace(permissions, policy=policy)
    attempt.job = replace(attempt.job, options=replace(options, permissions=permissions))
    root = (
        await anyio.to_thread.run_sync(_project_root, job_env) if restrictions.read_only else None
    )
    attempt.restrictions = TurnRestrictions(root, tools, files.directory, loses_approval)


def _project_root(job_env: JobEnvironment) -> Path:
    with suppress(AcpqError):
        return Repository.around(job_env.cwd, job_env.variables).root
    return Path(os.path.realpath(job_env.cwd))


class FileAudit:
    """Compares the files before and after a turn."""

    def __init__(
        self, attempt: Attempt, job_env: JobEnvironment, files: ToolFiles, *, is_read_only: bool
    ) -> None:
        self._attempt = attempt
        self._job_env = job_env
        self._files = files
        self._is_read_only = is_read_only
        step = attempt.job.step
        self._name = f"files-{derived_id(attempt.job.run, step.branch, step.node)}.json"
        self._before: dict[str, str] = {}

    async def begin(self) -> None:
        """The list is kept on disk, so that an attempt after a crash answers for the lost one."""
        with suppress(OSError, msgspec.DecodeError):
            self._before = msgspec.json.decode(self._files.saved(self._name), type=dict[str, str])
            return
        self._before = await fingerprints(self._job_env)
        try:
            self._files.save(self._name, msgspec.json.encode(self._before))
        except OSError as error:
            raise cannot_write(self._files.directory, error) from error

    async def end(self) -> None:
        before, after = self._before, await fingerprints(self._job_env)
        self._files.discard(self._name)
        changed = sorted(name for name in before | after if before.get(name) != after.get(name))
        if not changed:
            return
        role, names = self._attempt.job.node.name, one_line(", ".join(changed), 300)
        if self._is_read_only:
            message = f"{names} changed during the turn of {role}, which is read-only"
            raise StepError(Failure("read_only", f"{message}; undo that before a retry"))
        self._attempt.notice(f"{role}, which has disallowed tools, changed {names}", "file_audit")
