"""What the events of runs and sessions say. `manual/reference/events.py` tells when."""

from typing import Any, Self

from acpq.wire.events import EventBody
from acpq.wire.outcomes import NO_USAGE, Usage


class RunAcceptedEvent(EventBody, frozen=True, tag="run_accepted"):
    kind: str = ""
    name: str = ""
    session: str | None = None


class StepHeldEvent(EventBody, frozen=True, tag="step_held"):
    limit: str | None = None


class StepOnHoldEvent(EventBody, frozen=True, tag="step_on_hold"):
    reason: str = ""
    message: str = ""
    until: float | None = None
    approval: str | None = None


class StepQueuedEvent(EventBody, frozen=True, tag="step_queued"):
    kind: str = ""
    queue: str = ""
    needs: str | None = None  # the agent that a worker must have


class StepStartedEvent(EventBody, frozen=True, tag="step_started"):
    worker: str = ""
    item: str | None = None


class SetupStartedEvent(EventBody, frozen=True, tag="setup_started"):
    """A worktree's set-up command runs ahead of the step. Its output follows as `log` events."""

    command: str = ""


class SetupFinishedEvent(EventBody, frozen=True, tag="setup_finished"):
    outcome: str = ""
    seconds: float = 0.0


class LogEvent(EventBody, frozen=True, tag="log"):
    text: str = ""


class TurnStartedEvent(EventBody, frozen=True, tag="turn_started"):
    agent: str = ""
    session_id: str | None = None


class TurnFinishedEvent(EventBody, frozen=True, tag="turn_finished"):
    response: dict[str, Any] | None = None
    usage: Usage = NO_USAGE


class SessionUpdateEvent(EventBody, frozen=True):
    """The data is the parameters of an ACP `session/update`, with any that acpq does not know."""

    params: dict[str, Any]

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        return cls(data)

    def as_data(self) -> dict[str, Any]:
        if None not in self.params.values():  # Saves a copy of nearly every chunk.
            return self.params
        return {name: value for name, value in self.params.items() if value is not None}

    @property
    def update(self) -> dict[str, Any]:
        update = self.params.get("update")
        return update if isinstance(update, dict) else {}


class UpdateEvent(SessionUpdateEvent, frozen=True, tag="update"):
    """An update that is part of a reply."""


class StrayUpdateEvent(SessionUpdateEvent, frozen=True, tag="stray_update"):
    """An update that answers no prompt."""


class FrameEvent(EventBody, frozen=True, tag="frame"):
    frame: dict[str, Any] = {}
    method: str | None = None  # of the request, if the frame is its result


class StderrEvent(EventBody, frozen=True, tag="stderr"):
    text: str = ""


class QuestionEvent(EventBody, frozen=True):
    approval: str = ""


class PermissionAskedEvent(QuestionEvent, frozen=True, tag="permission_asked"):
    title: str = ""
    tool_call_id: str | None = None


class CheckpointEvent(QuestionEvent, frozen=True, tag="checkpoint"):
    """A checkpoint waits for an answer."""


class LoginAskedEvent(QuestionEvent, frozen=True, tag="login_asked"):
    """Steps wait for a person to mend an agent's login, or to buy credits."""


class PermissionEvent(EventBody, frozen=True, tag="permission"):
    title: str = ""
    kind: str | None = None
    allowed: bool = False
    by: str = ""


class NoticeEvent(EventBody, frozen=True, tag="notice"):
    code: str = ""
    message: str = ""


class SpentEvent(EventBody, frozen=True, tag="spent"):
    cost: float = 0.0  # of the attempt
    total: float | None = None  # of the run


class AnswerGivenEvent(EventBody, frozen=True, tag="answer_given"):
    approval: str = ""
    answer: str = ""  # the answer's id
    by: str = ""


class AnswerRefusedEvent(EventBody, frozen=True, tag="answer_refused"):
    answer: str = ""
    error: str = ""


class AttemptEndedEvent(EventBody, frozen=True):
    outcome: str = ""
    final: bool = False
    kept: bool | None = None
    seconds: float | None = None
    usage: Usage = NO_USAGE
    output: Any = None
    code: str | None = None
    error: str | None = None
    retry_in: float | None = None


class StepPausedEvent(AttemptEndedEvent, frozen=True, tag="step_paused"):
    """A checkpoint has its summary, or a subflow its input."""


class StepFinishedEvent(AttemptEndedEvent, frozen=True, tag="step_finished"):
    """Another attempt follows, unless this one is `final`."""


class ForkedEvent(EventBody, frozen=True, tag="forked"):
    count: int = 0
    subflow: str | None = None


class BranchFinishedEvent(EventBody, frozen=True, tag="branch_finished"):
    outcome: str = ""


class RunWaitingEvent(EventBody, frozen=True, tag="run_waiting"):
    """All that is left waits for a person."""


class RunStoppingEvent(EventBody, frozen=True, tag="run_stopping"):
    reason: str = ""


class RunFinishedEvent(EventBody, frozen=True, tag="run_finished"):
    status: str = ""
    usage: Usage = NO_USAGE
    code: str | None = None
    error: str | None = None
    failed_branches: int | None = None


class TurnGrantedEvent(EventBody, frozen=True, tag="turn_granted"):
    """In a session's log: the events of this run come next."""

    run_id: str = ""


class SessionClosedEvent(EventBody, frozen=True, tag="session_closed"):
    """The last event in a session's log."""
