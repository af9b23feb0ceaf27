"""A run as one tool call, with what its agents say and do inside it."""

from acpq.acp.content import chunk_text
from acpq.acp.frames import Json
from acpq.client.runs.handle import RunHandle
from acpq.history.reports import step_label
from acpq.history.views import RunSummary
from acpq.presets.engine.graph import FINISH
from acpq.util.jsontext import pretty_json
from acpq.util.text import counted, one_line
from acpq.wire.events import Event
from acpq.wire.graph import PRESET
from acpq.wire.preset_events import IterationStartedEvent, PresetStartedEvent, TasksChangedEvent
from acpq.wire.presets import PresetTask
from acpq.wire.run_events import LogEvent, StepFinishedEvent, StepQueuedEvent, StepStartedEvent
from acpq_cli.acp_server.chat import Chat, fenced
from acpq_cli.acp_server.session_tasks import CANCELLED, END_TURN
from acpq_cli.acp_server.views import TurnNarrator, facts_of, failure_of
from acpq_cli.render.flows import step_line
from acpq_cli.render.formats import dotted, elapsed, status_text, usage_text
from acpq_cli.render.role_events import progress_line

_LONGEST_OUTPUT = 20_000
_VERDICTS = {
    "max_iterations",
    "timeout",
    "budget",
    "stalled",
    "premature_quit",
    "gave_up",
    "review_unknown",
}
_PRIORITIES = {"high": "high", "low": "low"}


def narrator_for(chat: Chat, run: RunSummary) -> "RunNarrator":
    return {PRESET: PresetNarrator, "flow": FlowNarrator}.get(run.kind, RunNarrator)(chat, run)


class RunNarrator(TurnNarrator):
    def __init__(self, chat: Chat, run: RunSummary) -> None:
        super().__init__(chat)
        self._run = run
        self._unfinished_lines: dict[str | None, str] = {}  # by branch
        self._call = chat.unique(f"run-{run.run_id}")
        self._title = f"{one_line(run.name, 60)} · run {run.run_id}"
        call = {"toolCallId": self._call, "title": self._title, "kind": "execute"}
        chat.update({"sessionUpdate": "tool_call", **call, "status": "in_progress"})

    def show(self, event: Event) -> None:
        if not event.is_update and isinstance(event.body, StepQueuedEvent | StepStartedEvent):
            self.chat.debug(dotted(event.type, step_label(event.node, event.branch, event.label)))
        super().show(event)

    def show_update(self, event: Event, update: Json) -> None:
        # Modes, commands and the like are the inner session's, and not the editor's.
        kind = update.get("sessionUpdate")
        if kind in ("agent_message_chunk", "agent_thought_chunk", "plan") or "toolCallId" in update:
            super().show_update(event, {k: v for k, v in update.items() if k != "messageId"})

    def tool_call(self, event: Event, call: Json) -> Json:
        # Tool call ids are unique only within one agent session.
        where = f"{self._call}/{event.branch}/{event.step}.{event.attempt}"
        return {**super().tool_call(event, call), "toolCallId": f"{where}/{call.get('toolCallId')}"}

    async def conclude(self, handle: RunHandle, run: RunSummary) -> Json:
        self._change(status="completed" if run.ok else "failed")
        await self.tell_ending(handle, run)
        if run.has_changes:
            self.chat.say(
                f"Its changes are in a worktree: `/runs diff {run.run_id}` shows them, "
                f"and `/runs apply {run.run_id}` brings them here."
            )
        return self.response(run)

    async def tell_ending(self, handle: RunHandle, run: RunSummary) -> None:
        if not run.ok:
            self._tell_failure(run)

    def response(self, run: RunSummary) -> Json:
        if not run.ok and run.status != "cancelled":
            raise failure_of(run)
        return {**(END_TURN if run.ok else CANCELLED), "_meta": {"acpq": facts_of(run)}}

    def _tell_failure(self, run: RunSummary) -> None:
        self.chat.say(f"{'Cancelled' if run.status == 'cancelled' else 'Failure'}: {run.error}")
        if run.failure and run.failure.detail:
            self.chat.say(fenced(run.failure.detail))

    def _say_lines(self, event: Event, text: str) -> None:
        """Print whole lines only, so that the output of branches is not interleaved."""
        *lines, rest = (self._unfinished_lines.pop(event.branch, "") + text).split("\n")
        if rest:
            self._unfinished_lines[event.branch] = rest
        for line in filter(str.strip, lines):
            self.chat.say(f"{step_label(event.node, event.branch, event.label)} │ {line}")

    def _change(self, **fields: str) -> None:
        self.chat.update({"sessionUpdate": "tool_call_update", "toolCallId": self._call, **fields})


