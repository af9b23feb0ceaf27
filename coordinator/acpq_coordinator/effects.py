"""Carrying out effects. Any of them may be carried out twice."""

from collections.abc import Sequence
from typing import Any

import msgspec

from acpq.bus.layout import EVENTS, JOBS
from acpq.bus.records import (
    cleaning,
    holds,
    index,
    items,
    notifications,
    questions,
    resumptions,
    signals,
    stops,
    totals,
    worktrees,
)
from acpq.bus.records.inbox import post
from acpq.bus.store import Store
from acpq.util import crashpoints
from acpq.wire.effects import (
    DeleteData,
    DiscardWorktrees,
    DispatchJob,
    Effect,
    IndexRun,
    JournalEntry,
    MarkHeld,
    Notify,
    PublishQuestion,
    PublishStop,
    RemoveQuestion,
    ResumeTurn,
    SendMessage,
    SendReceipt,
    SignalWorker,
    WriteEvents,
    WriteItem,
)
from acpq.wire.events import EventBatch
from acpq.wire.messages import Envelope, run_journal
from acpq_coordinator.monitoring.run_observer import is_ending
from acpq_coordinator.notifications import endings_in

# These come before the entry's events, so that a reader of an event finds what the event reports.
_EARLY = (PublishStop, IndexRun, MarkHeld, PublishQuestion, RemoveQuestion, WriteEvents, WriteItem)


async def carry_out_entry(store: Store, journal: str, entry: JournalEntry[Any, Any]) -> None:
    cause, name = f"{journal}.{entry.number}", journal.partition(".")[2]
    early = [effect for effect in entry.effects if isinstance(effect, _EARLY)]
    late = [effect for effect in entry.effects if not isinstance(effect, _EARLY)]
    await carry_out(store, journal, cause, early)
    if is_ending(entry):
        await totals.record_ending(store, name, entry.head)
        crashpoints.passed("coordinator.carried")
    if entry.events or entry.closes:
        batch = EventBatch(journal, entry.number, entry.events, closes=entry.closes)
        await store.write(EVENTS, name, batch, name)
        crashpoints.passed("coordinator.evented")
    await carry_out(store, journal, cause, [*late, *map(Notify, endings_in(name, entry))])
    if any(isinstance(effect, PublishQuestion | RemoveQuestion) for effect in early):
        await notifications.announce_questions(store, name)
        crashpoints.passed("coordinator.carried")


async def carry_out(store: Store, journal: str, cause: str, effects: Sequence[Effect]) -> None:
    name = journal.partition(".")[2]
    for number, effect in enumerate(effects):
        match effect:
            case DispatchJob(queue, job):
                await store.write(JOBS, f"{queue}.{job.id}", job, name)
                await signals.notify_queue(store, queue)
            case SendMessage(to, body, due, reply):
                await post(store, Envelope(f"{cause}.{number}", to, body, due, reply))
            case SendReceipt(reply, receipt):
                await store.connection.publish(reply, msgspec.json.encode(receipt))
            case IndexRun(is_preset):
                await index.add_run(store, name, is_preset=is_preset)
            case PublishQuestion(question):
                await questions.publish_question(store, question)
            case WriteEvents(batch):
                await store.write(EVENTS, name, batch, name)
            case RemoveQuestion(question_id):
                await questions.remove_question(store, question_id)
            case SignalWorker(worker, signal):
                await signals.signal_worker(store, worker, signal)
            case ResumeTurn(job_id, number_of_question):
                await resumptions.allow_resuming(store, job_id, number_of_question)
            case MarkHeld(is_held):
                await holds.mark_run(store, name, is_held=is_held)
            case PublishStop(scope):
                await stops.publish_stop(store, name, scope)
            case Notify(notification):
                await notifications.post(store, notification)
            case WriteItem(item):
                await items.write_item(store, name, item)
            case DiscardWorktrees(run):
                await worktrees.discard_changes(store, run)
            case DeleteData(is_poll) if journal == run_journal(name):
                await cleaning.erase_run(store, name, is_poll=is_poll)
            case DeleteData():
                await cleaning.erase_contents(store, name)
        crashpoints.passed("coordinator.carried")
