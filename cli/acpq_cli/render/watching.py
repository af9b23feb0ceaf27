"""A session's events, turn after turn, in each format."""

import msgspec

from acpq.acp.content import chunk_text
from acpq.acp.frames import Json, as_object, dig
from acpq.client.sessions.views import SessionEvent
from acpq.config.settings import Format
from acpq.history.views import Run
from acpq.util.text import one_line
from acpq_cli.render.conversation import ConversationPrinter
from acpq_cli.render.formats import dotted, usage_text
from acpq_cli.render.streams import out
from acpq_cli.render.turns import ReadFilter, TextTurn
from acpq_cli.render.view import RunRenderer


class Watcher:
    """`run` is the turn's run, for the events that start and end it."""

    def __init__(self, suppress_reads: bool) -> None:
        self._reads = ReadFilter() if suppress_reads else None

    def show(self, seen: SessionEvent, run: Run | None) -> None:
        own = {} if seen.is_of_turn else {"runId": None}
        fields = {"cursor": seen.cursor, "data": self._data(seen), **own}
        out.json(msgspec.to_builtins(seen.event) | fields)

    def _data(self, seen: SessionEvent) -> Json:
        return self._reads.apply(seen.event) if self._reads else seen.event.data


class JsonWatcher(Watcher):
    """acpx's three kinds of line."""

    def show(self, seen: SessionEvent, run: Run | None) -> None:
        event, data = seen.event, self._data(seen)
        fields: Json = {"type": "message"}
        if event.type in ("update", "stray_update"):
            fields["message"] = {"jsonrpc": "2.0", "method": "session/update", "params": data}
        elif event.type == "frame":
            fields["message"] = data["frame"]
        elif event.type == "turn_finished" and data.get("response"):
            fields["message"] = data["response"]
        elif event.type == "run_accepted":
            fields = {"type": "turn_started"}
        elif event.type == "run_finished" and run:
            fields = {"type": "turn_result", "result": _result(run)}
        else:
            return RunRenderer().show(event)
        request = event.run_id if seen.is_of_turn else None
        return out.json({"cursor": seen.cursor, "requestId": request, **fields})


class TextWatcher(Watcher):
    def __init__(self, suppress_reads: bool) -> None:
        self._suppress_reads = suppress_reads
        self._turn = TextTurn(suppress_reads)
        self._between: ConversationPrinter | None = None

    def show(self, seen: SessionEvent, run: Run | None) -> None:
        event = seen.event
        if event.type == "run_accepted" and run:
            self._turn, self._between = TextTurn(self._suppress_reads), None
            out.line(f"[turn {run.run_id}] {run.name}", "bold")
        elif event.type == "run_finished" and run:
            ending = dotted(
                f"[{run.status}] {one_line(run.error or '')}".strip(), usage_text(run.usage)
            )
            out.line(f"{ending}\n", "dim" if run.ok else "red")
        elif event.type == "stray_update":
            if self._between is None:
                self._between = ConversationPrinter(out, suppress_reads=self._suppress_reads)
                out.line("[between turns]", "bold")
            self._between.show(as_object(event.data.get("update")))
        elif event.type == "session_closed":
            out.line("[closed]", "dim")
        else:
            self._turn.show(event)


class QuietWatcher(Watcher):
    def show(self, seen: SessionEvent, run: Run | None) -> None:
        if dig(seen.event.data, "update", "sessionUpdate") == "agent_message_chunk":
            out.write(chunk_text(seen.event.data["update"]))
        elif seen.event.type in ("run_accepted", "run_finished", "session_closed"):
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