class FlowNarrator(RunNarrator):
    def show(self, event: Event) -> None:
        body = event.body
        if isinstance(body, StepStartedEvent):
            self._change(
                title=dotted(self._title, step_label(event.node, event.branch, event.label))
            )
        elif isinstance(body, LogEvent):
            self._say_lines(event, body.text)
        elif line := progress_line(event):
            self._say_lines(event, f"\n{line[0]}\n")
        elif isinstance(body, StepFinishedEvent):
            self._say_lines(event, "\n")
            if body.outcome not in ("lost", "moved", "held"):
                self.chat.say(step_line(event, body))
        super().show(event)

    def show_update(self, event: Event, update: Json) -> None:
        kind = update.get("sessionUpdate")
        if event.branch and kind == "agent_message_chunk":
            self._say_lines(event, chunk_text(update))
        elif not event.branch or "toolCallId" in update:
            super().show_update(event, update)

    async def tell_ending(self, handle: RunHandle, run: RunSummary) -> None:
        if outputs := (await handle.show(steps=False)).outputs:
            text = pretty_json(outputs)
            self.chat.say(fenced(text[:_LONGEST_OUTPUT], "json"))
            if len(text) > _LONGEST_OUTPUT:
                self.chat.say(f"The rest is in `acpq runs show {run.run_id} --format json`.")
        await super().tell_ending(handle, run)
        took = elapsed(run.created_at, run.ended_at)
        status = status_text(run.status, run.failed_branches)
        self.chat.say(dotted(f"Run {run.run_id} {status}", took, usage_text(run.usage)))


class PresetNarrator(RunNarrator):
    _iterations = 0
    _has_tasks = False

    def show(self, event: Event) -> None:
        body = event.body
        if isinstance(body, PresetStartedEvent):
            self.chat.say(self._header(body))
        elif isinstance(body, TasksChangedEvent):
            self._has_tasks = True
            self.chat.update({"sessionUpdate": "plan", "entries": [*map(_entry, body.tasks)]})
        elif line := progress_line(event):
            if isinstance(body, IterationStartedEvent):
                self._iterations = body.iteration
                self._change(title=f"{self._title} · iter {body.iteration}/{body.limit}")
            self.chat.say(f"**{line[0]}**" if line[1] == "cyan" else line[0].strip())
        elif isinstance(body, LogEvent):
            self.chat.say(fenced(body.text))
        elif isinstance(body, StepFinishedEvent):
            self._say_lines(event, "\n")
            if body.retry_in is not None:
                self.chat.warn(step_line(event, body))
        super().show(event)

    def show_update(self, event: Event, update: Json) -> None:
        # An editor shows one plan. Prefer the loop's tasks to a role's short-lived plan.
        kind = update.get("sessionUpdate")
        if event.branch and kind == "agent_message_chunk":
            self._say_lines(event, chunk_text(update))
        elif kind != "plan" or not (self._has_tasks or event.branch):
            super().show_update(event, update)

    async def tell_ending(self, handle: RunHandle, run: RunSummary) -> None:
        result = (await handle.show(steps=False)).outputs.get(FINISH, {}) if run.ok else {}
        if summary := result.get("summary"):
            self.chat.say(summary)
        await super().tell_ending(handle, run)
        word = run.status if run.ok or run.status == "cancelled" else "failed"
        reason = result.get("reason") or (run.failure.code if run.failure else run.status)
        count = result.get("iterations", self._iterations)
        ending = f"Loop {word} after {counted(count, 'iteration')} (run {run.run_id})"
        self.chat.say(dotted(f"{ending} — {reason}", usage_text(run.usage)))

    def response(self, run: RunSummary) -> Json:
        """A loop that hit a limit or gave up ends the turn normally. Other failures are errors."""
        if run.failure and run.failure.code in _VERDICTS:
            return {**END_TURN, "_meta": {"acpq": facts_of(run)}}
        return super().response(run)

    def _header(self, body: PresetStartedEvent) -> str:
        stage = f"step {body.stage} of {body.stages}" if body.stages > 1 else None
        endings = " or ".join(filter(None, (body.completion, body.promise)))
        return "\n".join(
            [
                dotted(f"**{body.preset}**", stage, f"run {self._run.run_id}"),
                "",
                f"- Agent: {one_line(self._run.agent)}",
                f"- Directory: {self._run.cwd}",
                f"- Ends on {endings}, within {body.limit} iterations",
                f"- Objective: {one_line(body.objective, 400)}",
            ]
        )


def _entry(task: PresetTask) -> Json:
    return {
        "content": task.text,
        "priority": _PRIORITIES.get(task.priority, "medium"),
        "status": "completed" if task.done else "pending",
    }
