"""What each message means to a run."""

from typing import Any

from msgspec.structs import replace

from acpq.bus.layout import JOURNAL
from acpq.rules import inline_steps
from acpq.util.durations import format_duration
from acpq.wire.effects import (
    DeleteData,
    IndexRun,
    JournalEntry,
    PublishStop,
    RemoveQuestion,
    SendMessage,
    SendReceipt,
    WriteEvents,
)
from acpq.wire.graph import PRESET, ForkEdge
from acpq.wire.jobs import HELD, SAVED, CheckpointAnswer, JobResult, ReusedOutput
from acpq.wire.messages import (
    AnswerCheckpoint,
    CancelRun,
    CleanRun,
    CostReported,
    Envelope,
    JobTaken,
    LaneRefusal,
    LeaveLane,
    Receipt,
    ReleaseHold,
    RunTimer,
    StepsCompleted,
    StepTimer,
    StopTurns,
    SubmitRun,
    WaitReported,
    lane_journal,
)
from acpq.wire.outcomes import FINAL, Failure
from acpq.wire.run_events import (
    AnswerGivenEvent,
    AnswerRefusedEvent,
    RunAcceptedEvent,
    SpentEvent,
    StepStartedEvent,
)
from acpq.wire.runs import (
    AtCheckpoint,
    AttemptFinished,
    BranchOpened,
    Delayed,
    Done,
    InForkQueue,
    InLane,
    InSubflow,
    LaneGrant,
    OnHold,
    RunAccepted,
    RunCleaned,
    RunEnded,
    RunHead,
    RunRecord,
    RunSpec,
    StepState,
    SubmitAbandoned,
    TurnsStopped,
    Working,
)
from acpq_coordinator.decision import JournalDecision
from acpq_coordinator.runs import holds
from acpq_coordinator.runs.costs import with_known_cost
from acpq_coordinator.runs.dispatch import send_deferred
from acpq_coordinator.runs.draft import ref
from acpq_coordinator.runs.lane_tickets import join_lane, ticket_of
from acpq_coordinator.runs.state import ROOT, RunFacts, RunState, apply
from acpq_coordinator.runs.walk import GraphWalk


class RunRules:
    stream = JOURNAL
    entry_type: object = JournalEntry[RunRecord, RunHead]

    def empty(self, name: str) -> RunState:
        return RunState(RunFacts(name), {})

    def decide(self, state: RunState, envelope: Envelope, now: float) -> JournalDecision:
        return decide(state, envelope, now)

    def apply(self, state: RunState, entry: JournalEntry[Any, Any]) -> RunState:
        run = state.run
        for record in entry.records:
            run = apply(run, state.branches, record, entry.time)
        return self.restore(run.id, entry) or RunState(run, state.branches)

    def restore(self, name: str, entry: JournalEntry[Any, Any]) -> RunState | None:
        head: RunHead = entry.head
        if head.status not in FINAL:
            return None
        return RunState(
            RunFacts(name, ended=RunEnded(head.status, head.failure), is_cleaned=head.cleaned), {}
        )


def decide(state: RunState, envelope: Envelope, now: float) -> JournalDecision:
    walk, receipt = GraphWalk(state, now), None
    match message := envelope.body:
        case JobResult():
            _on_inline_steps(walk, message)
            _on_result(walk, replace(message, inline_steps=()))
        case StepsCompleted():
            _on_inline_steps(walk, message)
        case SubmitRun():
            receipt = _on_submit(walk, message.spec, envelope.reply)
        case CancelRun():
            receipt = _on_cancel(walk, message)
        case CleanRun():
            receipt = Receipt(changed=bool(walk.run.ended) and not walk.run.is_cleaned)
            if receipt.changed:
                walk.record(RunCleaned(walk.run.status))
                walk.effects.append(DeleteData(message.is_poll))
        case AnswerCheckpoint():
            receipt = _on_answer(walk, message)
        case CostReported():
            _on_cost(walk, message)
        case JobTaken():
            _on_taken(walk, message)
        case WaitReported():
            _on_wait(walk, message)
        case StopTurns() if walk.run.spec and not walk.run.ended:
            walk.stop_turns(TurnsStopped(message.failure, is_spent=True))
        case LaneGrant():
            _on_grant(walk, message)
        case LaneRefusal():
            _on_refusal(walk, message)
        case ReleaseHold():
            holds.release(walk, message.hold)
        case StepTimer():
            _on_step_timer(walk, message.branch, envelope.due)
        case RunTimer() if walk.run.spec and not walk.run.ended:
            limit = format_duration(walk.spec.options.timeout or 0)
            flag = "--run-timeout" if walk.spec.loop else "--timeout"
            reason = f"the run did not end within {limit}; raise {flag}"
            walk.halt("timed_out", Failure("timeout", reason))
    if receipt and envelope.reply:
        walk.effects.append(SendReceipt(envelope.reply, receipt))
    walk.run_agenda()
    send_deferred(walk)
    return walk.conclude()


