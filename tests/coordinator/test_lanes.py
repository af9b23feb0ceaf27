"""A lane's rules, under messages that come twice, late and in any order."""

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from acpq.wire.effects import DeleteData, SendMessage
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
)
from acpq.wire.options import Place
from acpq.wire.outcomes import Usage
from acpq.wire.runs import LaneGrant
from acpq.wire.sessions import Conversation, SavedSession, SessionScope
from acpq_coordinator.lanes import LaneState, decide

SESSION = SavedSession(SessionScope(Place("host", "h"), "agent", "/"), Conversation("s"), 0, 0)
MOVES = st.lists(
    st.tuples(st.sampled_from(["join", "join", "finish", "give up", "repeat"]), st.integers(0, 99)),
    max_size=40,
)


class World:
    """A lane, and the runs around it."""

    def __init__(self, session=None, capacity=1, depth=None):
        self.lane, self.capacity, self.depth = Lane(session=session), capacity, depth
        self.accepted, self.granted, self.waiting, self.holding = [], [], [], {}
        self.sent, self.effects, self.events = [], [], []
        self.joined = self.finished = 0

    def send(self, message):
        self.sent.append(message)
        decision = decide(LaneState("s", self.lane), Envelope("id", "lane.s", message), 1.0)
        self.lane = decision.head or self.lane
        self.effects += decision.effects
        self.events += [event.type for event in decision.events]
        bodies = [effect.body for effect in decision.effects if isinstance(effect, SendMessage)]
        for grant in (body for body in bodies if isinstance(body, LaneGrant)):
            self.granted.append(grant.ticket)
            self.holding[grant.ticket] = grant
        return bodies

    def join(self):
        self.joined += 1
        name = f"t{self.joined}"
        answers = self.send(JoinLane(LaneTicket(name, name, "", self.capacity), self.depth))
        refusal = next(
            (body.failure.code for body in answers if isinstance(body, LaneRefusal)), None
        )
        if not refusal:
            self.accepted.append(name)
            self.waiting.append(name)
        return refusal

    def finish(self, name):
        grant = self.holding.pop(name)
        self.waiting.remove(name)
        self.finished += 1
        after = grant.conversation and replace(
            grant.conversation, turns=grant.conversation.turns + 1
        )
        self.send(LeaveLane(name, grant.number, after, Usage(total_tokens=1)))

    def play(self, move, pick):
        queued = [name for name in self.waiting if name not in self.holding]
        if move == "join":
            is_full = self.depth is not None and len(queued) >= self.depth
            assert self.join() == ("queue_full" if is_full else None)
        elif move == "finish" and self.holding:
            self.finish(list(self.holding)[pick % len(self.holding)])
        elif move == "give up" and queued:
            name = queued[pick % len(queued)]
            self.waiting.remove(name)
            self.accepted.remove(name)
            self.send(LeaveLane(name))
        elif move == "repeat":
            old = [m for m in self.sent if isinstance(m, LeaveLane) or m.ticket.id in self.waiting]
            if old:
                before = self.lane
                assert self.send(old[pick % len(old)]) == []
                assert self.lane == before
        assert len(self.holding) == min(self.capacity, len(self.waiting))


@given(MOVES, st.integers(1, 4))
def test_a_limit_grants_in_order_and_neither_over_nor_under_its_capacity(moves, capacity):
    world = World(capacity=capacity)
    for move in moves:
        world.play(*move)
    while world.holding:
        world.play("finish", 0)
    assert world.granted == world.accepted
    assert world.lane.tickets == ()


@given(MOVES, st.integers(1, 5))
def test_each_turn_gets_the_conversation_that_the_last_one_left_and_counts_once(moves, depth):
    world = World(SESSION, depth=depth)
    for move in moves:
        world.play(*move)
    while world.holding:
        world.play("finish", 0)
    assert world.granted == world.accepted
    assert world.lane.session.conversation.turns == world.finished
    assert (world.lane.session.usage.total_tokens or 0) == world.finished


@given(MOVES)
def test_closing_cancels_every_turn_grants_no_more_and_is_told_once(moves):
    world = World(SESSION, depth=16)
    for move in moves:
        world.play(*move)
    world.send(ForgetSession())
    granted, going = list(world.granted), list(world.waiting)
    assert world.send(CloseSession()) == [CancelRun("its session was closed")] * len(going)
    assert world.join() == "no_session"
    for name in going:
        world.send(ForgetSession())
        assert DeleteData() not in world.effects
        assert "session_closed" not in world.events
        world.send(LeaveLane(name))
    world.send(CloseSession())
    world.send(OpenSession(SESSION))
    assert world.lane.session.closed
    assert (world.granted, world.events.count("session_closed")) == (granted, 1)
    world.send(ForgetSession())
    assert (world.lane.session, world.effects[-1]) == (None, DeleteData())
