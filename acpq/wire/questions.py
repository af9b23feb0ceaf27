"""Questions that wait for a person: an agent's permission requests, and checkpoints."""

from typing import Literal

from acpq.wire import Wire
from acpq.wire.values import Value


class Question(Wire, frozen=True):
    id: str  # the run's id, a dash and a suffix
    kind: Literal["permission", "checkpoint"]
    node: str
    branch: str
    asked: float
    summary: Value  # a string
    job: str | None = None
    choices: list[str] | None = None
    deadline: float | None = None
    label: str | None = None  # the branch by its keys, as in `StepRef`


class PermissionAnswer(Wire, frozen=True):
    """The answer to a permission request. The first answer written holds."""

    allowed: bool
    by: str
    option: str | None = None  # which of the agent's options was chosen, if the person saw them