def _on_submit(walk: GraphWalk, spec: RunSpec, reply: str | None) -> Receipt | None:
    is_new = walk.run.spec is None and not walk.run.ended
    if is_new:
        if reason := walk.run.abandoned.get(spec.submitter or ""):
            walk.halt("cancelled", Failure("cancelled", reason))
        walk.record(RunAccepted(spec))
        walk.effects.append(IndexRun(spec.kind == PRESET))
        walk.emit(RunAcceptedEvent(kind=spec.kind, name=spec.name, session=spec.session))
        if spec.options.timeout:
            walk.send_to_self(RunTimer(), walk.now + spec.options.timeout)
        walk.open(
            BranchOpened(ROOT, spec.program.main), spec.program.graphs[spec.program.main].start
        )
        if walk.run.halted:  # The cancel arrived before the submission.
            walk.stop(ROOT)
        walk.run_agenda()
    if isinstance(at := walk.position(ROOT), InLane) and walk.spec.session:
        # A turn is accepted once it has its place in the lane, so the lane sends the receipt.
        join_lane(walk, ROOT, at.step, reply)
        return None
    return Receipt(changed=is_new)


def _on_cancel(walk: GraphWalk, cancel: CancelRun) -> Receipt:
    run = walk.run
    # Under a key several clients submit one run, and only its creator may withdraw it.
    if run.ended or (run.spec and cancel.submitter not in (None, run.spec.submitter)):
        return Receipt(changed=False)
    if run.spec or cancel.submitter is None:
        walk.halt("cancelled", Failure("cancelled", cancel.reason))
    elif cancel.submitter not in run.abandoned:
        walk.record(SubmitAbandoned(cancel.submitter, cancel.reason))
    return Receipt()


def _on_inline_steps(walk: GraphWalk, report: JobResult | StepsCompleted) -> None:
    """Record the steps that a worker ran inline (`acpq.rules.inline_steps`).

    They have run, so they count even if the branch has been told to stop meanwhile.
    """
    at, steps = walk.position(report.branch), report.inline_steps
    if not steps or not isinstance(at, Working) or at.job != report.job:
        return
    if steps[0].step.ordinal == at.step.ordinal:  # Else the job's other report came first.
        for done in steps:
            walk.record(AttemptFinished(done.step, done.result, final=True))
        last = steps[-1].next
        walk.move(report.branch, replace(at, step=StepState(last.node, last.ordinal)))
        walk.effects.append(WriteEvents(inline_steps.events_of(at.job, at.queue, steps)))


def _on_result(walk: GraphWalk, result: JobResult) -> None:
    at = walk.position(result.branch)
    if not isinstance(at, Working) or at.job != result.job:
        return
    step, branch_id = at.step, result.branch
    if result.start is not None:
        walk.emit(StepStartedEvent.from_data(result.start), ref(branch_id, step), result.started)
    result = with_known_cost(walk, at, result)
    is_ok, node = result.outcome == "ok", walk.node(branch_id, step)
    if result.outcome in ("lost", "moved"):
        _repeat(walk, step, result)
    elif result.outcome == "held":
        holds.on_held_result(walk, step, result)
    elif is_ok and step.step_input is None and node.traits.waits:
        walk.pause(branch_id, step, result)
    elif (
        is_ok and isinstance(step.step_input, ReusedOutput) and (kept := walk.kept(branch_id, step))
    ):
        walk.closes.append(result.job)
        reused = replace(kept.result, edge_value=result.edge_value, origin=result.origin)
        if isinstance(node.edge, ForkEdge):
            # The items may have changed, so the branches' earlier work does not hold.
            walk.settle(branch_id, step, replace(reused, usage=result.usage))
        else:
            walk.settle(branch_id, step, reused, kept=True)
    elif (
        isinstance(step.step_input, CheckpointAnswer)
        and result.failure
        and result.failure.code == "answer"
    ):
        walk.record(AttemptFinished(ref(branch_id, step), result))
        walk.closes.append(result.job)
        reason = result.failure.message
        walk.emit(AnswerRefusedEvent(answer=step.step_input.id, error=reason), ref(branch_id, step))
        if walk.branch(branch_id).is_stopping:
            walk.settle(branch_id, step, JobResult("", branch_id, "cancelled"))
        else:
            walk.ask(branch_id, replace(step, step_input=None))
    else:
        walk.settle(branch_id, step, result)


