"""A run's steps and what each said, folded from its events. No I/O."""

import msgspec

from acpq.presets.engine.graph import ROUTE
from acpq.wire import run_events
from acpq.wire.events import Event
from acpq.wire.preset_events import RoleLoopEvent, TopicEmittedEvent, TopicEvent
from acpq_cli.dashboard.role_loops import RoleLoopProgress
from acpq_cli.dashboard.transcript import Transcript, as_text


class TimelineStep(msgspec.Struct, omit_defaults=True):
    """One attempt."""

    index: int
    node: str
    branch: str
    ordinal: int
    attempt: int
    graph: str  # a subflow's key; empty for the run's own graph
    queued: float
    state: str  # queued, running, waiting, or its outcome
    version: int = 0  # the cursor of its latest event
    item: str = ""
    worker: str = ""
    started: float | None = None
    ended: float | None = None
    cost: float = 0.0
    estimated_cost: float | None = None
    kept: bool = False
    activity: str = ""


class RunTimeline:
    def __init__(self) -> None:
        self.cursor = 0
        self.is_over = False
        self.steps: list[TimelineStep] = []
        self.transcripts: list[Transcript] = []
        self.role_loops: dict[str, RoleLoopProgress] = {}  # by the branch in which each runs
        self._callers: dict[str, TimelineStep] = {}  # of subflows, keyed like `_subflows`
        self._attempts: dict[tuple[str, int | None, int | None], TimelineStep] = {}
        self._subflows: dict[str, str] = {}  # by the start of their branches' ids
        self._items: dict[str, str] = {}

    @property
    def files(self) -> list[str]:
        return sorted({path for transcript in self.transcripts for path in transcript.files})

    def changed(self, since: int) -> list[TimelineStep]:
        steps = [step for step in self.steps if step.version > since]
        for step in steps:
            step.activity = self.transcripts[step.index].last_words
        return steps

    def see(self, event: Event) -> None:
        self.cursor, body = event.cursor, event.body
        if isinstance(body, run_events.RunFinishedEvent):
            self.is_over = True
            for step in (step for step in self.steps if step.ended is None):
                step.state, step.ended, step.version = "cancelled", event.time, event.cursor
        elif isinstance(body, run_events.ForkedEvent):
            if subflow := body.subflow:
                start = f"{event.branch}/{event.step}".lstrip("/")
                self._subflows[start], self._callers[start] = subflow, self._step_of(event)
                self._advance(self._step_of(event), event)
        elif event.node and event.branch is not None:
            step = self._step_of(event)
            if isinstance(body, run_events.UpdateEvent):  # Nearly every event is one.
                step.version = event.cursor
                self.transcripts[step.index].see_update(body.update)
            else:
                self._advance(step, event)
                _transcribe(self.transcripts[step.index], event)
                if isinstance(body, RoleLoopEvent):
                    self._role_loop_of(step.branch).see(body, step.index)

    def _role_loop_of(self, branch: str) -> RoleLoopProgress:
        """In a flow a role loop is a subflow. Its stages and waves are branches within that."""
        while branch and branch.rpartition(".")[0] not in self._callers:
            branch = branch.rpartition("/")[0]
        if branch not in self.role_loops:
            name = ""
            if caller := self._callers.get(branch.rpartition(".")[0]):
                name = " · ".join(filter(None, [caller.node, caller.item or caller.branch]))
            self.role_loops[branch] = RoleLoopProgress(name)
        return self.role_loops[branch]

    def _step_of(self, event: Event) -> TimelineStep:
        branch = event.branch or ""
        if (step := self._attempts.get(key := (branch, event.step, event.attempt))) is None:
            step = self._attempts[key] = TimelineStep(
                index=len(self.steps),
                node=event.node or "",
                branch=branch,
                ordinal=event.step or 0,
                attempt=event.attempt or 1,
                graph=self._graph_of(branch),
                queued=event.time,
                state="queued",
                item=event.label or self._items.get(branch, ""),
            )
            self.steps.append(step)
            self.transcripts.append(Transcript())
        return step

    def _graph_of(self, branch: str) -> str:
        while branch:
            if subflow := self._subflows.get(branch.rpartition(".")[0]):
                return subflow
            branch = branch.rpartition("/")[0]
        return ""

    def _advance(self, step: TimelineStep, event: Event) -> None:
        step.version, body = event.cursor, event.body
        match body:
            case run_events.StepQueuedEvent():
                step.state, step.ended = "queued", None
            case run_events.StepStartedEvent():
                step.state, step.worker = "running", body.worker
                step.started = step.started or event.time
                if body.item is not None and not event.label:
                    step.item = self._items[step.branch] = body.item.strip('"')
            case run_events.PermissionEvent() | run_events.ForkedEvent() if step.ended is None:
                step.state = "running"
            case run_events.QuestionEvent():
                step.state = "waiting"
            case run_events.StepOnHoldEvent():
                step.state, step.ended = "waiting", None
            case run_events.SpentEvent():
                step.cost = body.cost
            case run_events.StepFinishedEvent():
                step.state, step.ended, step.kept = body.outcome, event.time, bool(body.kept)
                step.cost = 0.0 if step.kept else body.usage.cost or 0.0
                step.estimated_cost = body.usage.estimated_cost


def _is_bookkeeping(node: str | None, output: object) -> bool:
    """A role loop's state, or its report of a turn. The list of iterations has their facts."""
    if not isinstance(output, dict):
        return False
    turn = output.get("turn", output)
    return node == ROUTE or (isinstance(turn, dict) and turn.keys() >= {"iteration", "letters"})


def _transcribe(transcript: Transcript, event: Event) -> None:
    match body := event.body:
        case run_events.FrameEvent():
            transcript.see_frame(body.frame)
        case run_events.LogEvent() | run_events.StderrEvent():
            transcript.write("log", body.text)
        case run_events.SetupStartedEvent():
            transcript.add("note", f"Set-up: {body.command}")
        case run_events.SetupFinishedEvent():
            transcript.add("note", f"Set-up {body.outcome} after {body.seconds:.1f} s")
        case run_events.StepHeldEvent():
            transcript.add("note", f"Held by the limit {body.limit or 'of its fork'}")
        case run_events.PermissionAskedEvent():
            transcript.add("note", f"Asks permission: {body.title}")
        case run_events.PermissionEvent():
            how = "Allowed" if body.allowed else "Denied"
            transcript.add("note", f"{how} by {body.by}: {body.title}")
        case run_events.AnswerGivenEvent():
            transcript.add("note", f"Answered by {body.by}")
        case run_events.AnswerRefusedEvent():
            transcript.add("error", body.error)
        case run_events.NoticeEvent():
            transcript.add("note", body.message)
        case TopicEvent():
            how = "Emitted" if isinstance(body, TopicEmittedEvent) else "Was refused"
            transcript.add("note", f"{how} {body.topic}: {body.payload}")
        case run_events.AttemptEndedEvent():
            if body.error is not None:
                transcript.add("error", body.error)
            elif isinstance(body.output, dict) and "combinedOutput" in body.output:
                # The log has the command's output already, and without its secrets.
                ending = body.output.get("signal") or f"exit code {body.output.get('exitCode')}"
                transcript.add("note", f"The command ended with {ending}")
            elif _is_bookkeeping(event.node, body.output):
                pass
            elif body.output not in (None, "") and not transcript.has_said(body.output):
                transcript.add("output", as_text(body.output))
