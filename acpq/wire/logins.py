"""What is known of an agent's login on a worker, while that login cannot be used."""

import math
from typing import Literal

from acpq.wire import Wire
from acpq.wire.outcomes import Failure


class LoginLimit(Wire, frozen=True):
    """Stored from the turn that was refused until a later turn is served."""

    reason: Literal["limit", "login", "credits"]
    message: str  # names the agent and the worker, and with an `approval` the remedy
    failure: Failure
    run: str  # the run whose turn was refused
    node: str
    since: float
    until: float  # no turn is tried before this time
    backoff: float = 0.0  # the last wait that acpq chose itself
    approval: str | None = None  # set while a person is needed
    first_refused: float | None = None  # set if earlier turns were refused too, with none served

    @property
    def expected_end(self) -> float:
        return math.inf if self.approval else self.until
