"""What a client shows of saved sessions."""

from datetime import datetime
from typing import Any, NamedTuple

from acpq.acp.frames import Json, as_objects, dig
from acpq.history.views import View, moment, optional_moment
from acpq.wire.events import Event
from acpq.wire.lanes import Lane
from acpq.wire.outcomes import Outcome, Usage
from acpq.wire.workers import LiveSession


class SessionSummary(View, frozen=True, kw_only=True):
    session_id: str
    name: str | None
    agent: str
    cwd: str
    acp_session_id: str | None  # the agent's id for the session; changes if that is rebuilt
    created_at: datetime
    last_used_at: datetime
    closed_at: datetime | None
    mode: str | None
    model: str | None
    available_models: list[str]
    config_options: dict[str, str]
    turn_count: int
    usage: Usage
    running: str | None  # the id of a run
    queued: list[str]  # ids of runs, in order
    pid: int | None  # of the agent, while it has the session open
    live_since: datetime | None
    owner: str | None = None


class TurnView(View, frozen=True, kw_only=True):
    """A turn of a session's transcript. A lost attempt is a turn of its own."""

    run_id: str
    started_at: datetime
    ended_at: datetime
    prompt: list[dict[str, Any]]  # content blocks
    reply: str
    outcome: Outcome
    tools: list[str]
    usage: Usage


class SessionChoices(View, frozen=True, kw_only=True):
    """What a session's agent offers, in the protocol's own shapes."""

    agent: dict[str, Any]  # its answer to `initialize`
    modes: dict[str, Any] | None
    config_options: list[dict[str, Any]]
    updates: list[dict[str, Any]]  # those that no turn has shown yet, such as its commands


class SessionEvent(NamedTuple):
    """An event of one of the session's turns, or with `is_of_turn` false, of the session itself."""

    cursor: str
    event: Event
    is_of_turn: bool


def summarize_session(lane: Lane, live: LiveSession | None) -> SessionSummary:
    assert lane.session is not None
    saved, conversation = lane.session, lane.session.conversation
    return SessionSummary(
        session_id=saved.id,
        name=saved.scope.name,
        agent=saved.scope.agent,
        cwd=saved.scope.cwd,
        acp_session_id=conversation.agent_session,
        created_at=moment(saved.created),
        last_used_at=moment(saved.last_used),
        closed_at=optional_moment(saved.closed),
        mode=conversation.setup.mode,
        model=conversation.setup.model or saved.first_model,
        available_models=list(saved.models),
        config_options={option.name: option.value for option in conversation.setup.options},
        turn_count=conversation.turns,
        usage=saved.usage,
        running=next((ticket.run for ticket in lane.tickets if ticket.grant), None),
        queued=[ticket.run for ticket in lane.tickets if not ticket.grant],
        pid=live.pid if live else None,
        live_since=moment(live.since) if live else None,
        owner=saved.owner,
    )


def models_in(offer: Json) -> tuple[str | None, tuple[str, ...]]:
    """The current model of an agent's new session, and all the models on offer."""
    options = as_objects(offer.get("configOptions"))
    if option := next((o for o in options if "model" in (o.get("id"), o.get("category"))), None):
        entries = as_objects(option.get("options"))
        entries += [inner for group in entries for inner in as_objects(group.get("options"))]
        current, models = option.get("currentValue"), [entry.get("value") for entry in entries]
    else:
        current = dig(offer, "models", "currentModelId")
        models = [m.get("modelId") for m in as_objects(dig(offer, "models", "availableModels"))]
    named = tuple(model for model in models if isinstance(model, str))
    return current if isinstance(current, str) else None, named
