"""Conversations with agents."""

from acpq.wire import Wire
from acpq.wire.options import Place, SessionSetup
from acpq.wire.outcomes import NO_USAGE, Outcome, Usage
from acpq.wire.values import Value
from acpq.wire.worktrees import Worktree


class Conversation(Wire, frozen=True):
    """All that a worker needs to go on with a conversation, or to restore it."""

    id: str
    setup: SessionSetup = SessionSetup()
    agent_session: str | None = None
    worker: str | None = None
    last_turn: int | None = None  # the turn's sequence number in the transcripts
    turns: int = 0
    adopted: bool = False  # the agent's session has turns that acpq's transcript lacks
    reported_cost: float = 0.0  # the agent's own running total
    worktree: Worktree | None = None  # of a saved session with `--repo` or `--ship`


class TranscriptTurn(Wire, frozen=True):
    """A turn in acpq's own transcript. It counts only if a conversation links to it."""

    run: str
    previous: int | None
    started: float
    ended: float
    prompt: Value  # content blocks
    reply: Value  # a string
    outcome: Outcome
    tools: tuple[str, ...] = ()
    usage: Usage = NO_USAGE


class SessionScope(Wire, frozen=True):
    place: Place
    agent: str
    cwd: str
    name: str | None = None


class SavedSession(Wire, frozen=True):
    scope: SessionScope
    conversation: Conversation
    created: float
    last_used: float
    usage: Usage = NO_USAGE
    closed: float | None = None
    # What the agent offered when the session was opened.
    first_model: str | None = None
    models: tuple[str, ...] = ()
    owner: str | None = None

    @property
    def id(self) -> str:
        return self.conversation.id
