"""What a client shows of runs, approvals and workers. As JSON, these are the CLI's output."""

from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct

from acpq.errors import RunFailedError
from acpq.wire.graph import SandboxMode
from acpq.wire.holds import HoldReason
from acpq.wire.kinds import NodeKind
from acpq.wire.outcomes import FINAL, Failure, Outcome, RunStatus, Usage, exit_code


class View(Struct, frozen=True, kw_only=True, rename="camel"):
    pass


ConditionLevel = Literal["ok", "warning", "problem"]
FindingSubject = Literal["cluster", "loop", "run", "worker"]


class Finding(View, frozen=True, kw_only=True):
    """One thing that is not well."""

    code: str
    level: ConditionLevel
    title: str
    message: str
    subject: FindingSubject = "cluster"
    name: str | None = None  # the loop's or the worker's name, or the run's id
    since: datetime | None = None
    last_at: datetime | None = None  # of something that happens again and again
    until: datetime | None = None  # the next try
    run_id: str | None = None  # the run that tells more
    output: str | None = None  # the end of what a failing command printed


class Condition(View, frozen=True, kw_only=True):
    level: ConditionLevel = "ok"  # that of the worst finding
    label: str = ""  # a word or two, for a status column
    findings: list[Finding] = []  # the worst first


class Approval(View, frozen=True, kw_only=True):
    """Something that waits for a person."""

    id: str
    kind: Literal["permission", "checkpoint", "login"]
    run_id: str
    node: str
    branch: str
    label: str | None = None  # the branch by its keys
    summary: Any
    choices: list[str] | None
    asked_at: datetime
    deadline: datetime | None


class HoldView(View, frozen=True, kw_only=True):
    """Why some of a run's steps wait at a limit."""

    reason: HoldReason
    message: str
    until: datetime | None
    approval: str | None  # set if only a person can end the wait
    steps: int
    since: datetime | None = None  # when the agent first refused a turn


class RunSummary(View, frozen=True, kw_only=True):
    run_id: str
    status: RunStatus
    kind: str
    name: str
    agent: str
    cwd: str
    created_at: datetime
    ended_at: datetime | None
    step_count: int
    usage: Usage
    error: str | None
    failure: Failure | None
    session_id: str | None
    retry_of: str | None
    continuation_of: str | None = None
    loop_id: str | None = None
    owner: str | None = None
    has_changes: bool = False  # in a worktree
    failed_branches: int = 0  # failures that a fork collected, so that the run continued
    waiting: list[str] = []  # why steps are not running; a summary leaves out slots and limits
    holds: list[HoldView] = []
    condition: Condition = Condition()

    @property
    def ok(self) -> bool:
        return self.status == "completed"

    @property
    def is_final(self) -> bool:
        return self.status in FINAL

    @property
    def exit_code(self) -> int:
        return exit_code(self.status, self.failure)

    def check(self) -> None:
        """Raise RunFailedError unless the run completed."""
        if not self.ok:
            raise RunFailedError(self)


class StepAttempt(View, frozen=True, kw_only=True):
    node: str
    kind: NodeKind
    branch: str
    label: str | None = None  # the branch by its keys
    step: int
    attempt: int
    outcome: Outcome | Literal["queued", "running", "waiting"]
    kept: bool = False  # reused from the run that is being retried
    worker: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    prompt: str | None = None
    reply: str | None = None
    output: Any = None
    log: str | None = None
    error: str | None = None
    detail: str | None = None
    stop_reason: str | None = None
    usage: Usage = Usage()
    granted: int = 0
    refused: int = 0
    sandbox: str | None = None  # the protection that was in force, in words


class WorktreeView(View, frozen=True, kw_only=True):
    item: str | None  # None for the run's own
    directory: str
    git_branch: str
    files: list[str]  # the files changed since the worktree was made
    has_changes: bool  # in its files, or its commits
    applied: bool
    pushed: str | None = None  # the branch on `origin` that has the changes
    discarded: bool = False
    left_behind: list[str] = []  # commits of a detached HEAD that only the worktree has
    redacted: list[str] = []  # the files that are stored with a marker in place of a key

    @property
    def is_pending(self) -> bool:
        return self.has_changes and not (self.applied or self.pushed or self.discarded)


class Diff(WorktreeView, frozen=True, kw_only=True):
    patch: bytes  # empty if it was written to a file
    patch_size: int = 0
    stat: str = ""  # as from `git apply --stat`

    @property
    def text(self) -> str:
        return self.patch.decode(errors="replace")


class ApplyResult(View, frozen=True, kw_only=True):
    directory: str | None  # None if the run had nothing to apply
    items: list[str]
    files: list[str]  # the files that were changed


class Run(RunSummary, frozen=True, kw_only=True):
    input: Any
    outputs: dict[str, Any]
    steps: list[StepAttempt]
    approvals: list[Approval]
    worktrees: list[WorktreeView] = []

    @property
    def text(self) -> str:
        """The last reply that an agent gave."""
        return next((step.reply for step in reversed(self.steps) if step.reply is not None), "")


class WorkerStep(View, frozen=True, kw_only=True):
    """A step that a worker had when it fell silent, or when it was told to leave."""

    run_id: str
    name: str  # the run's
    outcome: Outcome
    run_status: RunStatus


class WorkerView(View, frozen=True, kw_only=True):
    id: str
    name: str
    state: Literal["serving", "draining", "gone"]
    slots: int
    busy: int
    places: list[str]
    agents: list[str]
    version: str
    pid: int
    started_at: datetime
    last_seen: datetime
    sandbox: SandboxMode = "off"  # the weakest sandbox in which the worker runs a job
    sandbox_problem: str | None = None  # why bubblewrap does not work there
    last_steps: list[WorkerStep] = []  # of a worker that is gone
    condition: Condition = Condition()


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(seconds, 3), UTC)


def optional_moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else moment(seconds)
