"""A run's journal: what was asked for, and the records of what became of it."""

from typing import Literal

from msgspec import Raw, field

from acpq.wire import Wire
from acpq.wire.graph import Program
from acpq.wire.holds import HeldSteps, Hold
from acpq.wire.jobs import JobResult, SessionTotal, StepInput, StepRef
from acpq.wire.kinds import run_traits
from acpq.wire.options import ResolvedOptions
from acpq.wire.outcomes import NO_USAGE, Failure, Outcome, RunStatus, Usage
from acpq.wire.placement import Placement, WorkdirRef
from acpq.wire.questions import Question
from acpq.wire.run_events import AttemptEndedEvent, StepFinishedEvent, StepPausedEvent
from acpq.wire.sessions import Conversation
from acpq.wire.values import ForkItem, Value
from acpq.wire.worktrees import Worktree


class AttemptFinished(Wire, frozen=True, tag="Finished"):
    """An attempt ended."""

    step: StepRef
    result: JobResult
    # Neither is set if another attempt follows.
    final: bool = False
    halfway: bool = False  # a checkpoint has its summary, or a subflow its input
    kept: bool = False  # reused from the run that is being retried, and not paid for again

    def event(self, retry_in: float | None = None) -> AttemptEndedEvent:
        result, failure = self.result, self.result.failure
        return (StepPausedEvent if self.halfway else StepFinishedEvent)(
            outcome=result.outcome,
            final=self.final,
            kept=self.kept or None,
            seconds=result.started and result.ended and round(result.ended - result.started, 6),
            usage=result.usage,
            output=Raw(result.output) if isinstance(result.output, str) else None,
            code=failure.code if failure else None,
            error=failure.message if failure else None,
            retry_in=retry_in,
        )


class Continuation(Wire, frozen=True):
    """What a run takes over from the run that it continues."""

    run: str
    number: int  # counts the item's continuations, from 1
    item: str
    branch: str  # the first run's branch that began the conversation
    conversations: dict[str, Conversation]
    cwd: str = ""  # as in `AgentUse`
    worktree: Worktree | None = None
    workdir_ref: WorkdirRef | None = None
    worker: str | None = None  # the worker that last had the directory
    # Set for a flow or a role loop that follows up. Its `RunSpec.first_run` is then its own.
    first_run: str | None = None


class RunSpec(Wire, frozen=True):
    kind: str  # one of `acpq.wire.kinds.RUN_KINDS`
    name: str
    program: Program
    input: Value
    options: ResolvedOptions
    session: str | None = None
    retry_of: str | None = None
    first_run: str | None = None  # where a chain of retries and continuations began
    kept: tuple[AttemptFinished, ...] = ()
    loop: str | None = None  # the loop to which the run reports its cost and its end
    loop_name: str = ""
    written_off: tuple[str, ...] = ()  # failed branches that the earlier run went on without
    submitter: str | None = None  # a random id of the call that submitted the run
    loop_item: Value | None = None  # the item of a loop with --each that the run is for
    item_key: str | None = None
    continuation: Continuation | None = None
    kept_worktrees: dict[str, Worktree] = {}  # by name, as the last of the kept steps left each

    @property
    def may_hold(self) -> bool:
        """Whether a step waits at a limit. By default only a prompt that somebody watches fails."""
        if self.options.on_limit is None:
            return run_traits(self.kind).has_graph or self.loop is not None
        return self.options.on_limit == "wait"


class LaneGrant(Wire, frozen=True, tag="Grant"):
    """A lane lets a ticket's step run."""

    ticket: str
    branch: str
    lane: str
    number: int
    conversation: Conversation | None = None


class StepState(Wire, frozen=True):
    """A visit to a node, across its attempts."""

    node: str
    ordinal: int
    attempt: int = 1
    lost: int = 0
    failed: int = 0
    grant: LaneGrant | None = None
    step_input: StepInput | None = field(default=None, name="given")
    question: Question | None = None
    due: float | None = None  # when its back-off, or its wait for an answer or a subflow, ends
    placement: Placement | None = field(default=None, name="spot")  # once computed
    agent: str | None = None  # an agent that a worker lacked
    # These are set once the step has been on hold.
    conversation: Conversation | None = None  # if its branch keeps none for it
    was_cut_short: bool = False
    correction: str = ""  # the prompt still to be answered after a reply of the wrong shape
    rejoined: int = 0  # how often it gave back its place in a `Limit`
    worker: str | None = None  # a worker whose login is not at its limit


class Delayed(Wire, frozen=True, tag="Delayed"):
    step: StepState


