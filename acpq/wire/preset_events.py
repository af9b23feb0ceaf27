"""What the events of a role loop say."""

from acpq.wire.events import EventBody
from acpq.wire.presets import PresetTask


class RoleLoopEvent(EventBody, frozen=True):
    """The base of them all."""


class PresetStartedEvent(RoleLoopEvent, frozen=True, tag="preset_started"):
    preset: str = ""
    stage: int = 1
    stages: int = 1
    limit: int = 0
    completion: str = ""
    promise: str = ""
    objective: str = ""


class RoleLoopTurnEvent(RoleLoopEvent, frozen=True):
    preset: str = ""
    iteration: int = 0
    limit: int = 0
    role: str | None = None
    event: str = ""


class IterationStartedEvent(RoleLoopTurnEvent, frozen=True, tag="iteration_started"):
    """A role's turn begins."""

    # How many of the operator's messages its prompt takes in. Stores of format 1 do not say.
    messages_read: int | None = None


class ReviewStartedEvent(RoleLoopTurnEvent, frozen=True, tag="review_started"):
    """A review's turn begins. It has no role."""


class TopicEvent(RoleLoopEvent, frozen=True):
    topic: str = ""
    payload: str = ""
    source: str = "agent"


class TopicEmittedEvent(TopicEvent, frozen=True, tag="event_emitted"):
    """An agent or the operator emitted a topic."""


class TopicRefusedEvent(TopicEvent, frozen=True, tag="event_refused"):
    reason: str = ""


class TasksChangedEvent(RoleLoopEvent, frozen=True, tag="tasks_changed"):
    tasks: list[PresetTask] = []


class IterationFinishedEvent(RoleLoopEvent, frozen=True, tag="iteration_finished"):
    iteration: int = 0
    role: str = ""
    event: str = ""
    emitted: str | None = None
    outcome: str = ""


class BranchesStartedEvent(RoleLoopEvent, frozen=True, tag="branches_started"):
    """A stage or a wave begins."""

    name: str = ""
    roles: list[str] = []


class BranchesFinishedEvent(RoleLoopEvent, frozen=True, tag="branches_finished"):
    name: str = ""
    passed: bool = False
    reason: str = ""
    branches: list[str] = []


class AcceptanceFinishedEvent(RoleLoopEvent, frozen=True, tag="acceptance_finished"):
    passed: bool = False
    failed: list[str] = []


class ProgressMeasuredEvent(RoleLoopEvent, frozen=True, tag="progress_measured"):
    iteration: int = 0
    name: str = ""
    value: float = 0.0


class QuestionClosedEvent(RoleLoopEvent, frozen=True, tag="question_closed"):
    answered: bool = False


class ReviewFinishedEvent(RoleLoopEvent, frozen=True, tag="review_finished"):
    verdict: str = ""
    reasoning: str = ""


class PresetFinishedEvent(RoleLoopEvent, frozen=True, tag="preset_finished"):
    preset: str = ""
    reason: str = ""
    summary: str | None = None
