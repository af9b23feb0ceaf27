"""Putting a run's permission requests and questions to the editor."""

from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from acpq.acp.content import text_block
from acpq.acp.frames import Json, as_object, as_objects, dig
from acpq.acp.peer import RpcError
from acpq.client.client import Client
from acpq.errors import NotFoundError, UsageError
from acpq.history.views import Approval
from acpq.util.text import inert
from acpq.wire.events import Event
from acpq.wire.run_events import FrameEvent, PermissionAskedEvent, QuestionEvent, StepFinishedEvent
from acpq_cli.acp_server.chat import fenced
from acpq_cli.acp_server.session_tasks import SessionTask
from acpq_cli.acp_server.views import TurnNarrator
from acpq_cli.following.asking import summary_text

_POLL_SECONDS = 1.0
_OPTIONS = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "deny", "name": "Deny", "kind": "reject_once"},
]


class Questions:
    def __init__(
        self,
        task: SessionTask,
        client: Client,
        run_id: str,
        view: TurnNarrator,
        tasks: TaskGroup,
    ) -> None:
        self._task = task
        self._chat = task.chat
        self._client = client
        self._run_id = run_id
        self._view = view
        self._tasks = tasks
        self._requests: dict[tuple[str | None, str], Json] = {}  # by branch and tool call
        self._new: dict[str, Event] = {}
        self._being_checked: set[str] = set()  # A refused answer leaves its question open.
        self._in_chat = anyio.Lock()  # A chat message can answer only one question.

    def see(self, event: Event) -> None:
        if event.is_update:
            return
        frame = body.frame if isinstance(body := event.body, FrameEvent) else {}
        if frame.get("method") == "session/request_permission" and "params" in frame:
            call = str(dig(frame, "params", "toolCall", "toolCallId"))
            self._requests[event.branch, call] = as_object(frame["params"])
        elif isinstance(body, QuestionEvent):
            self._new[body.approval] = event
        elif isinstance(body, StepFinishedEvent):
            self._requests = {k: v for k, v in self._requests.items() if k[0] != event.branch}

    async def put_new(self) -> None:
        new, self._new = self._new, {}
        # When a run is replayed, most of its questions have long been answered.
        for approval in await self._client.approvals.list(self._run_id) if new else ():
            if event := new.get(approval.id):
                self._tasks.start_soon(self._put, approval, event)

    async def _put(self, approval: Approval, event: Event) -> None:
        async with anyio.create_task_group() as asking:
            asking.start_soon(self._end_once_settled, approval, asking.cancel_scope)
            with suppress(NotFoundError):  # Somebody else was first.
                if approval.kind == "permission":
                    await self._ask_permission(approval, event)
                elif not self._chat.editor.has_forms or not await self._ask_in_form(approval):
                    await self._ask_in_chat(approval)
            asking.cancel_scope.cancel()

    async def _end_once_settled(self, approval: Approval, scope: anyio.CancelScope) -> None:
        while True:
            await anyio.sleep(_POLL_SECONDS)
            waiting = await self._client.approvals.list(self._run_id)
            if approval.id not in {*(other.id for other in waiting), *self._being_checked}:
                return scope.cancel()

    async def _ask_permission(self, approval: Approval, event: Event) -> None:
        asked = PermissionAskedEvent.from_data(event.data)
        theirs = self._requests.get((event.branch, asked.tool_call_id or ""))
        # The agent itself does not ask about a use of the worker's files or terminals.
        request = theirs or {"toolCall": {"toolCallId": approval.id}, "options": _OPTIONS}
        call = as_object(request.get("toolCall"))
        call = self._view.tool_call(event, {"title": asked.title, **call})
        call |= {"title": inert(str(call["title"])), "content": _content(call, approval)}
        try:
            answer = await self._chat.ask(
                "session/request_permission", request | {"toolCall": call}
            )
        except RpcError as error:
            self._chat.warn(f"the editor could not ask about {call['title']}: {error.message}")
            answer = {}
        chosen = dig(answer, "outcome", "optionId")
        kinds = [
            o.get("kind") for o in as_objects(request["options"]) if o.get("optionId") == chosen
        ]
        is_allowed = any(kind in ("allow_once", "allow_always") for kind in kinds)
        if kinds or not self._task.cancelled.is_set():
            decide = self._client.approvals.allow if is_allowed else self._client.approvals.deny
            await decide(approval, option=chosen if theirs and kinds else None)

    async def _ask_in_form(self, approval: Approval) -> bool:
        """False if the user dismissed the form, or the editor could not show it."""
        field: Json = {"type": "string", "title": "Answer"}
        field |= {"enum": approval.choices} if approval.choices else {}
        schema = {"type": "object", "properties": {"answer": field}, "required": ["answer"]}
        while True:
            form = {"mode": "form", "message": summary_text(approval), "requestedSchema": schema}
            try:
                reply = await self._chat.ask("elicitation/create", form)
            except RpcError:
                return False
            if (
                reply.get("action") != "accept"
                or (answer := dig(reply, "content", "answer")) is None
            ):
                return self._task.cancelled.is_set()
            self._being_checked.add(approval.id)
            try:
                await self._client.approvals.answer_text(approval, str(answer))
                return True
            except UsageError as refusal:
                self._chat.warn(str(refusal))
            finally:
                self._being_checked.discard(approval.id)

    async def _ask_in_chat(self, approval: Approval) -> None:
        """Ask in the chat. Some editors would answer a permission dialog without the user."""
        async with self._in_chat:
            choices = f" ({' / '.join(approval.choices)})" if approval.choices else ""
            self._chat.say(f"**The run waits for you.** {summary_text(approval)}")
            self._chat.say(f"Your next message is the answer{choices}.")
            self._task.question = approval
            facts = {"runId": self._run_id, "status": "waiting", "approval": approval.id}
            self._task.release({"stopReason": "end_turn", "_meta": {"acpq": facts}})
            await anyio.sleep_forever()


def _content(call: Json, approval: Approval) -> list[Json]:
    """The content of a permission dialog: the agent's diffs, or else the whole question.

    A request may hold only the tool call's id, and an editor need not show a call's arguments.
    """
    content = as_objects(call.get("content"))
    has_command = dig(call, "rawInput", "command") or call.get("kind") == "execute"
    diffs = [part for part in content if part.get("type") == "diff"]
    if diffs and not has_command:
        return content
    return [{"type": "content", "content": text_block(fenced(summary_text(approval)))}, *diffs]
