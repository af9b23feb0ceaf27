"""A prompt's run in each format."""

from msgspec.structs import replace

from acpq.acp.content import chunk_text
from acpq.acp.frames import Json, dig
from acpq.client.runs.handle import RunHandle
from acpq.history.views import RunSummary
from acpq.wire import run_events
from acpq.wire.events import Event
from acpq_cli.render.conversation import SUPPRESSED, ConversationPrinter
from acpq_cli.render.errors import failure_frame
from acpq_cli.render.formats import dotted, elapsed, usage_text
from acpq_cli.render.setup import SetupLines
from acpq_cli.render.streams import err, out
from acpq_cli.render.view import RunRenderer


class TextTurnRenderer(RunRenderer):
    def __init__(self, suppress_reads: bool) -> None:
        self._setups = SetupLines()
        self._conversation = ConversationPrinter(out, suppress_reads=suppress_reads)
        self._stop_reason = None

    def show(self, event: Event) -> None:
        if isinstance(body := event.body, run_events.UpdateEvent):
            self._conversation.show(body.update)
        elif isinstance(body, run_events.PermissionEvent) and not body.allowed:
            refusal = f"[permission] {body.title}: refused by {body.by}"
            self._conversation.remark(refusal, "yellow")
        elif isinstance(body, run_events.TurnFinishedEvent):
            self._stop_reason = dig(body.response, "result", "stopReason")
        elif not self._setups.show(event):
            super().show(event)

    async def conclude(self, handle: RunHandle, run: RunSummary) -> None:
        out.end_line()
        if run.ok:
            took = elapsed(run.created_at, run.ended_at)
            err.line(dotted(f"[done] {self._stop_reason}", took, usage_text(run.usage)), "dim")
        elif spent := usage_text(run.usage):
            err.line(f"[used] {spent}", "dim")


class QuietTurnRenderer(RunRenderer):
    def __init__(self) -> None:
        self._chunks: list[str] = []

    def show(self, event: Event) -> None:
        if isinstance(body := event.body, run_events.UpdateEvent):
            update = body.update
            if update.get("sessionUpdate") == "agent_message_chunk":
                self._chunks.append(chunk_text(update))
        elif isinstance(body, run_events.TurnStartedEvent):
            self._chunks.clear()  # What a lost attempt said is not the reply.
        else:
            super().show(event)

    async def conclude(self, handle: RunHandle, run: RunSummary) -> None:
        if reply := "".join(self._chunks):
            out.verbatim(reply if reply.endswith("\n") else f"{reply}\n")
        if (usage := run.usage).total_tokens is not None:
            counts = f"input={usage.input_tokens} output={usage.output_tokens}"
            err.line(f"[acpq] tokens: {counts} total={usage.total_tokens}", "dim")


def update_frame(body: run_events.SessionUpdateEvent) -> Json:
    return {"jsonrpc": "2.0", "method": "session/update", "params": body.params}


class JsonTurnRenderer(RunRenderer):
    """ACP frames, ending with the prompt's response."""

    def __init__(self, suppress_reads: bool) -> None:
        self._reads = ReadFilter() if suppress_reads else None
        self._session: str | None = None
        self._has_shown_error = False

    def show(self, event: Event) -> None:
        event = self._reads.apply(event) if self._reads else event
        if isinstance(body := event.body, run_events.UpdateEvent):
            out.json(update_frame(body))
        elif isinstance(body, run_events.FrameEvent):
            out.json(body.frame)
        elif isinstance(body, run_events.TurnStartedEvent):
            self._session, self._has_shown_error = body.session_id, False
        elif isinstance(body, run_events.TurnFinishedEvent) and body.response is not None:
            out.json(body.response)
            self._has_shown_error = "error" in body.response
        else:
            super().show(event)

    async def conclude(self, handle: RunHandle, run: RunSummary) -> None:
        if not run.ok and not self._has_shown_error:
            out.json(failure_frame(run, self._session))


class ReadFilter:
    """Removes the contents of files that the agent read from events."""

    def __init__(self) -> None:
        self._reading: set[str] = set()

    def apply(self, event: Event) -> Event:
        body = event.body
        if isinstance(body, run_events.FrameEvent) and body.method == "fs/read_text_file":
            frame = body.frame | {"result": {"content": SUPPRESSED}}
            return replace(event, data=replace(body, frame=frame).as_data())
        update = body.update if isinstance(body, run_events.SessionUpdateEvent) else {}
        if "toolCallId" not in update:
            return event
        if update.get("kind") == "read":
            self._reading.add(str(update["toolCallId"]))
        if str(update["toolCallId"]) not in self._reading:
            return event
        hidden = {
            "content": [{"type": "content", "content": {"type": "text", "text": SUPPRESSED}}],
            "rawOutput": {"content": SUPPRESSED},
        }
        update = update | {name: value for name, value in hidden.items() if update.get(name)}
        return replace(event, data=event.data | {"update": update})
