"""Telling a failed turn from a finished one, whatever the agent calls it."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from acpq.acp.frames import Json, as_object, dig
from acpq.acp.peer import AUTH_REQUIRED, RpcError
from acpq.util.text import one_line
from acpq.wire.outcomes import Failure, Usage

_OUT_OF_QUOTA = re.compile(
    r"\b429\b|rate.?limit|usage.?limit|quota|too many requests|resource.?exhausted"
    r"|credit balance|(out of|insufficient|not enough|no more|more) (credits?|balance|funds)"
    r"|spend(ing)?.?(cap|limit)|payment required|billing.?(error|hard.limit)"
    r"|hit your (\w+ )?limit|out of (extra )?usage",
    re.IGNORECASE,
)
_NOT_LOGGED_IN = re.compile(
    r"\b401\b|unauthori[sz]ed|unauthenticated|authentication.(error|required|failed)"
    r"|(invalid|incorrect|missing|expired|revoked).((x-)?api.key|(\w+ )?credentials)"
    r"|(api.key|(oauth|access|refresh|auth\w*|bearer|login).token|credentials?)"
    r".((has|have|is|are|was) )?(been )?(expired|revoked|invalid|not valid|missing)"
    r"|not (logged|signed) in|(log|sign).?in again|run /login|invalid_grant",
    re.IGNORECASE,
)
_CONTEXT_FULL = re.compile(
    r"(prompt|input) is too long|context.(length|window).exceeded|maximum context length"
    r"|(exceeds?|out of room in) (the |its )?(model's |available )?context (window|limit|size)"
    r"|input token count.{0,40} exceeds",
    re.IGNORECASE,
)
_ADVICE = {
    "context_full": (
        "its context is full, so start afresh with `acpq sessions new`, or in a flow with "
        "another session=, or send less"
    ),
    "auth_required": "log in to the agent, or export its key",
    "quota": "wait for its limit to reset, or raise it",
}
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
    failure = _classified(message, f"{code} {said} {dig(error.data, 'errorKind')}")
    return replace(failure, rpc_code=error.code)


def model_failure(agent: str, said: str, result: Json) -> Failure:
    """The failure for a model's error that the agent reported without an error response."""
    message = f"the agent {agent} failed: {one_line(said, 400)}"
    report = dig(result, "_meta", "jetbrains", "air", "sessionFailure")
    match dig(report, "category"), dig(report, "actions"):
        case "limit", ["new_session"]:
            return _advised("context_full", message)
        case "limit", _:
            return _advised("quota", message)
        case "access", ["login"]:
            return _advised("auth_required", message)
    return _classified(message, said)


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
    # A full context comes first, since its count of tokens may hold a 401 or a 429.
    if _CONTEXT_FULL.search(evidence):
        return _advised("context_full", message)
    if _NOT_LOGGED_IN.search(evidence):
        return _advised("auth_required", message)
    if _OUT_OF_QUOTA.search(evidence):
        return _advised("quota", message)
    return Failure("agent_error", message)


def _advised(code: str, message: str) -> Failure:
    return Failure(code, f"{message}; {_ADVICE[code]}")
