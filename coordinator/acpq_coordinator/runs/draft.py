"""A run's decision in progress. The draft applies its records to an overlay of the state."""

from collections import ChainMap, deque
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from acpq.wire.effects import Effect, MarkHeld, SendMessage
from acpq.wire.events import EventBody, StoredEvent
from acpq.wire.graph import Node
from acpq.wire.holds import Hold
from acpq.wire.jobs import StepRef
from acpq.wire.loops import RunProgress, loop_journal
from acpq.wire.messages import Message, run_journal
from acpq.wire.outcomes import Failure
from acpq.wire.run_events import RunWaitingEvent
from acpq.wire.runs import (
    AttemptFinished,
    BranchMoved,
    BranchPosition,
    Forked,
    RunRecord,
    RunSpec,
    StepState,
)
from acpq_coordinator.decision import JournalDecision
from acpq_coordinator.runs import lifecycle
from acpq_coordinator.runs.state import BranchState, RunState, apply, find


class RunDraft:
    def __init__(self, state: RunState, now: float) -> None:
        self.run = state.run
        self.branches = ChainMap({}, state.branches)
        self.now = now
        self.effects: list[Effect] = []
        self.events: list[StoredEvent] = []
        self.closes: list[str] = []
        # One message can set off any number of moves; a queue keeps them off the stack.
        self.agenda: deque[Callable[[], None]] = deque()
        self.changed_forks: set[str] = set()  # Each may have room for another branch, or be done.
        self._waited_for_people = state.run.waits_for_people
        self._holds = state.run.holds
        self._cost = state.run.cost
        self._records: list[RunRecord] = []

    @property
    def spec(self) -> RunSpec:
        assert self.run.spec is not None
        return self.run.spec

    def branch(self, branch_id: str) -> BranchState:
        return find(self.branches, branch_id)

    def position(self, branch_id: str) -> BranchPosition | None:
        branch = self.branches.get(branch_id)
        return branch.at if branch and not self.run.ended else None

    def node(self, branch_id: str, step: StepState) -> Node:
        return self.spec.program.graphs[self.branch(branch_id).graph].nodes[step.node]

    def record(self, record: RunRecord) -> None:
        assert lifecycle.is_allowed(self.branches, record), record
        self._records.append(record)
        self.run = apply(self.run, self.branches, record, self.now)

    def move(self, branch_id: str, to: BranchPosition) -> None:
        self.record(BranchMoved(branch_id, to))
        above: str | None = branch_id
        while above is not None:
            branch = self.branch(above)
            if isinstance(branch.at, Forked):
                self.changed_forks.add(above)
            above = branch.parent

    def emit(self, body: EventBody, step: StepRef | None = None, time: float | None = None) -> None:
        self.events.append(body.at(time or self.now, step and self.labelled(step)))

    def labelled(self, step: StepRef) -> StepRef:
        branch = self.branches.get(step.branch)
        return replace(step, label=branch.label) if branch and branch.label else step

    def is_users_graph(self, branch_id: str) -> bool:
        """Whether the branch walks a flow. A failure in a role loop is that of the flow's node."""
        program = self.spec.program
        return program.code is not None and self.branch(branch_id).graph not in program.plans

    def located(self, failure: Failure, branch_id: str, node: str) -> Failure:
        label = self.branch(branch_id).label
        return replace(failure, node=node, branch=branch_id or None, label=label)

    def send_to_self(self, message: Message, due: float = 0.0) -> None:
        """Send this run a message, which is held back until `due`."""
        self.effects.append(SendMessage(run_journal(self.run.id), message, due))

    def run_agenda(self) -> None:
        while self.agenda:
            self.agenda.popleft()()

    def conclude(self) -> JournalDecision:
        self.run_agenda()
        if self.run.waits_for_people and not self._waited_for_people:
            self.emit(RunWaitingEvent())
        if bool(self.run.holds) != bool(self._holds):
            self.effects.append(MarkHeld(bool(self.run.holds)))
        if self._records:
            self._report_to_loop()
        head = self.run.head() if self._records else None
        return JournalDecision(head, self._records, self.effects, self.events, tuple(self.closes))

    def _report_to_loop(self) -> None:
        run = self.run
        hold = _agent_hold(run.holds)
        has_news = run.ended or run.cost > self._cost or hold != _agent_hold(self._holds)
        if run.spec and run.spec.loop_item and run.waits_for_people != self._waited_for_people:
            has_news = True
        if run.spec and run.spec.loop and has_news:
            results = (each.result for each in self._records if isinstance(each, AttemptFinished))
            status, failure = (run.ended.status, run.ended.failure) if run.ended else (None, None)
            progress = RunProgress(
                run.id,
                run.cost,
                status,
                failure,
                usage=run.usage,
                is_retry=bool(run.spec.retry_of),
                failed_branches=run.failed_branches,
                hold=hold,
                time=self.now,
                reports=tuple(report for result in results for report in result.item_reports),
                item_key=run.spec.item_key,
                retry_of=run.spec.retry_of,
                waits_for_people=run.waits_for_people,
            )
            self.effects.append(SendMessage(loop_journal(run.spec.loop), progress))


def ref(branch_id: str, step: StepState) -> StepRef:
    return StepRef(branch_id, step.ordinal, step.node, step.attempt)


def _agent_hold(holds: Iterable[Hold]) -> Hold | None:
    """The oldest of the holds that are due to an agent's login."""
    return next((hold for hold in holds if hold.reason != "budget"), None)
