"""One attempt at a step: what a worker is given, and what it gives back."""

from typing import Any

from msgspec import field

from acpq.wire import Wire
from acpq.wire.graph import FlowCode, Node
from acpq.wire.holds import Hold
from acpq.wire.items import ItemReport
from acpq.wire.options import ResolvedOptions
from acpq.wire.outcomes import NO_USAGE, Failure, Outcome, Usage
from acpq.wire.placement import PlacementQuery, Redirect, WorkdirRef
from acpq.wire.sessions import Conversation
from acpq.wire.values import ForkItem, Value
from acpq.wire.worktrees import Worktree, WorktreeOrigin


class StepRef(Wire, frozen=True):
    """Which step. The root branch is "", and `3.0/1.2` is item 2 of step 1 of item 0 of step 3."""

    branch: str
    ordinal: int
    node: str
    attempt: int
    # Set below a fork with keys. Each part of `branch` as its key, or else its index: `ABC-7/2`.
    label: str | None = None


class StepSummary(Wire, frozen=True):
    """How a step or a branch ended, as later steps see it."""

    outcome: Outcome
    output: Value | None = None
    failure: Failure | None = None
    attempt: int = 1
    stop_reason: str | None = None
    worktree: Worktree | None = None  # set for a branch that has its own worktree
    cost: float = 0.0  # of a step that did not succeed, which has no output to say so


class CheckpointAnswer(Wire, frozen=True, tag="Answered"):
    """A checkpoint's answer, still to be checked."""

    answer: Value
    id: str
    is_text: bool = False  # typed by a person, and read as JSON only if the node takes no text


class SubflowOutputs(Wire, frozen=True, tag="Returned"):
    """The outputs of a subflow's nodes, still to be combined into the step's output."""

    outputs: dict[str, Value]


class ReusedOutput(Wire, frozen=True, tag="Reused"):
    """An output of an earlier run, to be read again for an edge that has changed."""

    output: Value


# With one of these a job finishes its step, and does not call the node's function.
StepInput = CheckpointAnswer | SubflowOutputs | ReusedOutput


class Job(Wire, frozen=True):
    id: str  # the run's id, a dot and a serial number
    key: str  # the same for all attempts at the step
    step: StepRef
    node: Node
    graph: str
    options: ResolvedOptions
    input: Value
    timeout: float
    attempts: int
    code: FlowCode | None = None
    item: ForkItem | None = None
    outputs: dict[str, Value] = {}
    results: dict[str, StepSummary] = {}
    visits: dict[str, int] = {}  # how many steps each node has finished in this branch
    branches: list[StepSummary] | None = None
    step_input: StepInput | None = field(default=None, name="given")
    conversations: dict[str, Conversation] = {}
    worktree: Worktree | None = None
    shares_worktree: bool = False  # other branches use the same worktree or directory
    is_last_in_directory: bool = False  # the branch owns the directory and ends with this step
    workdir_ref: WorkdirRef | None = field(default=None, name="seat")
    placement_query: PlacementQuery | None = field(default=None, name="errand")
    agent: str | None = None  # the agent that this step, or a later step in its directory, needs
    # Set when the job is in an agent's own queue. Every worker on that queue has this agent.
    queue_agent: str | None = field(default=None, name="called_for")
    left_behind: str | None = None  # the last worker, whose files could not be brought along
    needs_files: bool = False  # an earlier step of this run may have written in the directory
    inline_nodes: dict[str, Node] = field(default={}, name="ahead")  # see `inline_steps`
    in_limited_fork: bool = False  # a fork above it has a `limit`
    agent_cwd: str = ""  # for a continuation's turn, as in `AgentUse`
    is_awaited: bool = False  # the worker that pulls the job sends `JobTaken`
    losses: int = 0  # earlier attempts at the step that were lost
    # The names of the run and of its loop, under which a turn's cost is counted.
    cost_name: str = ""
    loop_name: str = ""
    # These two are as in `RunSpec`.
    loop: str | None = None
    loop_item: Value | None = None
    may_hold: bool = False  # at a limit the step waits, rather than fails
    was_cut_short: bool = False  # a limit ended an earlier turn of the step midway
    correction: str = ""  # as in `StepState`
    is_movable: bool = False  # no files and no conversation tie the step to a worker
    preset_plan: str = ""  # of a preset node, from `Program.plans`
    is_in_flow: bool = False  # a step of a role loop that is a node of a flow
    has_all_kept_files: bool = False  # the shared `worktree` has every kept step's files

    @property
    def run(self) -> str:
        return run_of(self.id)


