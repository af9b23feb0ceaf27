"""Saved sessions in each format. The JSON has acpx's names beside ours, for its scripts."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import msgspec

from acpq.acp.content import prompt_text
from acpq.acp.frames import Json, as_objects
from acpq.client.sessions.views import SessionSummary, TurnView
from acpq.config.settings import Format
from acpq.util.text import one_line
from acpq_cli.render.formats import ago, show_json, table, usage_text
from acpq_cli.render.streams import out

_PREVIEW_CHARACTERS = 220


def show_outcome(chosen: Format, fields: Json, text: str, quiet: str | None = None) -> None:
    if chosen in ("json", "events"):
        show_json({key: value for key, value in fields.items() if value is not None})
    elif line := quiet if chosen == "quiet" and quiet is not None else text:
        out.line(line)


def action(name: str, session: SessionSummary, **more: Any) -> Json:
    ids = {
        "sessionId": session.session_id,
        "acpxRecordId": session.session_id,
        "acpxSessionId": session.acp_session_id or session.session_id,
    }
    return {"action": name, **more, **ids, "name": session.name}


def show_sessions(sessions: list[SessionSummary], chosen: Format) -> None:
    if chosen in ("json", "events"):
        show_json([_record(session) for session in sessions])
    elif chosen == "quiet":
        for session in sessions:
            out.line(_marked(session))
    elif not sessions:
        out.line("No sessions")
    elif out.is_terminal:
        rows = [
            (
                s.session_id,
                one_line(s.name or "-", 24),
                one_line(s.agent, 16),
                session_state(s) + (f" +{len(s.queued)}" if s.queued else ""),
                s.turn_count,
                ago(s.last_used_at),
                s.owner or "-",
                s.cwd,
            )
            for s in sessions
        ]
        table(("ID", "NAME", "AGENT", "STATE", "TURNS", "USED", "OWNER", "DIRECTORY"), rows)
    else:
        for s in sessions:
            _tabbed(_marked(s), s.name or "-", s.cwd, _stamp(s.last_used_at))


def show_agents_sessions(answer: Json, chosen: Format) -> None:
    sessions = as_objects(answer.get("sessions"))
    if chosen in ("json", "events"):
        return show_json({**answer, "source": "agent"})
    for session in sessions:
        keys = ("sessionId",) if chosen == "quiet" else ("sessionId", "title", "cwd", "updatedAt")
        _tabbed(*(session.get(key) or "-" for key in keys))
    if chosen == "text" and not sessions:
        out.line("No sessions")
    if chosen == "text" and answer.get("nextCursor"):
        out.line(f"Next cursor: {answer['nextCursor']}")
    return None


def show_session(session: SessionSummary, chosen: Format) -> None:
    if chosen in ("json", "events"):
        return show_json(_record(session))
    if chosen == "quiet":
        return out.line(session.session_id)
    lines = {
        "id": session.session_id,
        "sessionId": session.acp_session_id,
        "agent": session.agent,
        "cwd": session.cwd,
        "name": session.name,
        "created": _stamp(session.created_at),
        "lastActivity": _stamp(session.last_used_at),
        "closed": "yes" if session.closed_at else "no",
        "closedAt": _stamp(session.closed_at),
        "pid": session.pid,
        "model": session.model,
        "mode": session.mode,
        "options": ", ".join(f"{key}={value}" for key, value in session.config_options.items()),
        "historyEntries": 2 * session.turn_count,
        "owner": session.owner,
    }
    return _labelled((lines | _work(session)).items())


def show_status(session: SessionSummary | None, agent: str, chosen: Format) -> None:
    if session is None:
        fields = {"action": "status_snapshot", "status": "no-session"}
        text = f"session: -\nagent: {one_line(agent)}\nstatus: no-session"
        return show_outcome(chosen, fields | {"summary": "no active session"}, text, "no-session")
    is_alive = bool(session.pid or session.running)
    summary = "the agent is warm" if is_alive else "the next prompt starts the agent"
    details = {
        "pid": session.pid,
        "model": session.model,
        "mode": session.mode,
        "uptime": _uptime(session.live_since),
        "lastPromptTime": _stamp(session.last_used_at) if session.turn_count else None,
    }
    word = "running" if is_alive else "idle"
    if chosen == "text":
        lines = {"session": session.session_id, "agent": session.agent, "status": word}
        return _labelled((lines | details | _work(session)).items())
    more = {
        "status": "alive" if is_alive else "idle",
        "summary": "a turn is running" if session.running else summary,
        "availableModels": session.available_models or None,
        "running": session.running,
        "queued": session.queued,
        "usage": session.usage,
    }
    return show_outcome(chosen, action("status_snapshot", session, **more, **details), word)


def show_history(
    session: SessionSummary, turns: list[TurnView], limit: int | None, chosen: Format, whole: bool
) -> None:
    entries = [entry for turn in turns for entry in _entries(turn)][-(limit or 0) :]
    if chosen in ("json", "events"):
        ids = {"id": session.session_id, "sessionId": session.acp_session_id or session.session_id}
        return show_json(ids | {"limit": limit or 0, "count": len(entries), "entries": entries})
    if chosen == "text":
        out.line(f"session: {session.session_id} ({len(entries)}/{2 * session.turn_count} shown)")
        if not entries:
            out.line("No history")
    for entry in entries:
        said = entry["text"] if whole else entry["textPreview"]
        if chosen == "quiet":
            out.verbatim(f"{said}\n")
            continue
        marks = [f"[tool: {one_line(title, 60)}]" for title in entry.get("tools", ())]
        ending = [f"[{entry['outcome']}]"] if entry.get("outcome", "ok") != "ok" else []
        line = " ".join(filter(None, [*marks, said.strip(), *ending])).replace("\n", "\n\t")
        out.line(f"{entry['timestamp']}\t{entry['role']}\t{line}")
    return None


def _entries(turn: TurnView) -> list[Json]:
    def entry(role: str, moment: datetime, text: str) -> Json:
        said = {"textPreview": one_line(text, _PREVIEW_CHARACTERS), "text": text}
        return {"role": role, "timestamp": _stamp(moment), **said, "runId": turn.run_id}

    ending = {"outcome": turn.outcome, "tools": turn.tools, "usage": turn.usage}
    return [
        entry("user", turn.started_at, prompt_text(turn.prompt)),
        entry("assistant", turn.ended_at, turn.reply) | ending,
    ]


def _record(session: SessionSummary) -> Json:
    acpx = {
        "acpxRecordId": session.session_id,
        "agentCommand": session.agent,
        "closed": session.closed_at is not None,
    }
    return dict(msgspec.to_builtins(session)) | acpx


def _work(session: SessionSummary) -> Json:
    queued = " ".join(session.queued)
    return {"usage": usage_text(session.usage), "running": session.running, "queued": queued}


def session_state(session: SessionSummary) -> str:
    if session.closed_at:
        return "closed"
    return "busy" if session.running else "warm" if session.pid else "idle"


def _marked(session: SessionSummary) -> str:
    return session.session_id + (" [closed]" if session.closed_at else "")


def _stamp(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z") if moment else None


def _uptime(since: datetime | None) -> str | None:
    if since is None:
        return None
    minutes, seconds = divmod(max(int((datetime.now(UTC) - since).total_seconds()), 0), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"


def _cell(value: object) -> str:
    """Escape tabs and newlines, which would start another field or line."""
    return "-" if value in (None, "") else str(value).replace("\t", "\\t").replace("\n", "\\n")


def _tabbed(*cells: object) -> None:
    out.line("\t".join(map(_cell, cells)))


def _labelled(lines: Iterable[tuple[str, object]]) -> None:
    for label, value in lines:
        out.line(f"{label}: {_cell(value)}")
