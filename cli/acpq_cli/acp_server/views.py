"""A run's events as session updates, and its end as the end of a turn."""

from collections.abc import Callable

from acpq.acp.frames import Json, as_object, as_objects, dig
from acpq.acp.peer import INTERNAL_ERROR, RpcError
from acpq.client.connection import user_at_host
from acpq.client.runs.handle import RunHandle
from acpq.history.views import RunSummary
from acpq.wire import run_events
from acpq.wire.events import Event
from acpq_cli.acp_server.chat import Chat
from acpq_cli.acp_server.session_tasks import CANCELLED, END_TURN

BY_EDITOR = "the run was cancelled in the editor"

_REFUSED_EXIT = 5
_OPEN = ("pending", "in_progress")
# Stop reasons by which the agent itself reports an incomplete turn.
_TOLD_BY_AGENT = ("refusal", "max_tokens", "max_turn_requests")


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
        # If the user refused a request in this editor, do not report the turn as an error.
        is_refused = self._was_refused_here and run.exit_code == _REFUSED_EXIT
        if run.ok or is_refused or result.get("stopReason") in _TOLD_BY_AGENT:
            return result or END_TURN
        code = dig(self._response, "error", "code")
        raise failure_of(run, code if isinstance(code, int) else INTERNAL_ERROR)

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
