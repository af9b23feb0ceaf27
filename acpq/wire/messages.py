"""What goes through INBOX, and the effects that deciding it leaves to be carried out."""

from typing import Generic, TypeVar

from acpq.wire import Wire
from acpq.wire.events import Batch, Note
from acpq.wire.jobs import Call, Job, Passed, Result, SessionTotal
from acpq.wire.lanes import Ticket
from acpq.wire.loops import Alarm, Attend, Define, Progress, Steer
from acpq.wire.outcomes import NO_USAGE, Failure, Usage
from acpq.wire.runs import Grant, Spec
from acpq.wire.sessions import Conversation, SavedSession
from acpq.wire.values import Value
from acpq.wire.workers import Nudge, Question


class Submit(Wire, frozen=True, tag="Submit"):
    spec: Spec


class Cancel(Wire, frozen=True, tag="Cancel"):
    reason: str
    submitter: str | None = None  # if set, only a run that this submitter created is cancelled


class Resume(Wire, frozen=True, tag="Resume"):
    """An answer to a checkpoint."""

    approval: str
    branch: str
    answer: Value
    id: str
    by: str
    is_text: bool = False  # as in `Answered`


class Clean(Wire, frozen=True, tag="Clean"):
    """Delete a run that has ended."""


class OpenSession(Wire, frozen=True, tag="OpenSession"):
    session: SavedSession


class CloseSession(Wire, frozen=True, tag="CloseSession"):
    pass


class ForgetSession(Wire, frozen=True, tag="ForgetSession"):
    """Delete a closed session and its transcript."""


class Spent(Wire, frozen=True, tag="Spent"):
    """What an attempt has cost so far. It counts even if the attempt is then lost."""

    job: str
    branch: str
    cost: float
    session_total: SessionTotal | None = None


class StopTurns(Wire, frozen=True, tag="StopTurns"):
    """The budget of the run's loop is spent."""

    failure: Failure


class Onward(Wire, frozen=True, tag="Onward"):
    """A job has passed these steps, and is staying a while at the next."""

    job: str
    branch: str
    passed: tuple[Passed, ...]


class Deadline(Wire, frozen=True, tag="Deadline"):
    """The run's timeout has passed."""


class Wake(Wire, frozen=True, tag="Wake"):
    """A step's back-off, or its time to wait for an answer or a subflow, has passed."""

    branch: str


class Join(Wire, frozen=True, tag="Join"):
    ticket: Ticket
    depth: int | None = None  # for a session, how many turns may wait


class Leave(Wire, frozen=True, tag="Leave"):
    ticket: str
    grant: int | None = None
    conversation: Conversation | None = None
    usage: Usage = NO_USAGE


class Refuse(Wire, frozen=True, tag="Refuse"):
    """A lane turns a ticket away."""

    ticket: str
    branch: str
    failure: Failure


class Tend(Wire, frozen=True, tag="Tend"):
    """A chore, not a decision: watch a job's claim until it has a result."""

    job: str
    branch: str
    queue: str
    stop: bool = False
    worker: str | None = None  # the only one that can take the job
    outwaits_drain: bool = False  # steps that the worker is finishing share the job's directory
    every: float = 2.0  # seconds between looks, while nobody has taken the job
    call: Call | None = None  # to repeat until a worker takes the job


LoopCommand = Define | Steer | Attend
Command = (
    Submit | Cancel | Clean | Resume | OpenSession | CloseSession | ForgetSession | LoopCommand
)
Report = Result | Spent | Onward
Internal = StopTurns | Deadline | Wake | Join | Leave | Grant | Refuse | Tend | Alarm | Progress
Message = Command | Report | Internal


class Envelope(Wire, frozen=True):
    id: str
    to: str  # a journal: `run.ID`, `lane.ID` or `loop.ID`
    body: Message
    due: float = 0.0
    reply: str | None = None  # where a client waits for the answer


class Receipt(Wire, frozen=True):
    """A coordinator's answer to a command, sent once the command is journalled."""

    failure: Failure | None = None
    changed: bool = True
    runs: tuple[str, ...] = ()  # those that the command cancelled, or left going
    ticks: tuple[int, ...] = ()  # the one that a loop's trigger made


class Send(Wire, frozen=True, tag="Send"):
    to: str
    body: Message
    due: float = 0.0
    reply: str | None = None


class Dispatch(Wire, frozen=True, tag="Dispatch"):
    queue: str
    job: Job


class Acknowledge(Wire, frozen=True, tag="Acknowledge"):
    reply: str
    receipt: Receipt = Receipt()


class Enlist(Wire, frozen=True, tag="Enlist"):
    """Put the run in the index."""

    is_preset: bool = False  # role loops have an index of their own too


class Ask(Wire, frozen=True, tag="Ask"):
    question: Question


class Tell(Wire, frozen=True, tag="Tell"):
    """Write a job's events for it, ahead of the entry's own."""

    batch: Batch


class Withdraw(Wire, frozen=True, tag="Withdraw"):
    question: str


class Hint(Wire, frozen=True, tag="Hint"):
    worker: str
    nudge: Nudge


class PublishStop(Wire, frozen=True, tag="PublishStop"):
    """Let workers see a stop before they start a job that is already in a queue."""

    scope: str  # see `acpq.bus.records.stops`


class Erase(Wire, frozen=True, tag="Erase"):
    """Delete what this journal's run or session has stored."""


Effect = Send | Dispatch | Acknowledge | Enlist | Ask | Tell | Withdraw | Hint | PublishStop | Erase

RecordT = TypeVar("RecordT")
HeadT = TypeVar("HeadT")


class Entry(Wire, Generic[RecordT, HeadT], frozen=True):
    """One decision in a journal. Its notes are published before its other effects."""

    number: int
    message: str
    time: float
    head: HeadT
    records: list[RecordT] = []
    effects: list[Effect] = []
    notes: list[Note] = []
    closes: tuple[str, ...] = ()  # jobs whose events end here
    # In a journal that keeps only its last entry: the latest messages before this one.
    earlier: tuple[str, ...] = ()


def run_journal(run: str) -> str:
    return f"run.{run}"


def lane_journal(lane: str) -> str:
    return f"lane.{lane}"