class OnHold(Wire, frozen=True, tag="OnHold"):
    """The step has no job, and no place in a fork's limit or a `Limit`."""

    step: StepState
    hold: Hold


class InLane(Wire, frozen=True, tag="InLane"):
    step: StepState


class InForkQueue(Wire, frozen=True, tag="InForkQueue"):
    """Other branches took its place in a fork's `limit` while it waited, as for a person."""

    step: StepState


class Working(Wire, frozen=True, tag="Working"):
    step: StepState
    job: str
    queue: str
    cost: float = 0.0  # reported so far
    workdir_ref: WorkdirRef | None = field(default=None, name="seat")
    session_total: SessionTotal | None = None  # as of `cost`
    # A fork does not count a turn that waits for a person's permission, or then for a place.
    waits_for: Literal["person", "place"] | None = None
    answered: int = 0  # the number of its latest question that was answered
    # A `deferred` job is not in its queue yet. More follow once the `awaited` job has been taken.
    pacing: Literal["deferred", "awaited"] | None = None


class AtCheckpoint(Wire, frozen=True, tag="Asking"):
    step: StepState


class InSubflow(Wire, frozen=True, tag="Calling"):
    step: StepState
    child: str
    expired: bool = False


class Forked(Wire, frozen=True, tag="Forked"):
    step: StepState
    count: int
    items: Value | None = None
    opened: int = 0
    closed: int = 0
    failure: Failure | None = None
    outcome: Outcome = "ok"
    is_won: bool = False  # see `ForkEdge.ends_on_success`


class Done(Wire, frozen=True, tag="Done"):
    outcome: Outcome
    failure: Failure | None = None


# A step in one of these positions has yet to get its job.
Pending = Delayed | OnHold | InLane | InForkQueue
BranchPosition = Pending | Working | AtCheckpoint | InSubflow | Forked | Done


class RunAccepted(Wire, frozen=True, tag="Accepted"):
    spec: RunSpec


class SubmitAbandoned(Wire, frozen=True, tag="Abandoned"):
    """A submitter gave up before any run was accepted. Its `SubmitRun` may still arrive."""

    submitter: str
    reason: str


class BranchOpened(Wire, frozen=True, tag="Opened"):
    branch: str
    graph: str
    parent: str | None = None
    join: str | None = None  # None for a subflow and for the root
    input: Value | None = None
    item: ForkItem | None = None
    key: str | None = None
    label: str | None = None  # as in `StepRef`


class BranchMoved(Wire, frozen=True, tag="Moved"):
    branch: str
    to: BranchPosition


class BranchStopping(Wire, frozen=True, tag="Stopping"):
    branch: str


class BranchesJoined(Wire, frozen=True, tag="Gathered"):
    """A branch has merged its children's results, and the children's state is dropped."""

    branch: str


class RunStopping(Wire, frozen=True, tag="Halted"):
    """The run will end with this status once its attempts have stopped."""

    status: RunStatus
    failure: Failure


class TurnsStopped(Wire, frozen=True, tag="TurnsStopped"):
    """The budget allows no further turn. Steps that cost nothing go on."""

    failure: Failure
    is_spent: bool  # if not, a cost is unknown, and the turns under way may finish


class RunEnded(Wire, frozen=True, tag="Ended"):
    status: RunStatus
    failure: Failure | None = None


class RunCleaned(Wire, frozen=True, tag="Cleaned"):
    """All that stays of a cleaned run, so that its key or a redelivery cannot bring it back."""

    status: RunStatus


RunRecord = (
    RunAccepted
    | SubmitAbandoned
    | BranchOpened
    | BranchMoved
    | AttemptFinished
    | BranchStopping
    | BranchesJoined
    | RunStopping
    | TurnsStopped
    | RunEnded
    | RunCleaned
)


class RunHead(Wire, frozen=True):
    """The run in brief. Every entry has it, so that a listing reads one entry for each run."""

    status: RunStatus
    kind: str
    name: str
    agent: str
    cwd: str
    created: float
    steps: int = 0
    usage: Usage = NO_USAGE
    failure: Failure | None = None
    session: str | None = None
    retry_of: str | None = None
    environment: str | None = None
    cleaned: bool = False
    has_changes: bool = False  # some step has left changes in a worktree
    loop: str | None = None
    failed_branches: int = 0  # branches that failed under `on_error="collect"`
    continuation_of: str | None = None
    owner: str | None = None
    deferred: dict[str, int] = {}  # by queue, the jobs that wait for the run's next turn there
    holds: tuple[HeldSteps, ...] = ()
