"""What a decision leaves to be done, and the journal entry that stores both."""

from typing import Generic, TypeVar

from msgspec import field

from acpq.wire import Wire
from acpq.wire.events import EventBatch, StoredEvent
from acpq.wire.items import LoopItem
from acpq.wire.jobs import Job
from acpq.wire.messages import Message, Receipt
from acpq.wire.notifications import Notification
from acpq.wire.questions import Question
from acpq.wire.workers import WorkerSignal


class SendMessage(Wire, frozen=True, tag="Send"):
    to: str
    body: Message
    due: float = 0.0
    reply: str | None = None


class DispatchJob(Wire, frozen=True, tag="Dispatch"):
    queue: str
    job: Job


class SendReceipt(Wire, frozen=True, tag="Acknowledge"):
    reply: str
    receipt: Receipt = Receipt()


class IndexRun(Wire, frozen=True, tag="Enlist"):
    """Put the run in the index."""

    is_preset: bool = False  # preset runs have an index of their own too


class PublishQuestion(Wire, frozen=True, tag="Ask"):
    question: Question


class WriteEvents(Wire, frozen=True, tag="Tell"):
    """Write a job's events on its worker's behalf, before the journal entry's own events."""

    batch: EventBatch


class RemoveQuestion(Wire, frozen=True, tag="Withdraw"):
    question: str


class SignalWorker(Wire, frozen=True, tag="Hint"):
    worker: str
    signal: WorkerSignal = field(name="nudge")


class ResumeTurn(Wire, frozen=True, tag="ResumeTurn"):
    """Let a turn go on whose question has been answered."""

    job: str
    question: int


class PublishStop(Wire, frozen=True, tag="PublishStop"):
    """Let workers see a stop before they start a job that is already in a queue."""

    scope: str  # see `acpq.bus.records.stops`


class Notify(Wire, frozen=True, tag="Notify"):
    """Tell a person this, once."""

    notification: Notification


class MarkHeld(Wire, frozen=True, tag="MarkHeld"):
    """The run has its first step on hold, or none any more."""

    is_held: bool


class DeleteData(Wire, frozen=True, tag="Erase"):
    """Delete what this journal's run or session has stored."""

    is_poll: bool = False  # as in `CleanRun`


class WriteItem(Wire, frozen=True, tag="WriteItem"):
    item: LoopItem


class DiscardWorktrees(Wire, frozen=True, tag="DiscardWorktrees"):
    """Give up the changes of a run that has ended, so that its worktrees are removed."""

    run: str


Effect = (
    SendMessage
    | DispatchJob
    | SendReceipt
    | IndexRun
    | PublishQuestion
    | WriteEvents
    | RemoveQuestion
    | SignalWorker
    | PublishStop
    | ResumeTurn
    | Notify
    | MarkHeld
    | DeleteData
    | WriteItem
    | DiscardWorktrees
)

RecordT = TypeVar("RecordT")
HeadT = TypeVar("HeadT")


class JournalEntry(Wire, Generic[RecordT, HeadT], frozen=True):
    """One decision in a journal. Its events are published before its other effects."""

    number: int
    message: str
    time: float
    head: HeadT
    records: list[RecordT] = []
    effects: list[Effect] = []
    events: list[StoredEvent] = field(name="notes", default_factory=list)
    closes: tuple[str, ...] = ()  # jobs whose events end here
    # In a journal that keeps only its last entry: the latest messages before this entry.
    earlier: tuple[str, ...] = ()
