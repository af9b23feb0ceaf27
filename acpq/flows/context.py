"""What a node's function is given."""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import msgspec
from msgspec import Raw, Struct

from acpq.errors import AcpqError
from acpq.flows.backlog import BacklogRequest, TicketActions
from acpq.wire.jobs import StepSummary
from acpq.wire.outcomes import Outcome
from acpq.wire.pushes import PullResult, PushResult
from acpq.wire.values import Value

if TYPE_CHECKING:
    from acpq.flows.live_output import OutputAllowance
    from acpq.flows.shell import Argv, Command, ShellResult

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class _NodeWithOutput(Protocol[T_co]):
    """The part of a `FlowNode` that is needed to look up its output."""

    name: str

    def decode(self, output: bytes) -> T_co: ...


class WorktreeActions(Protocol):
    """What the worker does with worktrees for a step."""

    def apply(self, items: list[str]) -> list[str]: ...

    def diff(self, items: list[str]) -> str: ...

    def push(
        self, item: str | None, branch: str | None, message: str | None, is_local: bool
    ) -> PushResult: ...

    def pull(self, branch: str) -> PullResult: ...

    def act_on_ticket(self, request: BacklogRequest) -> object: ...


class BranchWorktree(Struct, frozen=True):
    """Where a branch worked, and the files that it changed."""

    item: str
    directory: str
    git_branch: str
    files: list[str]


class StepResult(Struct, frozen=True):
    """How a step or a branch ended."""

    outcome: Outcome
    output: Any
    error: str | None
    code: str | None
    attempt: int
    stop_reason: str | None
    worktree: BranchWorktree | None = None

    @property
    def ok(self) -> bool:
        return self.outcome == "ok"


class ContextData(Struct, frozen=True):
    """The data behind a `Context`, as sent to a flow host.

    Large values are fetched on first use.
    """

    run_id: str
    attempt: int
    key: str
    input: Value
    item: Raw
    outputs: dict[str, Value]
    results: dict[str, StepSummary]
    branches: list[StepSummary] | None
    visits: dict[str, int] = {}


class Context:
    def __init__(
        self,
        data: ContextData,
        fetch: Callable[[Value], bytes],
        worktrees: WorktreeActions,
    ) -> None:
        self.run_id = data.run_id
        self.attempt = data.attempt
        self.key = data.key
        self._data = data
        self._fetch = fetch
        self._worktrees = worktrees

    @cached_property
    def input(self) -> Any:
        return self._load(self._data.input)

    @cached_property
    def item(self) -> Any:
        """In a fan-out, this branch's item."""
        return msgspec.json.decode(self._data.item)

    @cached_property
    def outputs(self) -> dict[str, Any]:
        """Each node's latest successful output, as JSON."""
        return {name: self._load(value) for name, value in self._data.outputs.items()}

    @cached_property
    def results(self) -> dict[str, StepResult]:
        """How each node's latest step ended."""
        return {
            name: _result(summary, self.outputs.get(name) if summary.outcome == "ok" else None)
            for name, summary in self._data.results.items()
        }

    @cached_property
    def branch_results(self) -> list[StepResult]:
        """At a join, how each branch ended, in item order."""
        if self._data.branches is None:
            raise AcpqError("only the join of a fan_out or parallel has branches")
        return [
            _result(branch, self._load(branch.output), self._worktree(branch))
            for branch in self._data.branches
        ]

    @property
    def branches(self) -> list[Any]:
        """At a join, each branch's final output, in item order. A failed one has None."""
        return [branch.output for branch in self.branch_results]

    def __getitem__(self, node: _NodeWithOutput[T]) -> T:
        """The node's latest output, as the type that the node declares."""
        if (value := self._data.outputs.get(node.name)) is None:
            raise AcpqError(f"{node.name} has no output yet; test with `{node.name} in ctx`")
        return node.decode(self._fetch(value))

    def __contains__(self, node: _NodeWithOutput[Any]) -> bool:
        return node.name in self._data.outputs

    def visits(self, node: _NodeWithOutput[Any]) -> int:
        """How many steps of the node have finished in this branch, whether or not they failed."""
        if isinstance(node, str):  # A misspelt name would count 0 for ever.
            raise AcpqError(f"visits takes the node itself; write ctx.visits({node})")
        return self._data.visits.get(node.name, 0)

    def log(self, *parts: object) -> None:
        """Add a line to the step's log, as `print` does too."""
        print(*parts, file=sys.stderr, flush=True)

    def shell(self, command: "Command | Argv", *, check: bool = False) -> "ShellResult":
        """Run a command to its end. With `check`, anything but exit 0 raises."""
        from acpq.flows.shell import run_command

        return run_command(command, check=check, allowance=self._output_allowance)

    @cached_property
    def _output_allowance(self) -> "OutputAllowance":
        from acpq.flows.live_output import OutputAllowance

        return OutputAllowance()

    def apply(self, *items: str | int) -> list[str]:
        """Merge these branches' worktrees into this step's checkout, and give the changed files.

        On a ConflictError nothing has changed.
        """
        return self._worktrees.apply([str(item) for item in items]) if items else []

    def diff(self, *items: str | int) -> str:
        """The patch of this step's worktree as it is now, or of these branches' worktrees."""
        return self._worktrees.diff([str(item) for item in items])

    def push(
        self,
        item: str | int | None = None,
        *,
        branch: str | None = None,
        message: str | None = None,
        local: bool = False,
    ) -> PushResult:
        """Push this step's worktree, or that branch's, to `origin`. Repeating it is harmless.

        With `local` the branch is made in the run's own checkout, and nothing is sent.
        """
        if not all(isinstance(text, str | None) for text in (branch, message)):
            raise AcpqError("the branch and the message of a push must be text; use str()")
        return self._worktrees.push(None if item is None else str(item), branch, message, local)

    def pull(self, branch: str) -> PullResult:
        """Merge that branch of `origin` into this step's worktree, if there is such a branch.

        Conflicts are left in the files. Once they are resolved, the next call finishes the merge.
        """
        if not isinstance(branch, str):
            raise AcpqError("the branch to pull must be text; use str()")
        return self._worktrees.pull(branch)

    @property
    def backlog(self) -> TicketActions:
        """In a run of `acpq backlog`, what can be done with its ticket."""
        return TicketActions(self._worktrees.act_on_ticket, self.shell)

    def _worktree(self, branch: StepSummary) -> BranchWorktree | None:
        if (worktree := branch.worktree) is None or worktree.directory is None:
            return None
        files = self._load(worktree.changed)
        return BranchWorktree(worktree.item, worktree.directory, worktree.git_branch, files)

    def _load(self, value: Value | None) -> Any:
        return None if value is None else msgspec.json.decode(self._fetch(value))


def _result(
    summary: StepSummary, output: Any, worktree: BranchWorktree | None = None
) -> StepResult:
    failure = summary.failure
    error, code = (failure.message, failure.code) if failure else (None, None)
    return StepResult(
        summary.outcome, output, error, code, summary.attempt, summary.stop_reason, worktree
    )