# The key, among a job's conversations, of the saved session that the run belongs to.
SAVED = ""
# The key of a conversation that is kept only until its step, which was put on hold, has ended.
HELD = "held"


class EdgeValue(Wire, frozen=True):
    """The part of an output that an edge needs. Workers extract it: coordinators read no values."""

    path: str
    case: str | None = None
    items: Value | None = None
    count: int = 0
    problem: str | None = None
    key: str | None = None  # the fork's `key`, once there is a list to apply it to
    keys: tuple[str, ...] = ()  # a safe name for each item


class SessionTotal(Wire, frozen=True):
    """How much of an agent's running total for one of its sessions has been counted."""

    agent_session: str
    amount: float


class SetupResult(Wire, frozen=True):
    """How the set-up command went that an attempt ran in a new worktree, ahead of its step."""

    command: str
    outcome: Outcome
    started: float
    ended: float
    log: Value | None = None
    error: str | None = None


class AgentUse(Wire, frozen=True):
    """Which agent a step spoke to and where, so that the conversation can be continued."""

    agent: str
    cwd: str = ""  # relative to the step's directory, or absolute if it lies outside
    throwaway: Conversation | None = None  # set if no later step of the run goes on with it


class JobResult(Wire, frozen=True, tag="Result"):
    job: str
    branch: str
    outcome: Outcome
    output: Value | None = None
    edge_value: EdgeValue | None = field(default=None, name="pick")
    failure: Failure | None = None
    worker: str | None = None
    started: float | None = None
    ended: float | None = None
    prompt: Value | None = None
    reply: Value | None = None
    log: Value | None = None
    stop_reason: str | None = None
    usage: Usage = NO_USAGE
    granted: int = 0
    refused: int = 0
    start: dict[str, Any] | None = None  # its `step_started` event, if that was not written
    worktree: Worktree | None = None  # as the attempt left it
    # A plain directory as the step left it, if worktrees start from there.
    origin: WorktreeOrigin | None = None
    workdir_ref: WorkdirRef | None = field(default=None, name="seat")
    redirect: Redirect | None = field(default=None, name="detour")
    conversations: dict[str, Conversation] = {}
    session_total: SessionTotal | None = None
    agent_use: AgentUse | None = None
    # The earlier steps of the job, which its worker ran inline.
    inline_steps: "tuple[InlineStep, ...]" = field(default=(), name="passed")
    sandbox: str | None = None  # the protection that was in force, in words
    hold: Hold | None = None  # what a `held` step waits for
    was_cut_short: bool = False  # the agent had begun its work when the step was held
    correction: str = ""  # as in `StepState`
    met_limit: bool = False  # the agent itself refused, so a fallback or another worker may do
    setup: SetupResult | None = None
    module_state: Value | None = None  # of an acpx flow's variables, if the step changed them
    item_reports: tuple[ItemReport, ...] = ()  # what a loop's poll has found
    may_have_written: bool = False  # in the directory of `workdir_ref`


class InlineStep(Wire, frozen=True):
    """A step that succeeded, after which its worker ran the next step in the same job."""

    step: StepRef
    result: JobResult
    next: StepRef


class ActiveClaim(Wire, frozen=True, tag="Held"):
    """A claim whose attempt is under way. Writing the claim again renews it."""

    holder: str  # unique to one try at claiming, so that a writer knows its own write
    worker: str
    since: float
    takeover: float  # the holder's lease and kill grace
    stop: bool = False
    inline_steps: tuple[InlineStep, ...] = field(default=(), name="passed")
    # The worker's lease lists the job and renews the claim, and the job may have left its queue.
    is_listed: bool = False


Claim = ActiveClaim | JobResult


def run_of(job_id: str) -> str:
    return job_id.partition(".")[0]
