"""`runs continue`: one more turn in a finished run's conversation and directory, as a new run."""

from msgspec.structs import replace

from acpq.acp.content import Prompt, encode_prompt
from acpq.bus.records.continuations import continuations_of, mark_continued, reserve_continuation
from acpq.client.connection import ClientConnection
from acpq.client.runs.handle import RunHandle
from acpq.client.runs.names import name_for
from acpq.client.runs.retry_options import options_for_retry
from acpq.config.options import RunOptions
from acpq.errors import NotFoundError, UsageError
from acpq.follow_ups import ONE_MORE_TURN, transcribed
from acpq.history.journal import RunHistory, read_history, read_spec
from acpq.history.last_turns import SESSION, first_run_of, last_turn
from acpq.util.ids import continuation_id, new_id, retry_id
from acpq.wire.outcomes import FINAL
from acpq.wire.runs import Done, RunSpec


async def start_continuation(
    link: ClientConnection,
    earlier: str,
    prompt: Prompt,
    item: str | None,
    name: str | None,
    keywords: RunOptions,
) -> RunHandle:
    blocks, name = encode_prompt(prompt), name_for(name, prompt)
    history = await read_history(link.store, earlier)
    if history.head.status not in FINAL:
        raise UsageError(f"the run {earlier} has not ended; wait for it, or cancel it")
    if (retry := await link.head(retry_id(earlier))) and retry[0].kind:
        raise UsageError(f"{earlier} was retried as {retry_id(earlier)}; continue that one")
    turn = last_turn(earlier, history, item)
    continuation = turn.continuation
    # Items that share a worktree share its continuations, since each goes on from its last state.
    subject = continuation.worktree.item if continuation.worktree else continuation.item
    first_run = first_run_of(earlier, history.spec, subject)
    run = continuation_id(first_run, subject, continuation.number)
    if (later := await link.head(run)) and later[0].cleaned:
        raise UsageError(f"{earlier} was continued as {run}, which was cleaned; start another run")
    if later and later[0].kind:
        raise _already_continued(earlier, run)
    before = replace(history.spec, options=turn.options)
    options, differences = options_for_retry(link, before, keywords, "continue")
    holder = await reserve_continuation(link.store, first_run, subject, continuation.number, run)
    if holder != run:
        raise _already_continued(earlier, holder)
    await mark_continued(link.store, earlier, run)
    conversation = await transcribed(link.store, earlier, turn)
    if options.agent != turn.options.agent:
        conversation = replace(conversation, agent_session=None, reported_cost=0.0)
    spec = RunSpec(
        "exec",
        name,
        ONE_MORE_TURN,
        await link.store.objects.put_json(run, blocks),
        options,
        first_run=first_run,
        submitter=new_id(),
        continuation=replace(continuation, conversations={SESSION: conversation}),
    )
    await link.start(run, spec)
    if (await read_spec(link.store, run)).submitter != spec.submitter:
        raise _already_continued(earlier, run)
    for difference in differences:
        link.notice(difference, again=True)
    return RunHandle(link, run, is_new=True, differences=differences)


def _already_continued(earlier: str, later: str) -> UsageError:
    return UsageError(f"{earlier} was already continued as {later}; watch or continue that one")


async def refuse_to_redo_continued(
    link: ClientConnection, history: RunHistory, retry: RunSpec
) -> None:
    """A retry must not take back a worktree or a conversation that a later run has gone on in."""
    run = retry.retry_of
    while run:
        for later in await continuations_of(link.store, run):
            try:
                continuation = (await read_spec(link.store, later)).continuation
            except NotFoundError:  # Its submitter gave up.
                continue
            assert continuation is not None
            is_shared = continuation.worktree is not None and not continuation.worktree.item
            branch = continuation.branch.partition("/")[0]
            if is_shared or history.spec.continuation or not _is_kept(history, retry, branch):
                raise UsageError(
                    f"{run} was continued as {later}, and a retry would redo that part; "
                    "continue that one, or start another run"
                )
        found = await link.head(run)
        run = found[0].retry_of if found else None


def _is_kept(history: RunHistory, retry: RunSpec, branch: str) -> bool:
    """Whether the retry has nothing to do in this branch of one of the root's forks."""
    at = history.positions.get(branch)
    if not branch or not isinstance(at, Done):
        return False
    kept = {(f.step.branch, f.step.ordinal) for f in retry.kept if f.final}
    steps = [f.step for f in history.finished if f.final]
    return (at.outcome == "ok" or branch in retry.written_off) and all(
        (step.branch, step.ordinal) in kept
        for step in steps
        if step.branch.partition("/")[0] == branch
    )
