"""Making a result of an attempt that has ended, however it ended."""

import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from acpq.bus.records.transcripts import write_turn
from acpq.bus.store import Store
from acpq.errors import AcpqError, StoreFullError
from acpq.util import crashpoints
from acpq.wire.jobs import SAVED, JobResult
from acpq.wire.outcomes import Failure, Outcome
from acpq.wire.sessions import Conversation, TranscriptTurn
from acpq_worker.jobs.attempt import Attempt
from acpq_worker.jobs.edge_values import edge_value_of

if TYPE_CHECKING:
    from acpq_worker.worktrees.capture import WorktreeCapture


async def make_result(
    store: Store,
    worker: str,
    attempt: Attempt,
    capture: "WorktreeCapture | None",
    outcome: Outcome,
    output: bytes | None,
    failure: Failure | None,
) -> JobResult:
    job, objects, turn_records = attempt.job, store.objects, attempt.turn_records
    is_halfway = job.node.traits.waits and job.step_input is None
    worktree = origin = None
    if capture:
        try:
            worktree = await capture.save()
            if outcome == "ok" and not is_halfway:
                origin = await capture.origin(worktree)
            if job.is_last_in_directory or outcome in ("failed", "timed_out", "cancelled"):
                await capture.name_ignored_work(worktree)
        except StoreFullError:
            raise
        except AcpqError as error:
            if outcome == "ok":
                outcome, output, failure = "failed", None, Failure("worktree", str(error))
            else:
                attempt.notice(str(error), "worktree")
        await attempt.events.flush()
    conversations = {} if outcome == "lost" else await _transcribe(store, attempt, outcome)
    if worktree and SAVED in conversations:
        conversations[SAVED] = replace(conversations[SAVED], worktree=worktree)
    if (setup := attempt.setup) and attempt.setup_log:
        setup = replace(setup, log=await objects.put_value(job.run, attempt.setup_log))
    # Blobs are named by content, so a reply that is also the output is stored only once.
    attempt.result = JobResult(
        job.id,
        job.step.branch,
        outcome,
        output=None if output is None else await objects.put_json(job.run, output),
        edge_value=None
        if output is None or is_halfway
        else await edge_value_of(store, attempt, output),
        failure=failure,
        worker=worker,
        started=attempt.started,
        ended=time.time(),
        prompt=await objects.put_value(job.run, turn_records[0].prompt) if turn_records else None,
        reply=await objects.put_value(job.run, turn_records[-1].reply) if turn_records else None,
        log=await objects.put_value(job.run, attempt.log_text) if attempt.log_text else None,
        stop_reason=attempt.stop_reason,
        usage=attempt.usage,
        session_total=attempt.session_total,
        granted=attempt.granted,
        refused=attempt.refused,
        sandbox=attempt.sandbox,
        setup=setup,
        item_reports=attempt.item_reports if outcome == "ok" else (),
        conversations=conversations,
        agent_use=attempt.agent_use,
        # Files that a loop's check changes are not work that should keep its run from cleaning.
        worktree=None if job.node.kind == "check" else worktree,
        workdir_ref=job.workdir_ref,
        may_have_written=bool(job.workdir_ref) and job.node.traits.writes_files,
        redirect=attempt.redirect,
        hold=attempt.hold,
        met_limit=attempt.met_limit,
        was_cut_short=outcome == "held" and not all(each.was_refused for each in turn_records),
        correction=attempt.correction if outcome == "held" else "",
        origin=origin,
        module_state=attempt.module_state,
    )
    return attempt.result


async def _transcribe(store: Store, attempt: Attempt, outcome: Outcome) -> dict[str, Conversation]:
    if attempt.conversation is None:
        return {}
    key, conversation = attempt.conversation
    run = attempt.job.run
    # A saved session's transcript outlives the runs of its turns.
    owner = conversation.id if key == SAVED else run
    for turn_record in attempt.turn_records:
        if turn_record.was_refused:
            continue
        turn = TranscriptTurn(
            run,
            conversation.last_turn,
            turn_record.started,
            time.time(),
            await store.objects.put_value(owner, turn_record.prompt),
            await store.objects.put_value(owner, turn_record.reply),
            outcome,
            tuple(turn_record.tools),
            turn_record.usage,
        )
        sequence = await write_turn(store, owner, turn)
        conversation = replace(conversation, last_turn=sequence, turns=conversation.turns + 1)
        crashpoints.passed("worker.transcribed")
    return {key: conversation}
