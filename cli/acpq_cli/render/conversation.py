"""An agent's updates as a conversation: its words, and what it did between them."""

import re
import textwrap

import msgspec

from acpq.acp.content import chunk_text
from acpq.acp.frames import Json, as_object, as_objects, dig
from acpq.util.text import one_line
from acpq_cli.render.streams import OutputStream, Style

SUPPRESSED = "[read output suppressed]"

_OUTPUT_LINES = 8
_OUTPUT_CHARACTERS = 2000
_FILES = 5
_FENCED = re.compile(r"(`{3,})\w*\n(.*)\n\1\s*", re.DOTALL)


class ConversationPrinter:
    def __init__(self, stream: OutputStream, *, suppress_reads: bool = False) -> None:
        self._stream = stream
        self._suppress_reads = suppress_reads
        self._tools: dict[str, Json] = {}
        self._block: object = None

    def show(self, update: Json) -> None:
        match update.get("sessionUpdate"):
            case "agent_message_chunk":
                kind = dig(update, "content", "type")
                self._stream_text("message", chunk_text(update) if kind == "text" else f"[{kind}]")
            case "agent_thought_chunk":
                self._stream_text("thought", chunk_text(update), "[thinking] ", "dim")
            case "tool_call" | "tool_call_update":
                self._show_tool(update)
            case "plan":
                self._begin(object(), "[plan]\n", "cyan")
                for entry in as_objects(update.get("entries")):
                    self._indented(f"- [{entry.get('status')}] {entry.get('content')}")

    def remark(self, text: str, style: Style) -> None:
        self._begin("tools", "", "")
        self._stream.line(text, style)

    def _stream_text(self, block: str, text: str, label: str = "", style: Style = "") -> None:
        if text:
            self._begin(block, label, style)
            self._stream.write(text, style)

    def _begin(self, block: object, label: str, style: Style) -> None:
        if block != self._block:
            if self._block is not None:
                self._stream.line()
            self._block = block
            self._stream.write(label, style)

    def _show_tool(self, update: Json) -> None:
        tool = self._tools.setdefault(str(update.get("toolCallId")), {})
        before = tool.get("status")
        tool.update({key: value for key, value in update.items() if value is not None})
        if isinstance(printed := dig(update, "_meta", "terminal_output", "data"), str):
            tool["_printed"] = f"{tool.get('_printed', '')}{printed}"[: _OUTPUT_CHARACTERS + 1]
        status = tool.get("status", "pending")
        is_over = status in ("completed", "failed")
        if tool.get("_is_shown") and (not is_over or status == before):
            return
        title = tool_title(tool)
        # Agents announce a call under a placeholder while the model still writes its arguments.
        if status == "pending" and (tool.get("rawInput") == {} or " " not in title):
            return
        tool["_is_shown"] = True
        word = "running" if status == "in_progress" else status
        self.remark(f"[tool] {title} ({word})", "red" if status == "failed" else "cyan")
        paths = [_place(place) for place in as_objects(tool.get("locations"))[:_FILES]]
        is_news = not all(path.lstrip("/") in title for path in paths)
        if is_news and not tool.get("_has_files") and tool.get("kind") != "execute":
            self._indented(f"files: {', '.join(paths)}")
            tool["_has_files"] = True
        if is_over:
            is_hidden = self._suppress_reads and tool.get("kind") == "read"
            self._indented(SUPPRESSED if is_hidden else _shortened(tool_output(tool)))
            for large in ("content", "rawOutput", "rawInput", "_meta", "_printed"):
                tool.pop(large, None)

    def _indented(self, text: str) -> None:
        if text:
            self._stream.line(textwrap.indent(text, "  "), "dim")


def tool_title(tool: Json) -> str:
    """The tool call's title. A bare tool name gets the command or the file appended."""
    title = one_line(str(tool.get("title") or tool.get("kind") or "tool"))
    files = [dig(place, "path") for place in as_objects(tool.get("locations"))]
    is_command = tool.get("kind") == "execute"
    subject = dig(tool, "rawInput", "command") if is_command else next(iter(files), None)
    if re.fullmatch(r"\w+", title) and isinstance(subject, str) and subject != title:
        return one_line(f"{title} {subject}")
    return title


def _place(location: Json) -> str:
    line = location.get("line")
    return f"{location.get('path')}:{line}" if line else str(location.get("path"))


def tool_output(tool: Json) -> str:
    parts = [str(tool.get("_printed", ""))]
    for part in as_objects(tool.get("content")):
        if part.get("type") == "diff":
            old, new = (
                len(str(part.get(key) or "").splitlines()) for key in ("oldText", "newText")
            )
            parts.append(f"diff {part.get('path')} ({new - old:+} lines)")
        else:
            fenced = _FENCED.fullmatch(text := chunk_text(part))
            parts.append(fenced[2] if fenced else text)
    if any(parts) or (raw := tool.get("rawOutput")) is None:
        return "\n".join(filter(None, parts))
    fields = as_object(raw)
    text = fields.get("output") or fields.get("formatted_output") or fields.get("stdout") or raw
    return text if isinstance(text, str) else msgspec.json.encode(text).decode()


def _shortened(text: str) -> str:
    lines = text[:_OUTPUT_CHARACTERS].strip("\n").splitlines()
    shown = "\n".join(lines[:_OUTPUT_LINES])
    return (
        shown if len(lines) <= _OUTPUT_LINES and len(text) <= _OUTPUT_CHARACTERS else f"{shown}\n…"
    )
