"""Telling a failed turn from a finished one, whatever the agent calls it."""

import re
from collections.abc import Callable

from acpq.acp.frames import Json, as_object, dig
from acpq.acp.peer import AUTH_REQUIRED, RpcError
from acpq.text import one_line
from acpq.wire.outcomes import Failure, Usage

_OUT_OF_QUOTA = re.compile(
    r"\b429\b|rate.?limit|usage.?limit|quota|too many requests|credit balance",
    re.IGNORECASE,
)
_NOT_LOGGED_IN = re.compile(
    r"\b401\b|unauthori[sz]ed|authentication.(error|required)|(invalid|incorrect).(x-)?api.key",
    re.IGNORECASE,
)
_STOP_REASONS = {
    "refusal": "refused; read its reply, and change the prompt",
    "max_tokens": "was cut off by its token limit; ask for less at a time",
    "max_turn_requests": "reached its limit of model requests; raise --max-turns",
    "cancelled": "cancelled the turn by itself; send the prompt again",
}


def failure_of(agent: str, method: str, error: RpcError, redact: Callable[[str], str]) -> Failure:
    details = error.data if isinstance(error.data, str) else _details(as_object(error.data))
    said = (
        error.message if not details or details in error.message else f"{error.message}: {details}"
    )
    said = one_line(redact(said), 400)
    message = f"the agent {agent} answered {method} with error {error.code}: {said}"
    code = 401 if error.code == AUTH_REQUIRED else error.code
    return _classified(message, f"{code} {said} {dig(error.data, 'errorKind')}")


def model_failure(agent: str, said: str) -> Failure:
    """An error that the agent told of by other means than an error response."""
    return _classified(f"the agent {agent} failed: {one_line(said, 400)}", said)


def reported_trouble(holder: Json) -> str:
    """What Codex says went wrong, in a prompt's result or in an update."""
    report = as_object(dig(holder, "_meta", "jetbrains", "air", "sessionFailure"))
    words = [str(report[key]) for key in ("title", "details") if report.get(key)]
    return ": ".join(words) or str(report or "")


def stop_failure(agent: str, result: Json) -> Failure | None:
    if (reason := result.get("stopReason")) == "end_turn":
        return None
    if reason in tuple(_STOP_REASONS):
        code = "agent_cancelled" if reason == "cancelled" else reason
        return Failure(code, f"the agent {agent} {_STOP_REASONS[reason]}")
    return Failure(
        "agent_error", f"the agent {agent} stopped for the unknown reason {reason!r:.80}"
    )


def is_system_error(update: Json) -> bool:
    return bool(dig(update, "_meta", "codex", "threadStatus", "type") == "systemError")


def tokens_in(usage: object) -> Usage:
    def count(name: str) -> int | None:
        value = as_object(usage).get(name)
        return value if isinstance(value, int) and 0 <= value < 1 << 53 else None

    sent, received = count("inputTokens"), count("outputTokens")
    total = count("totalTokens")
    if total is None and (sent is not None or received is not None):
        total = (sent or 0) + (received or 0)
    return Usage(sent, received, total)


def _details(data: Json) -> str:
    return str(data.get("details") or data.get("message") or "")


def _classified(message: str, evidence: str) -> Failure:
    if _NOT_LOGGED_IN.search(evidence):
        return Failure("auth_required", f"{message}; log in to the agent, or export its key")
    if _OUT_OF_QUOTA.search(evidence):
        return Failure("quota", f"{message}; wait for its limit to reset, or raise it")
    return Failure("agent_error", message)
