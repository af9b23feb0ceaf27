"""Runs that go on in an earlier run's worktree and conversations."""

from contextlib import suppress

from msgspec.structs import replace

from acpq.bus.records.continuations import is_accepted, mark_continued, reserve_continuation
from acpq.bus.records.heads import read_head
from acpq.bus.records.transcripts import write_turn
from acpq.bus.store import Store
from acpq.errors import NotFoundError, UsageError
from acpq.history.journal import RunHistory, read_history
from acpq.history.last_turns import SESSION, LastTurn, first_run_of, is_one_turn, last_turn
from acpq.util import crashpoints
from acpq.util.ids import new_id, retry_id
from acpq.wire.graph import Graph, Node, Program
from acpq.wire.jobs import HELD
from acpq.wire.outcomes import FINAL
from acpq.wire.runs import Continuation, RunSpec
from acpq.wire.sessions import Conversation, TranscriptTurn

_NODE = Node("prompt", "prompt", session=SESSION)
ONE_MORE_TURN = Program("prompt", {"prompt": Graph("prompt", "prompt", {"prompt": _NODE})})


async def as_follow_up(store: Store, run: str, spec: RunSpec, earlier: str) -> RunSpec | None:
    """The spec, made to go on from `earlier`, or from the newest run that went on from that.

    The result is None while such a run is going. If nothing is left to go on in, it is `spec`.
    """
    conversations: dict[str, Conversation] = {}
    while not spec.session:  # A saved session has its own conversation and directory.
        try:
            history = await read_history(store, earlier)
        except NotFoundError:
            break
        if history.head.status not in FINAL:
            return None
        if (retry := await read_head(store, retry_id(earlier))) and retry[0].kind:
            earlier = retry_id(earlier)
            continue
        conversations = _conversations_after(history, conversations)
        continuation = _own_directory(earlier, history)
        if spec.options.worktree and not continuation.worktree:
            break
        first_run = first_run_of(earlier, history.spec)
        holder = await reserve_continuation(store, first_run, "", continuation.number, run)
        if holder == run:
            crashpoints.passed("follow_up.reserved")
            await mark_continued(store, earlier, run)
            if is_one_turn(spec):
                spec = replace(spec, program=ONE_MORE_TURN, first_run=first_run)
                conversations = {SESSION: await _last_conversation(store, earlier, history, spec)}
            else:
                continuation = replace(continuation, first_run=first_run)
            return _going_on(spec, history.spec, replace(continuation, conversations=conversations))
        if not await is_accepted(store, holder):
            return None  # It is being submitted.
        earlier = holder
    return spec


def _going_on(spec: RunSpec, earlier: RunSpec, continuation: Continuation) -> RunSpec:
    if not continuation.worktree:
        return replace(spec, continuation=continuation)
    before = earlier.options
    options = replace(spec.options, place=before.place, cwd=before.cwd, worktree=before.worktree)
    return replace(spec, continuation=continuation, options=options)


def _own_directory(run: str, history: RunHistory) -> Continuation:
    """The directory of the run itself, as its last step left it. Forks' items are left out."""
    found = Continuation(run, 1, "", "", {})
    if before := history.spec.continuation:
        found = replace(before, run=run, number=before.number + 1, cwd="", first_run=None)
    for result in (finished.result for finished in history.finished):
        known, saved, where = found.worktree, result.worktree, result.workdir_ref
        if (where and where.item) or (saved and (saved.item or (known and saved.is_behind(known)))):
            continue
        if saved or where:
            found = replace(found, worktree=saved or known, workdir_ref=where, worker=result.worker)
    return found


def _conversations_after(
    history: RunHistory, before: dict[str, Conversation]
) -> dict[str, Conversation]:
    """The conversations of the run's root branch, by the keys that its nodes know them by."""
    own = dict(history.spec.continuation.conversations if history.spec.continuation else {})
    for finished in history.finished:
        if not finished.step.branch:
            own |= finished.result.conversations
    own.pop(HELD, None)
    if not is_one_turn(history.spec):
        return own
    # `runs continue` has taken a turn in one of a flow's conversations, under a key of its own.
    newer = {conversation.id: conversation for conversation in own.values()}
    return {key: newer.get(conversation.id, conversation) for key, conversation in before.items()}


async def _last_conversation(
    store: Store, earlier: str, history: RunHistory, spec: RunSpec
) -> Conversation:
    with suppress(UsageError):  # No agent took a turn.
        turn = last_turn(earlier, history, None)
        conversation = await transcribed(store, earlier, turn)
        if spec.options.agent == turn.options.agent:
            return conversation
        return replace(conversation, agent_session=None, reported_cost=0.0)
    return Conversation(new_id(), spec.options.setup)


async def transcribed(store: Store, earlier: str, turn: LastTurn) -> Conversation:
    """The conversation with all its turns in the transcript, for an agent that has lost it.

    A throwaway session's turn is written only now, which saves every `exec` a write.
    """
    conversation, result = turn.continuation.conversations[SESSION], turn.untranscribed
    if result is None:
        return conversation
    assert result.prompt is not None
    record = TranscriptTurn(
        earlier,
        conversation.last_turn,
        result.started or 0.0,
        result.ended or 0.0,
        result.prompt,
        result.reply or '""',
        result.outcome,
        usage=result.usage,
    )
    sequence = await write_turn(store, earlier, record)
    return replace(conversation, last_turn=sequence, turns=conversation.turns + 1)
