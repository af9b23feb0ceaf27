"""One prompt and all that the agent does about it. Our own record decides how it ended."""

import json
import math

import anyio
import anyio.to_thread
from msgspec.structs import replace

from acpq.acp.content import chunk_text
from acpq.acp.frames import Json, as_object, dig
from acpq.acp.peer import CANCELLED, INTERNAL_ERROR, Call, ClosedError, RpcError, parse_frame
from acpq.durations import format_duration
from acpq.text import one_line
from acpq.wire.outcomes import NO_USAGE, Failure, Usage
from acpq.wire.presence import Verdict
from acpq_worker.agents import failures, files, permissions
from acpq_worker.agents.approver import Approver
from acpq_worker.agents.permissions import Deed
from acpq_worker.agents.pool import AgentPool
from acpq_worker.agents.session import Session
from acpq_worker.attempt import Attempt, Exchange, StepError

# Larger frames of our own are left out of the events; the result has the prompt.
_SHOWN_PROMPT_CHARACTERS = 64_000
_KEPT_TOOLS = 200


class Turn:
    def __init__(self, pool: AgentPool, session: Session, attempt: Attempt, exchange: Exchange):
        self.has_acted = False  # if not, sending the prompt again repeats nothing
        self._pool = pool
        self._session = session
        self._process = session.process
        self._attempt = attempt
        self._notes = attempt.notes
        self._exchange = exchange
        self._approver = Approver(pool.store, attempt)
        self._tool_calls: dict[str, Json] = {}
        self._has_system_error = False
        self._streamed_tokens = NO_USAGE
        self._requests: set[anyio.CancelScope] = set()
        self._is_over = False
        self._last_sign = anyio.current_time()

    async def run(self, blocks: list[Json]) -> None:
        """Raises RpcError if the agent answers with one, and StepError for any other failure."""
        session, call = self._session, None
        session.turn = self
        self._notes.add("turn_started", agent=self._process.name, sessionId=session.agent_id)
        try:
            while session.early:
                params = session.early.pop(0)
                await self.on_update(params, as_object(params.get("update")))
            params = {"sessionId": session.agent_id, "prompt": blocks}
            call = await self._process.peer.call("session/prompt", params)
            if (
                sum(len(str(value)) for b in blocks for value in b.values())
                < _SHOWN_PROMPT_CHARACTERS
            ):
                self._notes.add("frame", frame=call.request)
            await self._wait(call)
        finally:
            with anyio.CancelScope(shield=True):
                await self._wind_up(call)
        try:
            result = call.outcome()
        except ClosedError:
            raise self._process.error("during the turn") from None
        if failure := self._failure(result):
            raise StepError(failure)

    async def _wait(self, call: Call) -> None:
        limit = self._attempt.job.options.idle_timeout or math.inf
        while not call.settled.is_set():
            if self._requests:  # It is we who keep the agent waiting.
                self._last_sign = anyio.current_time()
            elif anyio.current_time() >= self._last_sign + limit:
                message = f"the agent {self._process.name} was silent for {format_duration(limit)}"
                advice = "raise --idle-timeout if its tools take that long"
                detail = self._process.stderr_tail or None
                raise StepError(Failure("idle_timeout", f"{message}; {advice}", detail))
            with anyio.CancelScope(deadline=self._last_sign + limit):
                await call.settled.wait()

    async def _wind_up(self, call: Call | None) -> None:
        session = self._session
        if call is None or not call.settled.is_set():
            await self._cancel(call)
        if call and call.response:
            await session.wait_for_quiet()
            result = as_object(call.response.get("result"))
            tokens = failures.tokens_in(result.get("usage"))
            tokens = self._streamed_tokens if tokens == NO_USAGE else tokens
            self._exchange.usage = replace(tokens, cost=self._exchange.usage.cost)
            if reason := result.get("stopReason"):
                self._attempt.stop_reason = str(reason)[:80]
        self._end_requests()
        session.turn = None
        response = call and call.response
        if response and (error := as_object(response.get("error"))):
            redacted = self._process.redact(json.dumps(error))
            response = {**response, "error": parse_frame(redacted.encode())}
        self._notes.add("turn_finished", response=response, usage=self._exchange.usage)

    async def _cancel(self, call: Call | None) -> None:
        process = self._process
        with anyio.move_on_after(self._pool.timing.kill_grace):
            await process.peer.notify("session/cancel", {"sessionId": self._session.agent_id})
            self._end_requests()
            await self._session.terminals.kill_all()
            if call:
                await call.settled.wait()
                process.is_retired |= process.row.outlives_cancel
                return
        self._end_requests()
        self._session.is_stuck = True
        self._attempt.notice(
            f"the agent {process.name} ignored the cancel, and is being ended", "kill"
        )
        self._pool.condemn(process)
        # Another attempt may follow, and two must never work at once.
        if self._attempt.interruption != "cancelled" or process.ending.cancel_called:
            await process.gone.wait()

    def _end_requests(self) -> None:
        self._is_over = True
        for request in self._requests:
            request.cancel()

    def _failure(self, result: Json) -> Failure | None:
        approver, name = self._approver, self._process.name
        if approver.could_not_ask:
            message = f"{approver.refused[0]!r} needs permission, and there is nobody to ask"
            advice = "use --approve-all, --policy, or --non-interactive-permissions wait"
            return Failure("permission_unavailable", f"{message}; {advice}")
        if approver.refused and not approver.granted:
            message = f"permission was refused for {approver.refused[0]!r}, and none was granted"
            return Failure(
                "permission_denied", f"{message}; allow it with --approve-all or --policy"
            )
        reply = self._exchange.reply
        warning = (reply.strip()[-400:] or "a system error") if self._has_system_error else None
        if failure := failures.failure_in(name, result, warning):
            return replace(failure, message=self._process.redact(failure.message))
        if not reply.strip() and not self._tool_calls:
            stderr = self._process.stderr_tail
            said = stderr.rpartition("\n")[2]
            advice = f": {one_line(said)}" if said else "; check its login and its quota"
            message = (
                f"the agent {name} ended the turn empty, with no text and no tool call{advice}"
            )
            return Failure("empty", message, stderr or None)
        return None

    def on_diagnostics(self, text: str) -> None:
        if self._attempt.job.options.verbose:
            self._notes.add("stderr", text=text)

    async def on_update(self, params: Json, update: Json) -> None:
        self._last_sign = anyio.current_time()
        match update.get("sessionUpdate"):
            case "agent_message_chunk":
                self._exchange.chunks.append(chunk_text(update))
                self.has_acted = True
            case "tool_call" | "tool_call_update":
                self._track(update)
                self.has_acted = True
            case "agent_thought_chunk" | "plan":
                self.has_acted = True
            case "usage_update":
                self._count(update)
            case "session_info_update":
                self._has_system_error |= failures.is_system_error(update)
        self._notes.add("update", **params)
        await self._notes.keep_up()

    def _track(self, update: Json) -> Json:
        """The tool call as it stands after the update, less its output."""
        call_id = str(update.get("toolCallId"))
        if call_id not in self._tool_calls and len(self._exchange.tools) < _KEPT_TOOLS:
            self._exchange.tools.append(one_line(str(update.get("title") or "a tool")))
        known = self._tool_calls.setdefault(call_id, {})
        known.update({key: value for key, value in update.items() if value is not None})
        if known.get("status") in ("completed", "failed"):
            self._tool_calls[call_id] = {key: known.get(key) for key in ("title", "kind")}
        return known

    def _count(self, update: Json) -> None:
        if (tokens := failures.tokens_in(dig(update, "_meta", "usage"))) != NO_USAGE:
            self._streamed_tokens = tokens
        if (cost := self._session.count_cost(update)) is not None:
            self._exchange.usage += Usage(cost=cost)
            self._attempt.cost = round(self._attempt.cost + cost, 9)
            if cost:
                self._attempt.cost_changed.set()

    async def on_request(self, frame: Json) -> Json:
        method, params = frame["method"], as_object(frame.get("params"))
        reply: Json = {"jsonrpc": "2.0", "id": frame["id"]}
        self.has_acted = True
        self._notes.add("frame", frame=frame)
        try:
            result = await self._answer_in_time(method, params)
        except RpcError as error:
            self._notes.add("frame", frame={**reply, "error": error.as_json()})
            raise
        self._notes.add("frame", frame={**reply, "result": result}, method=method)
        return result

    async def _answer_in_time(self, method: str, params: Json) -> Json:
        is_cleanup = method.startswith("terminal/") and method != "terminal/create"
        if not self._is_over or is_cleanup:
            with anyio.CancelScope() as scope:
                self._requests.add(scope)
                try:
                    return await self._answer(method, params)
                finally:
                    self._requests.discard(scope)
                    self._last_sign = anyio.current_time()
        if method == "session/request_permission":
            return permissions.CANCELLED
        raise RpcError(CANCELLED, "Request cancelled")

    async def _answer(self, method: str, params: Json) -> Json:
        if method == "session/request_permission":
            return await self._answer_permission(params)
        root = self._process.key.cwd
        if method.startswith("fs/"):
            files.confine(root, params.get("path"))
            path = str(params["path"])
            if method == "fs/read_text_file":
                await self._require(Deed(f"Read {path}", "read", paths=(path,)))
                return await anyio.to_thread.run_sync(files.read_text_file, root, params)
            await self._require(
                Deed(f"Write {path}", "edit", "", (path,), str(params.get("content")))
            )
            return await anyio.to_thread.run_sync(files.write_text_file, root, params)
        if method == "terminal/create":
            arguments = params["args"] if isinstance(params.get("args"), list) else []
            command = " ".join(map(str, [params.get("command"), *arguments]))
            await self._require(Deed(f"Run {command}", "execute"))
        return await self._session.terminals.handle(method, params)

    async def _require(self, deed: Deed) -> None:
        if not await self._approver.permits_service(deed):
            details = f"Permission denied: {one_line(deed.title)}"
            raise RpcError(INTERNAL_ERROR, details, {"details": details})

    async def _answer_permission(self, params: Json) -> Json:
        # The request may hold only the call's id.
        tool_call = self._track(as_object(params.get("toolCall")))
        deed, row = permissions.deed_of(tool_call), self._process.row
        is_question = str(tool_call.get("toolCallId")).startswith(row.question_prefix or "\0")
        if (allowing := permissions.approval(params)) is None or is_question:
            self._approver.record(deed, Verdict(False, "the lack of an option that allows it"))
            return permissions.CANCELLED if is_question else permissions.refusal(params, row)
        if await self._approver.permits(deed):
            return allowing
        return (
            permissions.CANCELLED
            if self._approver.could_not_ask
            else permissions.refusal(params, row)
        )
