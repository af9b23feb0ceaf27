"""A prompt's run in each format."""

from acpq.acp.content import chunk_text
from acpq.acp.frames import Json, as_object, dig
from acpq.client.runs.handle import RunHandle
from acpq.history.views import RunSummary
from acpq.wire.events import Event
from acpq_cli.render.conversation import SUPPRESSED, ConversationPrinter
from acpq_cli.render.errors import failure_frame
from acpq_cli.render.formats import dotted, elapsed, usage_text
from acpq_cli.render.streams import err, out
from acpq_cli.render.view import RunRenderer


class TextTurn(RunRenderer):
    def __init__(self, suppress_reads: bool) -> None:
        self._conversation = ConversationPrinter(out, suppress_reads=suppress_reads)
        self._stop_reason = None

    def show(self, event: Event) -> None:
        if event.type == "update":
            self._conversation.show(as_object(event.data.get("update")))
        elif event.type == "permission" and not event.data["allowed"]:
            refusal = f"[permission] {event.data['title']}: refused by {event.data['by']}"
            self._conversation.remark(refusal, "yellow")
        elif event.type == "turn_finished":
            self._stop_reason = dig(event.data, "response", "result", "stopReason")
        else:
            super().show(event)

    async def conclude(self, handle: RunHandle, run: RunSummary) -> None:
        out.end_line()
        if run.ok:
            took = elapsed(run.created_at, run.ended_at)
            err.line(dotted(f"[done] {self._stop_reason}", took, usage_text(run.usage)), "dim")
        elif spent := usage_text(run.usage):
            err.line(f"[used] {spent}", "dim")


class QuietTurn(RunRenderer):
    def __init__(self) -> None:
        self._chunks: list[str] = []

    def show(self, event: Event) -> None:
        if event.type == "update":
            update = as_object(event.data.get("update"))
            if update.get("sessionUpdate") == "agent_message_chunk":
                self._chunks.append(chunk_text(update))
        elif event.type == "turn_started":
            self._chunks.clear()  # What a lost attempt said is not the reply.
        else:
            super().show(event)

    async def conclude(self, handle: RunHandle, run: RunSummary) -> None:
        if reply := "".join(self._chunks):
            out.verbatim(reply if reply.endswith("\n") else f"{reply}\n")
        if (usage := run.usage).total_tokens is not None:
            counts = f"input={usage.input_tokens} output={usage.output_tokens}"
            err.line(f"[acpq] tokens: {counts} total={usage.total_tokens}", "dim")


class JsonTurn(RunRenderer):
    """ACP frames, ending with the prompt's response."""

    def __init__(self, suppress_reads: bool) -> None:
        self._reads = ReadFilter() if suppress_reads else None
        self._session: str | None = None
        self._has_shown_error = False

    def show(self, event: Event) -> None:
        data = self._reads.apply(event) if self._reads else event.data
        if event.type == "update":
            out.json({"jsonrpc": "2.0", "method": "session/update", "params": data})
        elif event.type == "frame":
            out.json(data["frame"])
        elif event.type == "turn_started":
            self._session, self._has_shown_error = data["sessionId"], False
        elif event.type == "turn_finished" and "response" in data:
            out.json(data["response"])
            self._has_shown_error = "error" in data["response"]
        else:
            super().show(event)

    async def conclude(self, handle: RunHandle, run: RunSummary) -> None:
        if not run.ok and not self._has_shown_error:
            out.json(failure_frame(run, self._session))


class ReadFilter:
    """Takes what the agent read out of events."""

    def __init__(self) -> None:
        self._reading: set[str] = set()

    def apply(self, event: Event) -> Json:
        data = event.data
        if event.type == "frame" and data.get("method") == "fs/read_text_file":
            return {**data, "frame": {**data["frame"], "result": {"content": SUPPRESSED}}}
        update = as_object(data.get("update"))
        if "toolCallId" not in update:
            return data
        if update.get("kind") == "read":
            self._reading.add(str(update["toolCallId"]))
        if str(update["toolCallId"]) not in self._reading:
            return data
        hidden = {
            "content": [{"type": "content", "content": {"type": "text", "text": SUPPRESSED}}],
            "rawOutput": {"content": SUPPRESSED},
        }
        return {**data, "update": update | {k: v for k, v in hidden.items() if update.get(k)}}
