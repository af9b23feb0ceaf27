"""Answering what an agent asks for during a turn: permissions, files and terminals."""

import shlex
from collections.abc import Callable

import anyio
import anyio.lowlevel
import anyio.to_thread

from acpq.acp.frames import Json, as_object, as_objects
from acpq.acp.peer import INTERNAL_ERROR, NOT_FOUND, RpcError
from acpq.util.text import one_line
from acpq.wire.questions import PermissionAnswer
from acpq_worker.agents import files, permissions
from acpq_worker.agents.approver import Approver, emit_decision
from acpq_worker.agents.permissions import FileChange, ToolRequest
from acpq_worker.agents.session import AgentSession
from acpq_worker.jobs.event_writer import EventWriter
from acpq_worker.sandbox.confinement import Confinement


class AgentRequests:
    """`track` merges a tool call into what the turn knows of it, and returns the whole."""

    def __init__(
        self,
        session: AgentSession,
        approver: Approver,
        events: EventWriter,
        track: Callable[[Json], Json],
    ) -> None:
        self.question: str | None = None  # a question for the user, sent as a permission request
        self._session = session
        self._process = session.process
        self._approver = approver
        self._events = events
        self._track = track

    async def answer(self, method: str, params: Json) -> Json:
        if method == "session/request_permission":
            return await self._answer_permission(params)
        root, confinement = self._process.key.cwd, self._process.key.confinement
        if method.startswith("fs/"):
            path, serve = str(params.get("path")), files.read_text_file
            tool_request = ToolRequest(f"Read {path}", "read", paths=(path,))
            if method == "fs/write_text_file":
                serve, tool_request = (
                    files.write_text_file,
                    ToolRequest(f"Write {path}", "edit", paths=(path,)),
                )
            try:
                files.confine(root, params.get("path"))
            except RpcError as error:
                if error.code == INTERNAL_ERROR:
                    emit_decision(
                        self._events,
                        tool_request,
                        PermissionAnswer(False, "the session's directory"),
                    )
                raise
            if tool_request.kind == "edit" and self._approver.can_ask:
                change = await anyio.to_thread.run_sync(_change_of, root, params, confinement)
                tool_request = tool_request._replace(changes=(change,))
            await self._require(tool_request)
            try:
                return await anyio.to_thread.run_sync(serve, root, params, confinement)
            except files.SandboxRefusalError:
                self._approver.record(tool_request, PermissionAnswer(False, "the sandbox"))
                raise
        if method == "terminal/create":
            await self._require(_terminal_tool_request(params))
        return await self._session.terminals.handle(method, params)

    async def _require(self, tool_request: ToolRequest) -> None:
        if not await self._approver.permits_service(tool_request):
            raise files.refused(f"Permission denied: {one_line(tool_request.title)}")

    async def _answer_permission(self, params: Json) -> Json:
        # The request may hold only the call's id.
        tool_call = self._track(as_object(params.get("toolCall")))
        tool_request, spec = permissions.tool_request_of(tool_call), self._process.spec
        is_question = str(tool_call.get("toolCallId")).startswith(spec.question_prefix or "\0")
        if is_question:
            self.question = one_line(tool_request.title)
        if (allowing := permissions.approval(params)) is None or is_question:
            self._approver.record(
                tool_request, PermissionAnswer(False, "the lack of an option that allows it")
            )
            return permissions.CANCELLED if is_question else permissions.refusal(params, spec)
        approver = self._approver
        decision = await approver.decision(tool_request)
        verdict = await approver.judge(tool_request, decision)
        if picked := permissions.chosen(params, verdict):
            return picked
        if verdict.allowed:
            return allowing
        reply = (
            permissions.CANCELLED if approver.could_not_ask else permissions.refusal(params, spec)
        )
        if decision.action == "escalate" and decision.is_policy and not approver.can_ask:
            return {**reply, "_meta": permissions.escalation(params, tool_call, decision)}
        return reply


def _change_of(root: str, params: Json, confinement: Confinement | None) -> FileChange:
    path, new = str(params.get("path")), str(params.get("content"))
    try:
        found = files.read_text_file(root, {"path": path}, confinement)
        return FileChange(path, found["content"], new)
    except RpcError as error:
        old = None if error.code == NOT_FOUND else "(a file that cannot be shown as text)\n"
        return FileChange(path, old, new)


def _terminal_tool_request(params: Json) -> ToolRequest:
    """The call as the line that a shell would need to do the same."""
    command, arguments = str(params.get("command")), params.get("args")
    if arguments and isinstance(arguments, list):
        command = shlex.join([command, *map(str, arguments)])
    variables = [
        f"{shlex.quote(str(each.get('name')))}={shlex.quote(str(each.get('value')))}"
        for each in as_objects(params.get("env"))
    ]
    line, cwd = " ".join([*variables, command]), str(params.get("cwd") or "")
    return ToolRequest(f"Run {command}", "execute", command=line, cwd=cwd)
