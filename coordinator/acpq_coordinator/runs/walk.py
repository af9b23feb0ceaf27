"""Walking a graph: every move that a branch can make."""

from functools import partial

from msgspec.structs import replace

from acpq.bus.records import stops
from acpq.rules import routing
from acpq.rules.budgets import budget_failure, is_budget_failure, is_spent
from acpq.rules.step_retries import retry_delay
from acpq.util import limits
from acpq.util.durations import format_duration
from acpq.wire import run_events
from acpq.wire.effects import PublishQuestion, PublishStop, RemoveQuestion, ResumeTurn, SignalWorker
from acpq.wire.jobs import SAVED, CheckpointAnswer, JobResult, ReusedOutput, StepRef, SubflowOutputs
from acpq.wire.messages import StepTimer, WatchJob
from acpq.wire.outcomes import Failure, Outcome, RunStatus
from acpq.wire.questions import Question
from acpq.wire.runs import (
    AtCheckpoint,
    AttemptFinished,
    BranchesJoined,
    BranchOpened,
    BranchStopping,
    Delayed,
    Done,
    Forked,
    InForkQueue,
    InLane,
    InSubflow,
    Pending,
    RunEnded,
    RunStopping,
    StepState,
    TurnsStopped,
    Working,
)
from acpq.wire.workers import WorkerSignal
from acpq_coordinator.runs import forks
from acpq_coordinator.runs.dispatch import dispatch
from acpq_coordinator.runs.draft import RunDraft, ref
from acpq_coordinator.runs.lane_tickets import join_lane, lane_of, leave_lane
from acpq_coordinator.runs.role_loop_endings import announce_ending
from acpq_coordinator.runs.state import ROOT, KeptKey, child_id, children

_STATUSES: dict[Outcome, RunStatus] = {"timed_out": "timed_out", "cancelled": "cancelled"}


