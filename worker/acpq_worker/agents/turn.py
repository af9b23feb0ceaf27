"""One prompt and the agent's work on it. What the agent did decides whether it succeeded."""

import math
import re
import time

import anyio
import anyio.lowlevel
import anyio.to_thread

from acpq.acp.content import chunk_text
from acpq.acp.frames import Json, as_object, dig
from acpq.acp.peer import CANCELLED, ClosedError, PendingRequest, RpcError
from acpq.util.durations import format_duration
from acpq.util.limits import MIB, OUTPUT_BYTES
from acpq.util.text import one_line
from acpq.wire import run_events
from acpq.wire.outcomes import Failure
from acpq.wire.questions import PermissionAnswer
from acpq_worker.agents import failures, permissions, pi_record, resets
from acpq_worker.agents.approver import Approver, emit_decision
from acpq_worker.agents.cost.turn import TurnCost
from acpq_worker.agents.permissions import ToolRequest
from acpq_worker.agents.pool import AgentPool
from acpq_worker.agents.redaction import TurnRedactor
from acpq_worker.agents.requests import AgentRequests
from acpq_worker.agents.session import AgentSession
from acpq_worker.jobs.attempt import Attempt, StepError, TurnRecord
from acpq_worker.jobs.event_writer import WITH_NEXT
from acpq_worker.jobs.stopping import OVER_BUDGET, StoppedError

# Larger frames of our own are left out of the events; the result has the prompt.
_SHOWN_PROMPT_CHARACTERS = 64_000
_KEPT_TOOLS = 200
_BUDGET_LOOK_SECONDS = 0.5
_STDERR_CHARACTERS = 4000


