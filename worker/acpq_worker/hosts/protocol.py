"""What a worker and a flow host say to each other, one JSON value a line."""

import signal
from typing import Any, Literal

from msgspec import Raw, Struct

from acpq.flows.backlog import BacklogRequest
from acpq.flows.context import ContextData
from acpq.wire.outcomes import Failure, Outcome
from acpq.wire.pushes import PullResult, PushResult
from acpq.wire.values import Blob, Value

# Written to stderr after each request, so that the worker knows when it has the whole log.
END_OF_LOG = b"\0acpq: end of log\0"
# Asks a host whose time is up where its function is. It answers with `FunctionRaised`.
WHERE_SIGNAL = signal.SIGUSR2


HostAction = Literal[
    "call", "parse", "accept", "accept_text", "locate_node", "locate_branch", "keys"
]


class HostRequest(Struct):
    # `call` runs the node's function, `parse` reads an agent's reply, `accept` a person's answer.
    action: HostAction
    graph: str
    node: str
    context_data: ContextData
    argument: Raw = Raw(b"null")


class EarlierStep(Struct):
    node: str
    outcome: Outcome
    started: float
    ended: float
    output: Value | None
    error: str | None
    prompt: Value | None
    reply: Value | None
    agent: str | None


class NodeHostRequest(Struct):
    """A Node host serves one run and keeps its context, so it is sent only what is new."""

    action: HostAction
    node: str
    argument: Raw
    run: str
    input: Value
    steps: list[EarlierStep]
    saved: Value | None  # the state to put into the flow's module first


class ModuleReport(Struct):
    """From a Node host, when the variables of the flow's module have changed."""

    state: str  # JSON that only a host reads
    is_lost: bool  # the state cannot be put back, and only says why
    opaque: list[str]  # after a restore, the variables whose objects had to be made anew


class FetchBlob(Struct, tag=True):
    """The worker answers with the blob's JSON."""

    blob: Blob


class ApplyWorktrees(Struct, tag=True):
    """Merge these items' worktrees into the step's checkout."""

    items: list[str]


class DiffWorktrees(Struct, tag=True):
    items: list[str]  # if empty, the step's own worktree


class PushWorktree(Struct, tag=True):
    item: str | None  # if None, the step's own worktree
    branch: str | None
    message: str | None
    is_local: bool = False


class PullBranch(Struct, tag=True):
    branch: str


WorktreeRequest = ApplyWorktrees | DiffWorktrees | PushWorktree | PullBranch | BacklogRequest


class WorktreeReply(Struct):
    """The answer to any `WorktreeRequest`."""

    files: list[str] = []
    patch: str = ""
    pushed: PushResult | None = None
    conflicts: list[str] | None = None
    error: str | None = None
    is_final: bool = False  # trying again would not mend the error
    pulled: PullResult | None = None
    about_ticket: Any = None


class FunctionReturned(Struct, tag=True):
    value: Raw
    module: ModuleReport | None = None


class FunctionRaised(Struct, tag=True):
    failure: Failure
    module: ModuleReport | None = None


HostResponse = FetchBlob | WorktreeRequest | FunctionReturned | FunctionRaised


class NodePrompt(Struct):
    """What calling an agent's node returns."""

    prompt: list[dict[str, Any]]
    agent: str | None
    model: str | None
    cwd: str | None
    needs_parsing: bool
    # How to ask again for a reply of the right shape.
    reminder: str | None
