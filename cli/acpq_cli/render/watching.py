"""A session's events, turn after turn, in each format."""

import msgspec

from acpq.acp.content import chunk_text
from acpq.acp.frames import Json
from acpq.client.sessions.views import SessionEvent
from acpq.config.settings import Format
from acpq.history.views import Run
from acpq.util.text import one_line
from acpq.wire import run_events
from acpq.wire.events import Event
from acpq_cli.render.conversation import ConversationPrinter
from acpq_cli.render.formats import dotted, usage_text
from acpq_cli.render.streams import out
from acpq_cli.render.turns import ReadFilter, TextTurnRenderer, update_frame
from acpq_cli.render.view import RunRenderer

_TURN_EDGES = (run_events.RunAcceptedEvent, run_events.RunFinishedEvent)


class Watcher:
    """`run` is the turn's run, for the events that start and end it."""

    def __init__(self, suppress_reads: bool) -> None:
        self._reads = ReadFilter() if suppress_reads else None

    def show(self, seen: SessionEvent, run: Run | None) -> None:
        own = {} if seen.is_of_turn else {"runId": None}
        fields = {"cursor": seen.cursor, **own}
        out.json(msgspec.to_builtins(self._filtered(seen)) | fields)

    def _filtered(self, seen: SessionEvent) -> Event:
        return self._reads.apply(seen.event) if self._reads else seen.event


class JsonWatcher(Watcher):
    """acpx's three kinds of line."""

    def show(self, seen: SessionEvent, run: Run | None) -> None:
        event = self._filtered(seen)
        fields: Json = {"type": "message"}
        if isinstance(body := event.body, run_events.SessionUpdateEvent):
            fields["message"] = update_frame(body)
        elif isinstance(body, run_events.FrameEvent):
            fields["message"] = body.frame
        elif isinstance(body, run_events.TurnFinishedEvent) and body.response:
            fields["message"] = body.response
        elif isinstance(body, run_events.RunAcceptedEvent):
            fields = {"type": "turn_started"}
        elif isinstance(body, run_events.RunFinishedEvent) and run:
            fields = {"type": "turn_result", "result": _result(run)}
        else:
            return RunRenderer().show(event)
        request = event.run_id if seen.is_of_turn else None
        return out.json({"cursor": seen.cursor, "requestId": request, **fields})


class TextWatcher(Watcher):
    def __init__(self, suppress_reads: bool) -> None:
        self._suppress_reads = suppress_reads
        self._turn = TextTurnRenderer(suppress_reads)
        self._between: ConversationPrinter | None = None

    def show(self, seen: SessionEvent, run: Run | None) -> None:
        event = seen.event
        if isinstance(body := event.body, run_events.RunAcceptedEvent) and run:
            self._turn, self._between = TextTurnRenderer(self._suppress_reads), None
            out.line(f"[turn {run.run_id}] {run.name}", "bold")
        elif isinstance(body, run_events.RunFinishedEvent) and run:
            ending = dotted(
                f"[{run.status}] {one_line(run.error or '')}".strip(), usage_text(run.usage)
            )
            out.line(f"{ending}\n", "dim" if run.ok else "red")
        elif isinstance(body, run_events.StrayUpdateEvent):
            if self._between is None:
                self._between = ConversationPrinter(out, suppress_reads=self._suppress_reads)
                out.line("[between turns]", "bold")
            self._between.show(body.update)
        elif isinstance(body, run_events.SessionClosedEvent):
            out.line("[closed]", "dim")
        else:
            self._turn.show(event)


class QuietWatcher(Watcher):
    def show(self, seen: SessionEvent, run: Run | None) -> None:
        body = seen.event.body
        if isinstance(body, run_events.SessionUpdateEvent):
            if body.update.get("sessionUpdate") == "agent_message_chunk":
                out.write(chunk_text(body.update))
        elif isinstance(body, (*_TURN_EDGES, run_events.SessionClosedEvent)):
            out.end_line()
        else:
            RunRenderer().show(seen.event)


def watcher_for(chosen: Format, suppress_reads: bool) -> Watcher:
    kinds = {"events": Watcher, "json": JsonWatcher, "text": TextWatcher, "quiet": QuietWatcher}
    return kinds[chosen](suppress_reads)


def _result(run: Run) -> Json:
    if run.status == "cancelled":
        return {"status": "cancelled", "stopReason": "cancelled"}
    if run.ok:
        return {"status": "completed", "stopReason": run.steps[-1].stop_reason}
    code = run.failure.code if run.failure else run.status
    return {"status": "failed", "error": {"message": run.error, "code": code}}
