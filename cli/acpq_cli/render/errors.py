"""An error is one line on stderr. In the JSON formats it is on stdout too, in acpx's shape."""

import textwrap
from typing import TYPE_CHECKING

from acpq.errors import AcpqError, FlowError
from acpq_cli.render.streams import err, out

if TYPE_CHECKING:
    from acpq.history.views import RunSummary

INTERRUPTED = 130

# By exit code: the name and the JSON-RPC code that acpx gives.
_KINDS = {
    2: ("USAGE", -32602),
    3: ("TIMEOUT", -32070),
    4: ("NO_SESSION", -32002),
    5: ("PERMISSION_DENIED", -32071),
}
_SPECIAL_KINDS = {
    "permission_unavailable": ("PERMISSION_PROMPT_UNAVAILABLE", -32072),
    "ExecDisabledError": ("EXEC_DISABLED", -32603),
}
_DETAIL_CODES = {
    "agent_startup": "AGENT_STARTUP_FAILED",
    "agent_exit": "AGENT_DISCONNECTED",
    "spawn": "AGENT_SPAWN_ENOENT",
    "unsupported_content": "UNSUPPORTED_PROMPT_CONTENT",
    "frame_too_large": "ACP_MESSAGE_TOO_LARGE",
    "context_lost": "SESSION_RESUME_REQUIRED",
    "QueueFullError": "QUEUE_OWNER_OVERLOADED",
}

_format: str | None = None


def use_format(name: str) -> None:
    global _format
    _format = name


def show_error(error: AcpqError, flagged_format: str | None) -> int:
    """Show the error and return its exit code."""
    is_json = (_format or flagged_format) in ("json", "events")
    if run := getattr(error, "run", None):
        show_failure(run)
        if is_json:
            out.json(failure_frame(run))
        return int(run.exit_code)
    _show(str(error), error.frames if isinstance(error, FlowError) else None)
    if is_json:
        out.json(_frame(str(error), error.exit_code, type(error).__name__, "cli"))
    return error.exit_code


def show_failure(run: "RunSummary") -> None:
    detail = run.failure.detail if run.failure else None
    if detail and run.error and "\n" not in detail:
        _show(run.error if detail in run.error else f"{run.error} ({detail.strip()})", None)
    else:
        _show(run.error or f"the run is {run.status}", detail)


def failure_frame(run: "RunSummary", session: str | None = None) -> dict[str, object]:
    code = run.failure.code if run.failure else run.status
    extra = {"runId": run.run_id, "detailCode": _DETAIL_CODES.get(code, code.upper())}
    return _frame(run.error or run.status, run.exit_code, code, "runtime", session, extra)


def _frame(
    message: str,
    exit_code: int,
    code: str,
    origin: str,
    session: str | None = None,
    extra: dict[str, str] | None = None,
) -> dict[str, object]:
    name, number = _SPECIAL_KINDS.get(code) or _KINDS.get(exit_code, ("RUNTIME", -32603))
    data: dict[str, object] = {
        "acpxCode": name,
        "origin": origin,
        "sessionId": session or "unknown",
    }
    if code == "QueueFullError":
        data |= {"detailCode": _DETAIL_CODES[code], "origin": "queue", "retryable": True}
    error = {"code": number, "message": message, "data": data | (extra or {})}
    return {"jsonrpc": "2.0", "id": None, "error": error}


def _show(message: str, detail: str | None) -> None:
    if detail:
        err.line(textwrap.indent(detail, "  "), "dim")
    err.line(f"acpq: {' '.join(message.splitlines())}", "red")
