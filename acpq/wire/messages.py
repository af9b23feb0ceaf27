"""The messages that coordinators take from INBOX, and their reply to a command."""

from msgspec import field

from acpq.wire import Wire
from acpq.wire.ceilings import Ceiling
from acpq.wire.holds import Hold
from acpq.wire.items import AddItem, LoopItem, RedoItem
from acpq.wire.jobs import InlineStep, JobResult, SessionTotal
from acpq.wire.lanes import LaneTicket
from acpq.wire.loops import ClientHeartbeat, DefineLoop, LoopControl, LoopTimer, RunProgress
from acpq.wire.outcomes import NO_USAGE, Failure, Usage
from acpq.wire.queues import AgentQueue
from acpq.wire.runs import LaneGrant, RunSpec
from acpq.wire.sessions import Conversation, SavedSession
from acpq.wire.values import Value


class SubmitRun(Wire, frozen=True, tag="Submit"):
    spec: RunSpec
    follows: str | None = None  # an earlier run, whose worktree and conversations it goes on in


class CancelRun(Wire, frozen=True, tag="Cancel"):
    reason: str
    submitter: str | None = None  # if set, only a run that this submitter created is cancelled


class AnswerCheckpoint(Wire, frozen=True, tag="Resume"):
    """An answer to a checkpoint."""

    approval: str
    branch: str
    answer: Value
    id: str
    by: str
    is_text: bool = False  # as in `CheckpointAnswer`


class CleanRun(Wire, frozen=True, tag="Clean"):
    """Delete a run that has ended."""

    is_poll: bool = False  # no key can start a poll again, so its tombstone is soon deleted too


class OpenSession(Wire, frozen=True, tag="OpenSession"):
    session: SavedSession


class CloseSession(Wire, frozen=True, tag="CloseSession"):
    pass


class ForgetSession(Wire, frozen=True, tag="ForgetSession"):
    """Delete a closed session and its transcript."""


class CostReported(Wire, frozen=True, tag="Spent"):
    """What an attempt has cost so far. The cost counts even if the attempt is then lost."""

    job: str
    branch: str
    cost: float
    session_total: SessionTotal | None = None


class WaitReported(Wire, frozen=True, tag="WaitReported"):
    """A turn in a fork with a limit has begun to wait for a person, or has its answer."""

    job: str
    branch: str
    question: int
    is_answered: bool


class JobTaken(Wire, frozen=True, tag="JobTaken"):
    """A worker has pulled an awaited job, so the run may put more jobs in that queue."""

    job: str
    branch: str


class StopTurns(Wire, frozen=True, tag="StopTurns"):
    """The budget of the run's loop is spent."""

    failure: Failure


class StepsCompleted(Wire, frozen=True, tag="Onward"):
    """A worker has run these steps inline, and the next step is taking a while."""

    job: str
    branch: str
    inline_steps: tuple[InlineStep, ...] = field(name="passed")


class RunTimer(Wire, frozen=True, tag="Deadline"):
    """The run's timeout has passed."""


class StepTimer(Wire, frozen=True, tag="Wake"):
    """A step's back-off, or its time to wait for an answer or a subflow, has passed."""

    branch: str


class WatchHold(Wire, frozen=True, tag="WatchHold"):
    """Becomes a `ReleaseHold` once the hold is over. The watchdog handles this, not a journal."""

    hold: Hold


class ReleaseHold(Wire, frozen=True, tag="ReleaseHold"):
    """Send out again the steps that have this hold, or with None all that are on hold."""

    hold: Hold | None = None


class JoinLane(Wire, frozen=True, tag="Join"):
    ticket: LaneTicket
    depth: int | None = None  # for a session, how many turns may wait


class LeaveLane(Wire, frozen=True, tag="Leave"):
    ticket: str
    grant: int | None = None
    conversation: Conversation | None = None
    usage: Usage = NO_USAGE


class LaneRefusal(Wire, frozen=True, tag="Refuse"):
    """A lane refuses a ticket, because its session is closed or its queue is full."""

    ticket: str
    branch: str
    failure: Failure


class WatchJob(Wire, frozen=True, tag="Tend"):
    """Watch a job's claim until it has a result. The watchdog handles this, not a journal."""

    job: str
    branch: str
    queue: str
    stop: bool = False
    worker: str | None = None  # the only worker that can take the job
    # Wait for a draining worker, because the steps that it is finishing share the job's directory.
    outwaits_drain: bool = False
    every: float = 2.0  # seconds between checks, while nobody has taken the job
    # Workers are asked to open this queue until the job is taken.
    agent_queue: AgentQueue | None = field(default=None, name="call")


LoopCommand = DefineLoop | LoopControl | ClientHeartbeat | AddItem | RedoItem
ClientCommand = (
    SubmitRun
    | CancelRun
    | CleanRun
    | AnswerCheckpoint
    | OpenSession
    | CloseSession
    | ForgetSession
    | LoopCommand
)
WorkerReport = JobResult | CostReported | WaitReported | StepsCompleted | JobTaken
InternalMessage = (
    StopTurns
    | RunTimer
    | StepTimer
    | WatchHold
    | ReleaseHold
    | JoinLane
    | LeaveLane
    | LaneGrant
    | LaneRefusal
    | WatchJob
    | LoopTimer
    | RunProgress
)
Message = ClientCommand | WorkerReport | InternalMessage


class Envelope(Wire, frozen=True):
    id: str
    to: str  # a journal: `run.ID`, `lane.ID` or `loop.ID`
    body: Message
    due: float = 0.0
    reply: str | None = None  # where a client waits for the answer
    # Filled in by the coordinator that hands the message to a loop, whose rules read nothing.
    spent_ceilings: tuple[Ceiling, ...] = ()
    items: dict[str, LoopItem | None] = {}  # by id, the records that the rules have asked for


class Receipt(Wire, frozen=True):
    """A coordinator's answer to a command, sent once the command is journalled."""

    failure: Failure | None = None
    changed: bool = True
    runs: tuple[str, ...] = ()  # the runs that the command cancelled or left running
    ticks: tuple[int, ...] = ()  # the tick that `loops trigger` made


def run_journal(run: str) -> str:
    return f"run.{run}"


def lane_journal(lane: str) -> str:
    return f"lane.{lane}"