def _repeat(walk: GraphWalk, step: StepState, result: JobResult) -> None:
    """Send a lost or moved step out again, unless it is to stop or has used up its attempts."""
    if step.grant and (saved := result.conversations.get(SAVED) or step.grant.conversation):
        step = replace(step, grant=replace(step.grant, conversation=replace(saved, worker=None)))
    if held := result.conversations.get(HELD) or step.conversation:
        step = replace(step, conversation=replace(held, worker=None))
    step = replace(step, worker=result.redirect.worker if result.redirect else None)
    if redirect := result.redirect:
        is_located = redirect.placement_query and redirect.placement_query.kind == "locate_node"
        placement = redirect.placement if is_located else step.placement
        step = replace(step, placement=placement, agent=redirect.agent or step.agent)
    attempts = walk.node(result.branch, step).attempts or walk.spec.options.attempts
    is_lost = result.outcome == "lost"
    step = replace(step, lost=step.lost + is_lost)
    if walk.branch(result.branch).is_stopping:
        walk.settle(result.branch, step, replace(result, outcome="cancelled", failure=None))
    elif is_lost and step.lost >= attempts:
        cause = result.failure.message if result.failure else "the attempt was lost"
        advice = "check what it had done, then use `acpq runs retry`"
        failure = Failure("lost", f"{cause} (attempt {step.lost} of {attempts}); {advice}")
        walk.settle(result.branch, step, replace(result, outcome="failed", failure=failure))
    else:
        walk.finish(AttemptFinished(ref(result.branch, step), result))
        walk.launch(result.branch, replace(step, attempt=step.attempt + is_lost))


def _on_answer(walk: GraphWalk, answer: AnswerCheckpoint) -> Receipt:
    at = walk.position(answer.branch)
    question = at.step.question if isinstance(at, AtCheckpoint | Working) else None
    if question is None or question.id != answer.approval:
        # A slow coordinator may have published the question again after it was answered.
        walk.effects.append(RemoveQuestion(answer.approval))
    elif isinstance(at, AtCheckpoint):
        step = replace(
            at.step, step_input=CheckpointAnswer(answer.answer, answer.id, answer.is_text)
        )
        where = ref(answer.branch, step)
        walk.emit(AnswerGivenEvent(approval=answer.approval, answer=answer.id, by=answer.by), where)
        walk.launch(answer.branch, step)
        return Receipt()
    return Receipt(changed=False)


def _on_cost(walk: GraphWalk, spent: CostReported) -> None:
    at = walk.position(spent.branch)
    if isinstance(at, Working) and at.job == spent.job and spent.cost > at.cost:
        walk.move(spent.branch, replace(at, cost=spent.cost, session_total=spent.session_total))
        walk.emit(SpentEvent(cost=spent.cost, total=walk.run.cost), ref(spent.branch, at.step))
        walk.check_budget()


def _on_taken(walk: GraphWalk, taken: JobTaken) -> None:
    at = walk.position(taken.branch)
    if isinstance(at, Working) and at.job == taken.job and at.pacing == "awaited":
        walk.move(taken.branch, replace(at, pacing=None))


def _on_wait(walk: GraphWalk, wait: WaitReported) -> None:
    at = walk.position(wait.branch)
    if isinstance(at, Working) and at.job == wait.job and wait.question > at.answered:
        if wait.is_answered:
            walk.move(wait.branch, replace(at, waits_for="place", answered=wait.question))
        else:
            walk.move(wait.branch, replace(at, waits_for="person"))


def _on_grant(walk: GraphWalk, grant: LaneGrant) -> None:
    at = walk.position(grant.branch)
    if isinstance(at, InLane) and ticket_of(walk, grant.branch, at.step) == grant.ticket:
        step = replace(at.step, grant=grant)
        walk.move(grant.branch, InLane(step))
        walk.launch(grant.branch, step)
    elif (
        not isinstance(at, Working | OnHold | InForkQueue | AtCheckpoint | InSubflow)
        or at.step.grant != grant
    ):
        # A repeated `JoinLane` came after its `LeaveLane`. Give the place back.
        walk.effects.append(
            SendMessage(lane_journal(grant.lane), LeaveLane(grant.ticket, grant.number))
        )


def _on_refusal(walk: GraphWalk, refusal: LaneRefusal) -> None:
    at = walk.position(refusal.branch)
    if isinstance(at, InLane) and ticket_of(walk, refusal.branch, at.step) == refusal.ticket:
        result = JobResult("", refusal.branch, "failed", failure=refusal.failure)
        walk.settle(refusal.branch, at.step, result)


def _on_step_timer(walk: GraphWalk, branch_id: str, due: float) -> None:
    at = walk.position(branch_id)
    if at is None or isinstance(at, Done) or at.step.due != due:
        return
    if isinstance(at, Delayed):
        walk.begin(branch_id, replace(at.step, due=None))
    elif isinstance(at, AtCheckpoint):
        walk.expire(branch_id, at.step)
    elif isinstance(at, InSubflow) and not at.expired:
        walk.move(branch_id, replace(at, expired=True))
        walk.effects.append(PublishStop(at.child))
        walk.stop(at.child)
