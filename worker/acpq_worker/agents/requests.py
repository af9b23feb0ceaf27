"""Answering what an agent asks for during a turn: permissions, files and terminals."""

from collections.abc import Callable

import anyio
import anyio.lowlevel
import anyio.to_thread

from acpq.acp.frames import Json, as_object
from acpq.acp.peer import INTERNAL_ERROR, RpcError
from acpq.text import one_line
from acpq.wire.presence import Verdict
from acpq_worker.agents import files, permissions
from acpq_worker.agents.approver import Approver, note_decision
from acpq_worker.agents.permissions import Deed
from acpq_worker.agents.session import Session
from acpq_worker.notes import NoteWriter


class Requests:
    """`track` merges a tool call into what the turn knows of it, and returns the whole."""

    def __init__(
        self, session: Session, approver: Approver, notes: NoteWriter, track: Callable[[Json], Json]
    ) -> None:
        self.question: str | None = None  # one for the user, put as a request for permission
        self._session = session
        self._process = session.process
        self._approver = approver
        self._notes = notes
        self._track = track

    async def answer(self, method: str, params: Json) -> Json:
        if method == "session/request_permission":
            return await self._answer_permission(params)
        root = self._process.key.cwd
        if method.startswith("fs/"):
            path, serve = str(params.get("path")), files.read_text_file
            deed = Deed(f"Read {path}", "read", paths=(path,))
            if method == "fs/write_text_file":
                serve = files.write_text_file
                deed = Deed(f"Write {path}", "edit", "", (path,), str(params.get("content")))
            try:
                files.confine(root, params.get("path"))
            except RpcError as error:
                if error.code == INTERNAL_ERROR:
                    note_decision(self._notes, deed, Verdict(False, "the session's directory"))
                raise
            await self._require(deed)
            return await anyio.to_thread.run_sync(serve, root, params)
        if method == "terminal/create":
            arguments = params["args"] if isinstance(params.get("args"), list) else []
            command = " ".join(map(str, [params.get("command"), *arguments]))
            await self._require(Deed(f"Run {command}", "execute", preview=command))
        return await self._session.terminals.handle(method, params)

    async def _require(self, deed: Deed) -> None:
        if not await self._approver.permits_service(deed):
            raise files.refused(f"Permission denied: {one_line(deed.title)}")

    async def _answer_permission(self, params: Json) -> Json:
        # The request may hold only the call's id.
        tool_call = self._track(as_object(params.get("toolCall")))
        deed, row = permissions.deed_of(tool_call), self._process.row
        is_question = str(tool_call.get("toolCallId")).startswith(row.question_prefix or "\0")
        if is_question:
            self.question = one_line(deed.title)
        if (allowing := permissions.approval(params)) is None or is_question:
            self._approver.record(deed, Verdict(False, "the lack of an option that allows it"))
            return permissions.CANCELLED if is_question else permissions.refusal(params, row)
        approver = self._approver
        verdict = await approver.judge(deed)
        if picked := permissions.chosen(params, verdict):
            return picked
        if verdict.allowed:
            return allowing
        reply = (
            permissions.CANCELLED if approver.could_not_ask else permissions.refusal(params, row)
        )
        ruling = approver.ruling(deed)
        if ruling.action == "escalate" and ruling.is_policy and not approver.can_ask:
            return {**reply, "_meta": permissions.escalation(params, tool_call, ruling)}
        return reply