class GraphWalk(RunDraft):
    """A step goes through `_enter`, `begin` (its lane), `launch` (each attempt) and `settle`."""

    def run_agenda(self) -> None:
        """Fill forks, innermost first, only when no branch has a move left to make."""
        while True:
            super().run_agenda()
            if self.changed_forks:
                self.changed_forks.remove(fork := max(self.changed_forks, key=_depth))
                if isinstance(self.position(fork), Forked):
                    self._fill(fork)
            elif ready := next((b for b in self.run.fork_queue if forks.may_work(self, b)), None):
                at = self.position(ready)
                if isinstance(at, InForkQueue):
                    self.launch(ready, at.step)
                else:
                    assert isinstance(at, Working)
                    self.move(ready, replace(at, waits_for=None))
                    self.effects.append(ResumeTurn(at.job, at.answered))
            else:
                return

    def open(self, opened: BranchOpened, node: str) -> None:
        self.record(opened)
        self.agenda.append(partial(self._enter, opened.branch, node, 0))

    def _enter(self, branch_id: str, node: str, ordinal: int) -> None:
        if node == self.branch(branch_id).join:
            return self._close(branch_id, "ok")
        if self.run.steps - self.run.kept_steps >= (most := self.spec.options.max_steps):
            message = f"the run reached its limit of {most:,} steps; look for an endless cycle"
            self.halt("failed", self.located(Failure("step_limit", message), branch_id, node))
        if self.branch(branch_id).is_stopping:
            return self._close(branch_id, "cancelled")
        step = StepState(node, ordinal)
        kept = self.kept(branch_id, step)
        # A subflow that succeeded is walked again, so that the retry has its steps too.
        is_walked = kept and kept.result.outcome == "ok" and self.node(branch_id, step).subflow
        if not is_walked and self._reuse(branch_id, step):
            return None
        if not kept and self._is_written_off(branch_id):
            return self._close(branch_id, "cancelled")
        return self.begin(branch_id, step)

    def _is_written_off(self, branch_id: str) -> bool:
        """Whether the run that is being retried went on without this branch or an ancestor."""
        if not self.run.written_off or self.branch(branch_id).is_fresh:
            return False
        while branch_id and branch_id not in self.run.written_off:
            branch_id = branch_id.rpartition("/")[0]
        return bool(branch_id)

    def begin(self, branch_id: str, step: StepState) -> None:
        if lane_of(self, branch_id, step) and not self._is_over_budget(branch_id, step):
            self.move(branch_id, InLane(step))
            # A session's lane is joined on submission, with the address of the waiting client.
            if limit := self.node(branch_id, step).limit:
                join_lane(self, branch_id, step)
                self.emit(run_events.StepHeldEvent(limit.key), ref(branch_id, step))
        else:
            self.launch(branch_id, step)

    def launch(self, branch_id: str, step: StepState) -> None:
        """Start an attempt of a step that has its lane."""
        if self.branch(branch_id).is_stopping:
            if self.position(branch_id) is None:
                self.settle(branch_id, step, JobResult("", branch_id, "cancelled"))
        elif self._is_over_budget(branch_id, step):
            self._refuse_turn(branch_id, step)
        elif not step.step_input and (kept := self.kept(branch_id, step, halfway=True)):
            self.pause(branch_id, replace(step, attempt=kept.step.attempt), kept.result, kept=True)
        elif isinstance(step.step_input, CheckpointAnswer) or forks.may_work(self, branch_id):
            dispatch(self, branch_id, step)  # An answer's check never waits for a place.
        else:
            self.move(branch_id, InForkQueue(step))
            self.emit(run_events.StepHeldEvent(), ref(branch_id, step))

    def kept(
        self, branch_id: str, step: StepState, *, halfway: bool = False
    ) -> AttemptFinished | None:
        """The result of this step in the run that is being retried, if it is still valid."""
        kept = self.run.kept.get(KeptKey(branch_id, step.ordinal, halfway))
        holds = kept and kept.step.node == step.node and not self.branch(branch_id).is_fresh
        return kept if holds else None

    def _reuse(self, branch_id: str, step: StepState) -> bool:
        """Take the step's result from the run that is being retried. False if the step must run."""
        if (kept := self.kept(branch_id, step)) is None:
            return False
        node, result = self.node(branch_id, step), kept.result
        step = replace(step, attempt=kept.step.attempt)
        lacks_origin = node.forks_worktrees and not (result.worktree or result.origin)
        if result.output is not None and (routing.lacks_edge_value(node, result) or lacks_origin):
            self.launch(branch_id, replace(step, step_input=ReusedOutput(result.output)))
            return True
        following = routing.route(node, result, step.attempt)
        is_dead_end = isinstance(following, routing.EndRoute) and following.outcome != "ok"
        if is_dead_end and not self._is_written_off(branch_id):
            return False
        self.settle(branch_id, step, result, kept=True)
        return True

    def finish(self, finished: AttemptFinished, retry_in: float | None = None) -> None:
        """Record the end of one attempt, and close its events."""
        self.record(finished)
        result = finished.result
        if result.job and not finished.kept:
            self.closes.append(result.job)
        self.emit(finished.event(retry_in), finished.step)
        self.check_budget()

    def settle(
        self, branch_id: str, step: StepState, result: JobResult, *, kept: bool = False
    ) -> None:
        """End a step, or back off for another try at it."""
        node, at = self.node(branch_id, step), self.position(branch_id)
        delay = None if kept else self._backoff(branch_id, step, result)
        self.finish(AttemptFinished(ref(branch_id, step), result, delay is None, kept=kept), delay)
        if step.grant or isinstance(at, InLane):
            leave_lane(self, branch_id, step, result)
        # Remove the question only now. If it were removed when answered, a late repeat of
        # that effect could remove the question after it had been asked again.
        if step.question:
            self.effects.append(RemoveQuestion(step.question.id))
        if delay is not None:
            due = self.now + delay
            again = StepState(
                step.node, step.ordinal, step.attempt + 1, step.lost, step.failed + 1, due=due
            )
            self.move(branch_id, Delayed(again))
            self.send_to_self(StepTimer(branch_id), due)
            return
        match routing.route(node, result, step.attempt):
            case routing.EndRoute(outcome, failure):
                if failure and failure.node is None and self.is_users_graph(branch_id):
                    failure = self.located(failure, branch_id, node.name)
                self._close(branch_id, outcome, failure)
            case routing.ForkRoute(count, items):
                if node.subflow:  # The subflow's branches have this ordinal in their ids.
                    step = replace(step, ordinal=step.ordinal + 1)
                self.move(branch_id, Forked(step, count, items))
                self.emit(run_events.ForkedEvent(count), ref(branch_id, step))
            case str(following):
                self.agenda.append(partial(self._enter, branch_id, following, step.ordinal + 1))

    def _backoff(self, branch_id: str, step: StepState, result: JobResult) -> float | None:
        retry = self.node(branch_id, step).retry
        if not retry or self.branch(branch_id).is_stopping:
            return None
        # `attempts` alone says how often a lost attempt is repeated.
        if result.outcome not in ("failed", "timed_out") or _was_lost(result):
            return None
        return retry_delay(retry, step.failed, result)

    def pause(
        self, branch_id: str, step: StepState, result: JobResult, *, kept: bool = False
    ) -> None:
        """The node's function is done: ask the checkpoint's question, or start the subflow."""
        node = self.node(branch_id, step)
        self.finish(AttemptFinished(ref(branch_id, step), result, halfway=True, kept=kept))
        if node.timeout:
            step = replace(step, due=self.now + node.timeout)
            self.send_to_self(StepTimer(branch_id), self.now + node.timeout)
        if self.branch(branch_id).is_stopping:
            self.settle(branch_id, step, JobResult("", branch_id, "cancelled"))
        elif node.subflow is None:
            question = Question(
                id=result.job.replace(".", "-"),
                kind="checkpoint",
                node=node.name,
                branch=branch_id,
                asked=self.now,
                summary=result.output or "null",
                choices=node.choices,
                deadline=step.due,
                label=self.branch(branch_id).label,
            )
            self.ask(branch_id, replace(step, question=question))
        elif branch_id.count("/") + 1 >= limits.NESTING:
            message = f"subflows are nested past the limit of {limits.NESTING}; end the recursion"
            failure = Failure("nesting", message)
            self.settle(branch_id, step, JobResult("", branch_id, "failed", failure=failure))
        else:
            child = child_id(branch_id, step.ordinal, step.attempt - 1)
            self.move(branch_id, InSubflow(step, child))
            self.emit(run_events.ForkedEvent(count=1, subflow=node.subflow), ref(branch_id, step))
            start = self.spec.program.graphs[node.subflow].start
            label = forks.child_label(self.branch(branch_id), step.attempt - 1)
            opened = BranchOpened(child, node.subflow, branch_id, input=result.output, label=label)
            self.open(opened, start)

    def ask(self, branch_id: str, step: StepState) -> None:
        assert step.question is not None
        if step.due and step.due <= self.now:
            return self.expire(branch_id, step)
        self.move(branch_id, AtCheckpoint(step))
        self.effects.append(PublishQuestion(step.question))
        return self.emit(run_events.CheckpointEvent(step.question.id), ref(branch_id, step))

    def expire(self, branch_id: str, step: StepState) -> None:
        node = self.node(branch_id, step)
        what = "the subflow did not end" if node.subflow else "nobody answered"
        message = f"{what} within {format_duration(node.timeout or 0)}; raise its timeout="
        failure = Failure("timeout", message)
        self.settle(branch_id, step, JobResult("", branch_id, "timed_out", failure=failure))

    def _fill(self, branch_id: str) -> None:
        """Open as many of a fork's branches as may run, or join them."""
        branch = self.branch(branch_id)
        at, fork = branch.at, forks.fork_of(self, branch)
        assert isinstance(at, Forked)
        if opening := forks.branches_to_open(self, branch):
            self.move(branch_id, replace(at, opened=opening.stop))
        for index in opening:
            opened = forks.child_at(branch, fork, index)
            self.open(opened, fork.to[0 if opened.item else index])
        if not opening and at.closed == at.opened:
            if not at.failure and (end := forks.reason_not_to_join(self, branch)):
                self.move(branch_id, at := replace(at, failure=end.failure, outcome=end.outcome))
            self.record(BranchesJoined(branch_id))
            if at.failure:
                self._close(branch_id, at.outcome, at.failure)
            else:
                self.agenda.append(partial(self._enter, branch_id, fork.join, at.step.ordinal + 1))

    def _close(self, branch_id: str, outcome: Outcome, failure: Failure | None = None) -> None:
        branch = self.branch(branch_id)
        announce_ending(self, branch, outcome, failure)
        self.move(branch_id, Done(outcome, failure))
        for key, conversation in branch.conversations.items():
            if key != SAVED and conversation.worker:
                release = WorkerSignal(release=(conversation.id,))
                self.effects.append(SignalWorker(conversation.worker, release))
        if branch.parent is None:
            return self._end(outcome, failure)
        self.emit(run_events.BranchFinishedEvent(outcome), StepRef(branch_id, 0, "", 0))
        return self.agenda.append(partial(self._rejoin, branch.parent, branch_id))

    def _rejoin(self, parent_id: str, branch_id: str) -> None:
        """Let the parent go on from a subflow, or from a branch of its fork, that has ended."""
        child, at = self.branch(branch_id), self.position(parent_id)
        done = child.at
        assert isinstance(done, Done)
        if isinstance(at, InSubflow):
            self.record(BranchesJoined(parent_id))
            if done.outcome == "cancelled" and at.expired:
                self.expire(parent_id, at.step)
            elif done.outcome != "ok":
                result = JobResult("", parent_id, done.outcome, failure=done.failure)
                self.settle(parent_id, at.step, result)
            elif not self._reuse(parent_id, at.step):
                self.launch(parent_id, replace(at.step, step_input=SubflowOutputs(child.outputs)))
            return
        assert isinstance(at, Forked)
        fork = forks.fork_of(self, self.branch(parent_id))
        if (decided := forks.after_branch(at, fork, child)) != at:
            at = decided
            self.effects.append(PublishStop(stops.fork_scope(branch_id)))
            for sibling in children(self.branch(parent_id)):
                self.stop(sibling)
        self.move(parent_id, replace(at, closed=at.closed + 1))

    def _end(self, outcome: Outcome, failure: Failure | None) -> None:
        status: RunStatus = "completed"
        if outcome != "ok":
            halted = self.run.halted
            status = halted.status if halted else _STATUSES.get(outcome, "failed")
            if halted and failure and failure.code == "starting":
                failure = replace(halted.failure, detail=failure.message)
            elif halted:
                failure = halted.failure
            elif is_budget_failure(failure):
                status = "failed"
        self.record(RunEnded(status, failure))
        self.emit(
            run_events.RunFinishedEvent(
                status=status,
                usage=self.run.usage,
                code=failure.code if failure else None,
                error=failure.message if failure else None,
                failed_branches=self.run.failed_branches or None,
            )
        )

    def check_budget(self) -> None:
        if (budget := self.spec.options.budget) is None:
            return
        usage, flag = self.run.usage_so_far, "the loop's budget" if self.spec.loop else "--budget"
        if failure := budget_failure(usage, budget, flag):
            self.stop_turns(TurnsStopped(failure, is_spent(usage, budget)))

    def stop_turns(self, stop: TurnsStopped) -> None:
        """Start no further turn. Workers end the turns under way when they see the stop."""
        if (earlier := self.run.turns_stopped) and earlier.is_spent >= stop.is_spent:
            return
        self.record(stop)
        self.effects.append(PublishStop(stops.SPENT if stop.is_spent else stops.UNPRICED))
        if self.spec.program.code:
            self.emit(run_events.NoticeEvent(code="budget", message=stop.failure.message))
        self.agenda.append(self._refuse_waiting_turns)

    def _refuse_waiting_turns(self) -> None:
        for branch_id in list(self.branches):
            at = self.position(branch_id)
            step = at.step if isinstance(at, Pending) else None
            if step and self._is_over_budget(branch_id, step):
                self._refuse_turn(branch_id, step)

    def _is_over_budget(self, branch_id: str, step: StepState) -> bool:
        is_paid = self.node(branch_id, step).traits.is_paid and not step.step_input
        return is_paid and self.run.turns_stopped is not None

    def _refuse_turn(self, branch_id: str, step: StepState) -> None:
        """Cancel the step, so that no sibling stops, no edge handles it, and a retry runs it."""
        assert self.run.turns_stopped is not None
        failure = self.run.turns_stopped.failure
        self.settle(branch_id, step, JobResult("", branch_id, "cancelled", failure=failure))

    def halt(self, status: RunStatus, failure: Failure) -> None:
        """Stop the whole run. The run ends with the first reason given."""
        if not self.run.halted:
            self.record(RunStopping(status, failure))
            if self.run.spec:
                self.emit(run_events.RunStoppingEvent(failure.message))
                self.effects.append(PublishStop(ROOT))
                self.stop(ROOT)

    def stop(self, branch_id: str) -> None:
        """End a branch and its descendants. A branch with a job ends when the job reports."""
        branch = self.branch(branch_id)
        if branch.is_stopping or isinstance(branch.at, Done):
            return
        self.record(BranchStopping(branch_id))
        if isinstance(branch.at, Working):
            self.send_to_self(WatchJob(branch.at.job, branch_id, branch.at.queue, stop=True))
        elif isinstance(branch.at, Pending | AtCheckpoint):
            self.settle(branch_id, branch.at.step, JobResult("", branch_id, "cancelled"))
        for child in children(branch):
            self.stop(child)


def _depth(branch_id: str) -> tuple[int, str]:
    return branch_id.count("."), branch_id


def _was_lost(result: JobResult) -> bool:
    return result.failure is not None and result.failure.code == "lost"
