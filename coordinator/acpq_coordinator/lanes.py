"""The rules of a lane: first come, first served, up to its capacity."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from acpq.bus.layout import SNAPSHOTS
from acpq.wire.effects import (
    DeleteData,
    Effect,
    JournalEntry,
    SendMessage,
    SendReceipt,
    SignalWorker,
)
from acpq.wire.events import StoredEvent
from acpq.wire.lanes import Lane, LaneTicket
from acpq.wire.messages import (
    CancelRun,
    CloseSession,
    Envelope,
    ForgetSession,
    JoinLane,
    LaneRefusal,
    LeaveLane,
    OpenSession,
    Receipt,
    run_journal,
)
from acpq.wire.outcomes import Failure
from acpq.wire.run_events import SessionClosedEvent, TurnGrantedEvent
from acpq.wire.runs import LaneGrant
from acpq.wire.workers import WorkerSignal
from acpq_coordinator.decision import JournalDecision


class LaneState(NamedTuple):
    name: str
    lane: Lane


class LaneRules:
    stream = SNAPSHOTS
    entry_type: object = JournalEntry[None, Lane]

    def empty(self, name: str) -> LaneState:
        return LaneState(name, Lane())

    def decide(self, state: LaneState, envelope: Envelope, now: float) -> JournalDecision:
        return decide(state, envelope, now)

    def apply(self, state: LaneState, entry: JournalEntry[Any, Any]) -> LaneState:
        return LaneState(state.name, entry.head)

    def restore(self, name: str, entry: JournalEntry[Any, Any]) -> LaneState:
        return LaneState(name, entry.head)


def decide(state: LaneState, envelope: Envelope, now: float) -> JournalDecision:
    lane, receipt = state.lane, Receipt()
    effects: list[Effect] = []
    events: list[StoredEvent] = []
    match message := envelope.body:
        case JoinLane(ticket) if all(other.id != ticket.id for other in lane.tickets):
            if failure := _reason_to_refuse(lane, message):
                effects.append(
                    SendMessage(
                        run_journal(ticket.run), LaneRefusal(ticket.id, ticket.branch, failure)
                    )
                )
                receipt = Receipt(failure)
            else:
                lane = replace(lane, tickets=(*lane.tickets, ticket))
        case LeaveLane():
            lane = _leave(lane, message, now)
        case OpenSession() if lane.session is None:
            lane = replace(lane, session=message.session)
        case CloseSession() if lane.session and not lane.session.closed:
            lane = replace(lane, session=replace(lane.session, closed=now))
            receipt = Receipt(runs=tuple(ticket.run for ticket in lane.tickets))
            cancel = CancelRun("its session was closed")
            effects += [SendMessage(run_journal(run), cancel) for run in receipt.runs]
        case ForgetSession() if lane.session and lane.session.closed and not lane.tickets:
            lane = replace(lane, session=None)
            effects.append(DeleteData())
        case ForgetSession():
            receipt = Receipt(changed=lane.session is None)
    session = lane.session
    if not (session and session.closed):
        lane = _grant(state.name, lane, effects, events, now)
    elif lane != state.lane and not lane.tickets:
        events.append(SessionClosedEvent().at(now))
        if worker := session.conversation.worker:
            effects.append(SignalWorker(worker, WorkerSignal(release=(session.id,))))
    if envelope.reply:
        effects.append(SendReceipt(envelope.reply, receipt))
    return JournalDecision(None if lane == state.lane else lane, [], effects, events)


def _reason_to_refuse(lane: Lane, join: JoinLane) -> Failure | None:
    if join.depth is None:
        return None
    if lane.session is None or lane.session.closed:
        return Failure("no_session", "the session is closed; start one with `acpq sessions new`")
    if len(lane.tickets) > join.depth:
        message = f"{join.depth} turns already wait in this session; wait, or raise queueMaxDepth"
        return Failure("queue_full", message)
    return None


def _leave(lane: Lane, leave: LeaveLane, now: float) -> Lane:
    def is_leaving(ticket: LaneTicket) -> bool:
        # The number keeps a repeated `LeaveLane` from restoring an older conversation.
        return ticket.id == leave.ticket and leave.grant in (None, ticket.grant)

    if not any(map(is_leaving, lane.tickets)):
        return lane
    if session := lane.session:
        conversation = leave.conversation or session.conversation
        usage = session.usage + leave.usage
        session = replace(session, conversation=conversation, usage=usage, last_used=now)
    tickets = tuple(ticket for ticket in lane.tickets if not is_leaving(ticket))
    return replace(lane, tickets=tickets, session=session)


def _grant(
    name: str, lane: Lane, effects: list[Effect], events: list[StoredEvent], now: float
) -> Lane:
    tickets, grants = list(lane.tickets), lane.grants
    conversation = lane.session.conversation if lane.session else None
    for place, ticket in enumerate(tickets):
        if ticket.grant is None:
            if place >= ticket.capacity:
                break
            grants += 1
            tickets[place] = replace(ticket, grant=grants)
            grant = LaneGrant(ticket.id, ticket.branch, name, grants, conversation)
            effects.append(SendMessage(run_journal(ticket.run), grant))
            if conversation:
                events.append(TurnGrantedEvent(ticket.run).at(now))
    return replace(lane, tickets=tuple(tickets), grants=grants)
