"""How steps and runs end, and what they cost."""

from typing import Literal

from msgspec import field

from acpq.wire import Wire

# `lost`: the worker went away during the attempt. `moved`: the step, not begun, goes elsewhere.
# `held`: the step may take no turn now, and is sent out again later.
Outcome = Literal["ok", "failed", "timed_out", "cancelled", "lost", "moved", "held"]
RunStatus = Literal["queued", "running", "waiting", "completed", "failed", "timed_out", "cancelled"]

FINAL: frozenset[RunStatus] = frozenset({"completed", "failed", "timed_out", "cancelled"})


class Failure(Wire, frozen=True):
    code: str
    message: str
    detail: str | None = None  # the user's own frames, or the end of an agent's stderr
    node: str | None = None
    branch: str | None = None
    label: str | None = None  # the branch by its keys, as in `StepRef`
    rpc_code: int | None = field(default=None, name="rpcCode")  # of the agent's own error


class Usage(Wire, frozen=True, rename="camel"):
    """What agents used. None stands for no report, which is not the same as nothing used."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    cost: float | None = None  # US dollars
    estimated_cost: float | None = None  # the part of `cost` that was worked out from tokens
    turns_without_cost: int = 0  # `cost` leaves these out, because their cost is unknown
    unpriced: str | None = None  # a model or an agent whose finished turn had no price

    def __add__(self, other: "Usage") -> "Usage":
        if other == NO_USAGE:
            return self
        return Usage(
            _sum(self.input_tokens, other.input_tokens),
            _sum(self.output_tokens, other.output_tokens),
            _sum(self.total_tokens, other.total_tokens),
            _sum_dollars(self.cost, other.cost),
            _sum_dollars(self.estimated_cost, other.estimated_cost),
            self.turns_without_cost + other.turns_without_cost,
            self.unpriced or other.unpriced,
        )


NO_USAGE = Usage()

# A step that raises one of these has timed out, and not failed.
TIMEOUT_CODES = ("timeout", "startup_timeout", "idle_timeout")
_EXIT_CODES = {
    "usage": 2,
    "unsupported_content": 2,
    "no_session": 4,
    "permission_denied": 5,
    "permission_unavailable": 5,
}


def exit_code(status: RunStatus, failure: Failure | None) -> int:
    if status == "failed" and failure:
        return _EXIT_CODES.get(failure.code, 1)
    return {"failed": 1, "cancelled": 1, "timed_out": 3, "waiting": 6}.get(status, 0)


def _sum(first: int | None, second: int | None) -> int | None:
    return None if first is second is None else (first or 0) + (second or 0)


def _sum_dollars(first: float | None, second: float | None) -> float | None:
    return None if first is second is None else round((first or 0) + (second or 0), 9)