class AgentTurn:
    def __init__(
        self, pool: AgentPool, session: AgentSession, attempt: Attempt, turn_record: TurnRecord
    ):
        self.has_acted = False  # if not, sending the prompt again repeats nothing
        self._pool = pool
        self._session = session
        self._process = session.process
        self._attempt = attempt
        self._events = attempt.events
        self._record = turn_record
        self._redactor = TurnRedactor(self._process.keys)
        self._approver = Approver(
            pool.store, attempt, self._process.key.cwd, self._process.redact, pool.timing.renewal
        )
        self._requests = AgentRequests(session, self._approver, attempt.events, self._track)
        self._tool_calls: dict[str, Json] = {}
        self._disallowed_tool: str | None = None
        self._has_system_error = False
        self._has_closing_reply = False  # the model has spoken since its last tool call or retry
        self._stderr = ""
        self._cost = TurnCost(session, attempt, turn_record)
        self._answering: dict[anyio.CancelScope, anyio.Event] = {}
        self._is_over = False
        self._reply_bytes = 0
        self._waiting = anyio.CancelScope()
        self._last_activity = anyio.current_time()

    async def run(self, blocks: list[Json]) -> None:
        """Raises RpcError if the agent answers with one, and StepError for any other failure."""
        session, peer = self._session, self._process.peer
        session.turn = self
        started = run_events.TurnStartedEvent(agent=self._process.name, session_id=session.agent_id)
        self._events.emit(started, WITH_NEXT)
        self.on_diagnostics(self._process.take_idle_stderr())
        self._take_early_updates()
        call = peer.prepare("session/prompt", {"sessionId": session.agent_id, "prompt": blocks})
        # Not awaited here, or an agent that does not read would escape the idle timeout.
        self._pool.tasks.start_soon(peer.send, call)
        size = sum(len(str(value)) for block in blocks for value in block.values())
        if size < _SHOWN_PROMPT_CHARACTERS:
            self._events.emit(run_events.FrameEvent(call.request), WITH_NEXT)
        try:
            await self._wait(call)
        finally:
            with anyio.CancelScope(shield=True):
                await self._finish(call)
        self._check_reply_size()
        try:
            result = call.outcome()
        except ClosedError:
            raise self._process.error("during the turn") from None
        if failure := self._failure(result, await self._model_error(result)):
            raise StepError(failure)

    def _take_early_updates(self) -> None:
        self._session.flush_strays()
        redactor, strays = TurnRedactor(self._process.keys), []
        for params in self._session.early:
            update = as_object(params.get("update"))
            if update.get("sessionUpdate") == "agent_message_chunk":  # It answers no prompt.
                strays += redactor.updates(params, update)
            else:
                self._take(params, update)
        for params in (*strays, *redactor.flush()):
            self._events.emit(run_events.StrayUpdateEvent(params))
        self._session.early.clear()

    async def _wait(self, call: PendingRequest) -> None:
        limit = self._attempt.job.options.idle_timeout or math.inf
        has_budget = self._attempt.job.options.budget is not None
        look_seconds, is_spent = _BUDGET_LOOK_SECONDS if has_budget else math.inf, False
        while not call.settled.is_set():
            self._check_reply_size()
            # Most agents report their cost just before they answer. The turn is paid for by
            # then, so it gets until the next look to finish.
            if is_spent:
                raise StoppedError(OVER_BUDGET)
            is_spent = has_budget and await self._attempt.stops.is_spent(self._attempt.job)
            if self._approver.is_asking:  # The agent is silent because it waits for us.
                self._last_activity = anyio.current_time()
            elif anyio.current_time() >= self._last_activity + limit:
                message = f"the agent {self._process.name} was silent for {format_duration(limit)}"
                advice = "raise --idle-timeout if its tools take that long"
                detail = self._process.stderr_tail or None
                raise StepError(Failure("idle_timeout", f"{message}; {advice}", detail))
            deadline = min(self._last_activity + limit, anyio.current_time() + look_seconds)
            with anyio.CancelScope(deadline=deadline) as self._waiting:
                await call.settled.wait()

    def _check_reply_size(self) -> None:
        if self._reply_bytes > OUTPUT_BYTES:
            message = (
                f"the reply of the agent {self._process.name} is past the limit of "
                f"{OUTPUT_BYTES // MIB} MiB; have it write large data to a file"
            )
            raise StepError(Failure("reply_too_large", message))

    async def _finish(self, call: PendingRequest) -> None:
        session = self._session
        if not call.settled.is_set():
            await self._cancel(call)
        result = as_object(dig(call.response, "result"))
        if call.response:
            await session.wait_for_quiet()
            if reason := result.get("stopReason"):
                self._attempt.stop_reason = str(reason)[:80]
        self._end_requests()
        session.turn = None
        self._emit_updates(self._redactor.flush())
        self._record.chunks = [self._redactor.redact(self._record.reply)]
        await self._requests_ended()
        await self._cost.finish(result, has_acted=self.has_acted)
        response = call.response and self._process.redact_json(call.response)
        finished = run_events.TurnFinishedEvent(response=response, usage=self._record.usage)
        self._events.emit(finished, within=0)

    async def _cancel(self, call: PendingRequest) -> None:
        process = self._process
        await anyio.lowlevel.checkpoint()  # The prompt must be on its way first.
        with anyio.move_on_after(self._pool.timing.kill_grace):
            await process.peer.notify("session/cancel", {"sessionId": self._session.agent_id})
            self._end_requests()
            await self._session.terminals.kill_all()
            await call.settled.wait()
            process.is_retired |= process.spec.outlives_cancel
            return
        self._end_requests()
        self._session.is_stuck = True
        self._attempt.notice(
            f"the agent {process.name} ignored the cancel, and is being ended", "kill"
        )
        self._pool.kill_soon(process)
        # Another attempt may follow, and two must never work at once.
        if self._attempt.interruption != "cancelled" or process.ending.cancel_called:
            await process.gone.wait()

    def _end_requests(self) -> None:
        self._is_over = True
        for request in self._answering:
            request.cancel()

    async def _requests_ended(self) -> None:
        """Wait for the cancelled requests, whose last events belong to this turn."""
        for ended in list(self._answering.values()):
            await ended.wait()

    async def _model_error(self, result: Json) -> str:
        """A model's error that the agent hid in a normal response, or "" if there is none."""
        spec, reply = self._process.spec, self._record.reply
        if trouble := failures.reported_trouble(result):
            return trouble
        if self._has_system_error:
            return reply.strip()[-400:] or "a system error"
        if spec.error_reply and result.get("stopReason") == "refusal" and spec.error_reply in reply:
            return reply.rpartition(spec.error_reply)[2]
        if spec.keeps_pi_record and result.get("stopReason") == "end_turn":
            home, session = self._process.variables.get("HOME", ""), self._session.agent_id
            started = self._record.started
            recorded = await anyio.to_thread.run_sync(
                pi_record.recorded_error, home, session, started
            )
            if recorded is None and not self._has_closing_reply:
                return "it stopped without a closing reply, as it does when its model fails"
            return recorded or ""
        return ""

    def _failure(self, result: Json, model_error: str) -> Failure | None:
        approver, name = self._approver, self._process.name
        if tool := self._disallowed_tool:
            message = f"the agent {name} used the disallowed tool {tool} without asking"
            return Failure("disallowed_tool", f"{message}; check what it did, and change the agent")
        if model_error:
            return failures.model_failure(name, self._process.redact(model_error), result)
        if self._requests.question:
            message = (
                f"the agent {name} asked {self._requests.question!r}, which acpq cannot answer"
            )
            return Failure("permission_unavailable", f"{message}; settle it in the prompt")
        if approver.could_not_ask:
            message = f"{approver.could_not_ask!r} needs permission, and there is nobody to ask"
            advice = "use --approve-all, --policy, or --non-interactive-permissions wait"
            return Failure("permission_unavailable", f"{message}; {advice}")
        if approver.refused and not approver.granted:
            message = f"permission was refused for {approver.refused[0]!r}, and none was granted"
            return Failure(
                "permission_denied", f"{message}; allow it with --approve-all or --policy"
            )
        if failure := failures.stop_failure(name, result):
            return failure
        if not self._record.reply.strip() and not self._tool_calls:
            stderr = self._process.redact(self._stderr).strip()
            said = stderr.rpartition("\n")[2]
            advice = f": {one_line(said)}" if said else "; check its login and its quota"
            message = (
                f"the agent {name} ended the turn empty, with no text and no tool call{advice}"
            )
            return Failure("empty", message, stderr or None)
        return None

    def on_diagnostics(self, text: str) -> None:
        self._stderr = (self._stderr + text)[-_STDERR_CHARACTERS:]
        if text and self._attempt.job.options.verbose:
            self._events.emit(run_events.StderrEvent(text))

    def on_stray_refusal(self, tool_request: ToolRequest, verdict: PermissionAnswer) -> None:
        emit_decision(self._events, tool_request, verdict)

    async def on_update(self, params: Json, update: Json) -> None:
        self._last_activity = self._session.last_update
        self._take(params, update)
        await self._events.keep_up()

    def _take(self, params: Json, update: Json) -> None:
        match update.get("sessionUpdate"):
            case "agent_message_chunk":
                if self._is_adapter_text(text := chunk_text(update)):
                    return
                self._reply_bytes += len(text.encode())
                # A reply that never ends must not fill our memory.
                if self._reply_bytes > OUTPUT_BYTES:
                    self._waiting.cancel()
                    return
                self._record.chunks.append(text)
                self._has_closing_reply |= bool(text.strip())
                self.has_acted = True
            case "tool_call" | "tool_call_update":
                self._track(update)
                self.has_acted, self._has_closing_reply = True, False
                self._attempt.is_served.set()
            case "agent_thought_chunk" | "plan":
                self.has_acted = True
                self._attempt.is_served.set()
            case "usage_update":
                self._cost.on_usage_update(update)
                if reset := resets.reported_reset(update, time.time()):
                    self._attempt.resets_at = reset
            case "session_info_update":
                self._has_system_error |= failures.is_system_error(update)
                if trouble := failures.reported_trouble(update):
                    self._pass_on(trouble)
                    params = self._process.redact_json(params)
        self._emit_updates(self._redactor.updates(params, update))

    def _emit_updates(self, updates: list[Json]) -> None:
        for params in updates:
            self._events.emit(run_events.UpdateEvent(params))

    def _is_adapter_text(self, text: str) -> bool:
        """Whether a chunk comes from the agent's adapter, and not from its model."""
        remarks = self._process.spec.remarks
        if remarks is None:
            return False
        if text == dig(self._session.offer, "_meta", "piAcp", "startupInfo"):
            return True
        if is_remark := re.fullmatch(remarks, text) is not None:
            self._has_closing_reply &= not text.startswith("Retrying")
            self._pass_on(text)
        return is_remark

    def _pass_on(self, remark: str) -> None:
        said = one_line(self._process.redact(remark), 400)
        self._attempt.notice(f"{self._process.name}: {said}", "agent")

    def _track(self, update: Json) -> Json:
        """The tool call as it stands after the update, less its output."""
        call_id = str(update.get("toolCallId"))
        if call_id not in self._tool_calls and len(self._record.tools) < _KEPT_TOOLS:
            title = self._redactor.redact(str(update.get("title") or "a tool"))
            self._record.tools.append(one_line(title))
        known = self._tool_calls.setdefault(call_id, {})
        # OpenCode's request for permission leaves out the path or directory that it gave before.
        arguments = as_object(known.get("rawInput")) | as_object(update.get("rawInput"))
        known.update({key: value for key, value in update.items() if value is not None})
        known.update({"rawInput": arguments} if arguments else {})
        if known.get("status") == "completed" and (restrictions := self._attempt.restrictions):
            from acpq_worker.agents.restrictions import tool_used_unasked

            call, root = permissions.tool_request_of(known), self._process.key.cwd
            self._disallowed_tool = self._disallowed_tool or tool_used_unasked(
                call, restrictions, root
            )
        if known.get("status") in ("completed", "failed"):
            self._tool_calls[call_id] = {key: known.get(key) for key in ("title", "kind")}
        return known

    async def on_request(self, frame: Json) -> Json:
        method, params = frame["method"], as_object(frame.get("params"))
        reply: Json = {"jsonrpc": "2.0", "id": frame["id"]}
        self.has_acted = True
        self._events.emit(run_events.FrameEvent(self._redactor.redact(frame)))
        try:
            result = await self._answer_in_time(method, params)
        except RpcError as error:
            refusal = {**reply, "error": self._redactor.redact(error.as_json())}
            self._events.emit(run_events.FrameEvent(refusal))
            raise
        shown = {**reply, "result": self._redactor.redact(result)}
        self._events.emit(run_events.FrameEvent(frame=shown, method=method))
        return result

    async def _answer_in_time(self, method: str, params: Json) -> Json:
        is_cleanup = method.startswith("terminal/") and method != "terminal/create"
        if not self._is_over or is_cleanup:
            with anyio.CancelScope() as scope:
                self._answering[scope] = anyio.Event()
                try:
                    return await self._requests.answer(method, params)
                finally:
                    self._answering.pop(scope).set()
                    self._last_activity = anyio.current_time()
        if method == "session/request_permission":
            return permissions.CANCELLED
        raise RpcError(CANCELLED, "Request cancelled")
