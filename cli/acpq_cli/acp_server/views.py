"""A run's events as session updates, and its end as the end of a turn."""

from collections.abc import Callable

from acpq.acp.frames import Json, as_object, as_objects
from acpq.acp.peer import INTERNAL_ERROR, RpcError
from acpq.client.connection import user_at_host
from acpq.client.runs.handle import RunHandle
from acpq.history.views import RunSummary
from acpq.wire import run_events
from acpq.wire.events import Event
from acpq_cli.acp_server.chat import Chat
from acpq_cli.acp_server.session_tasks import CANCELLED, END_TURN, rpc_code_of

BY_EDITOR = "the run was cancelled in the editor"

_OPEN = ("pending", "in_progress")
# The failures by which acpq judges a turn that the agent has ended with a stop reason.
_VERDICTS = (
    "agent_cancelled",
    "agent_error",
    "auth_required",
    "context_full",
    "empty",
    "max_tokens",
    "max_turn_requests",
    "permission_denied",
    "permission_unavailable",
    "quota",
    "refusal",
)


class TurnNarrator:
    """One agent's turn, as that agent sent it."""

    def __init__(self, chat: Chat, for_editor: Callable[[Json], Json] = lambda same: same) -> None:
        self.chat = chat
        self._for_editor = for_editor
        self._response: Json = {}
        self._was_refused_here = False
        self._open_calls: dict[str, str | None] = {}  # the branch of each unfinished tool call

    def show(self, event: Event) -> None:
        body = event.body
        if isinstance(body, run_events.UpdateEvent):
            self.show_update(event, body.update)
        elif isinstance(body, run_events.TurnStartedEvent):
            self._response = {}
        elif isinstance(body, run_events.TurnFinishedEvent):
            self._response = body.response or {}
        elif isinstance(body, run_events.PermissionEvent) and not body.allowed:
            if body.by == user_at_host():
                self._was_refused_here = True
            else:
                self.chat.warn(f"{body.title}: refused by {body.by}")
        elif isinstance(body, run_events.NoticeEvent):
            self.chat.warn(body.message)
        elif isinstance(body, run_events.StderrEvent):
            self.chat.debug(body.text)
        elif isinstance(body, run_events.StepFinishedEvent):
            if body.outcome != "ok":
                self._fail_open_calls(event.branch)
            if body.outcome == "lost":
                self.chat.warn(
                    f"attempt {event.attempt} of {event.node} was lost: {body.error}. "
                    "If it is repeated, so may be what it had done"
                )

    def show_update(self, event: Event, update: Json) -> None:
        if "toolCallId" in update:
            update = self.tool_call(event, update)
            is_new = update.get("sessionUpdate") == "tool_call"
            if (status := update.get("status") or ("pending" if is_new else None)) in _OPEN:
                self._open_calls[str(update["toolCallId"])] = event.branch
            elif status:
                self._open_calls.pop(str(update["toolCallId"]), None)
        else:
            update = self._for_editor(update)
        self.chat.update(update)

    def tool_call(self, event: Event, call: Json) -> Json:
        """Adapt a tool call for the editor."""
        content = as_objects((call := self._for_editor(call)).get("content"))
        if any(part.get("type") == "terminal" for part in content):
            # The terminal is the worker's, and an editor fails on an id that it did not give.
            return {**call, "content": [part for part in content if part.get("type") != "terminal"]}
        return call

    async def conclude(self, handle: RunHandle, run: RunSummary) -> Json:
        """The prompt's response. Raises RpcError for a turn that failed."""
        result = as_object(self._response.get("result"))
        if run.status == "cancelled":
            if run.error != BY_EDITOR:
                self.chat.warn(run.error or "the run was cancelled")
            return CANCELLED
        if run.ok:
            return result or END_TURN
        failure, error = run.failure, as_object(self._response.get("error"))
        if failure and failure.rpc_code is not None and failure.rpc_code == error.get("code"):
            raise RpcError(failure.rpc_code, str(error.get("message")), error.get("data"))
        if not (failure and result.get("stopReason") and failure.code in _VERDICTS):
            raise failure_of(run, rpc_code_of(failure))
        # The agent ended its turn by the protocol. That acpq counts it as failed is only added.
        is_known = result.get("stopReason") != "end_turn" or self._was_refused_here
        if not is_known and failure.code != "empty":
            self.chat.warn(failure.message)
        return {**result, "_meta": {**as_object(result.get("_meta")), "acpq": facts_of(run)}}

    def _fail_open_calls(self, branch: str | None) -> None:
        for call in [call for call, where in self._open_calls.items() if where == branch]:
            del self._open_calls[call]
            self.chat.update(
                {"sessionUpdate": "tool_call_update", "toolCallId": call, "status": "failed"}
            )


def failure_of(run: RunSummary, code: int = INTERNAL_ERROR) -> RpcError:
    detail = run.failure.detail if run.failure else None
    data = {**facts_of(run), **({"details": detail} if detail else {})}
    return RpcError(code, run.error or f"the run {run.run_id} is {run.status}", data)


def facts_of(run: RunSummary) -> Json:
    facts: Json = {"runId": run.run_id, "status": run.status, "exitCode": run.exit_code}
    return facts | {"failedBranches": run.failed_branches} if run.failed_branches else facts
