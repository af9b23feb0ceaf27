"""A step's events as the blocks that a person reads. No I/O."""

import difflib
import re
from typing import Any

import msgspec

from acpq.acp.content import chunk_text
from acpq.acp.frames import Json, as_objects, dig
from acpq.util.jsontext import pretty_json
from acpq.util.text import inert
from acpq_cli.dashboard.markdown import MarkupElement, markdown_tree
from acpq_cli.render.conversation import tool_output, tool_title

# A block is sent whole whenever it grows, so a long text is cut into several, between lines.
_BLOCK_CHARACTERS = 4000
_LONGEST = 20_000
_DIFFED_CHARACTERS = 200_000
_PAGE = 200
_FENCE = re.compile(r"^ *(`{3,}|~{3,})([^`\n]*)$", re.MULTILINE)
# Colours, cursor movements, titles and links.
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)")
_EDITS = ("edit", "delete", "move")


class Block(msgspec.Struct, omit_defaults=True, gc=False):
    kind: str  # prompt, message, thought, log, tool, plan, note, output or error
    index: int
    version: int
    text: str = ""
    title: str = ""
    status: str = ""
    diffs: list[dict[str, str]] = []
    fence: str = ""  # the line that opened the code in which a message's block begins
    markup: list[MarkupElement | str] = []  # a message's text, as Markdown


class Transcript:
    def __init__(self) -> None:
        self.version = 0
        self.files: dict[str, None] = {}  # those that its tools changed, in order
        self._blocks: list[Block] = []
        self._calls: dict[str, int] = {}  # the index of each tool call's block
        self._tools: dict[int, Json] = {}

    @property
    def last_words(self) -> str:
        last = self._blocks[-1] if self._blocks else None
        if last is None or last.kind == "prompt":
            return ""
        if last.index in self._tools:
            return tool_title(self._tools[last.index])[:200]
        text = _as_printed(last.text) if last.kind == "log" else last.text
        return text[-200:].strip().rpartition("\n")[2]

    def has_said(self, output: object) -> bool:
        """Whether an output only repeats the agent's reply."""
        return isinstance(output, str) and any(block.kind == "message" for block in self._blocks)

    def page(self, since: int, before: int | None) -> list[Block]:
        """The latest blocks that changed after a version, or those just ahead of an index."""
        if before is not None:
            blocks = self._blocks[max(before - _PAGE, 0) : before]
        else:
            blocks = [block for block in self._blocks if block.version > since][-_PAGE:]
        return [self._written_out(block) for block in blocks]

    def add(self, kind: str, text: str) -> Block:
        self.version += 1
        block = Block(kind, len(self._blocks), self.version, _clipped(text))
        self._blocks.append(block)
        return block

    def write(self, kind: str, text: str) -> None:
        for start in range(0, len(text), _BLOCK_CHARACTERS):
            last = self._blocks[-1] if self._blocks else None
            if last is None or last.kind != kind:
                last = self.add(kind, "")
            last.text += text[start : start + _BLOCK_CHARACTERS]
            self._touch(last)
            if len(last.text) > _BLOCK_CHARACTERS:
                # A cut between paragraphs keeps a list or a table whole.
                head, newline, rest = last.text.rpartition("\n\n" if kind == "message" else "\n")
                if not head:
                    head, newline, rest = last.text.rpartition("\n")
                if newline or len(rest) > _LONGEST:
                    last.text, rest = (head + newline, rest) if newline else (rest, "")
                    self.add(kind, rest).fence = _open_fence(last) if kind == "message" else ""

    def see_update(self, update: Json) -> None:
        match update.get("sessionUpdate"):
            case "agent_message_chunk":
                kind = dig(update, "content", "type")
                self.write("message", chunk_text(update) if kind == "text" else f"[{kind}]")
            case "agent_thought_chunk":
                self.write("thought", chunk_text(update))
            case "tool_call" | "tool_call_update":
                self._see_tool(update)
            case "plan":
                lines = [
                    f"{'✓' if entry.get('status') == 'completed' else '○'} {entry.get('content')}"
                    for entry in as_objects(update.get("entries"))
                ]
                self.add("plan", "\n".join(lines))

    def see_frame(self, frame: Json) -> None:
        if frame.get("method") == "session/prompt":
            parts = as_objects(dig(frame, "params", "prompt"))
            self.write("prompt", "\n".join(str(p.get("text", f"[{p.get('type')}]")) for p in parts))

    def _see_tool(self, update: Json) -> None:
        if (index := self._calls.get(name := str(update.get("toolCallId")))) is None:
            index = self._calls[name] = self.add("tool", "").index
            self._tools[index] = {}
        tool = self._tools[index]
        for key, value in update.items():
            if value is not None:
                tool[key] = value
        if "_meta" in update and (printed := dig(update, "_meta", "terminal_output", "data")):
            tool["_printed"] = f"{tool.get('_printed', '')}{printed}"[: _LONGEST + 1]
        # A call's last update may replace its diffs with a word that it is done.
        if "content" in update and (
            diffs := [part for part in as_objects(update["content"]) if part.get("type") == "diff"]
        ):
            tool["_diffs"] = diffs
        if tool.get("status") == "completed" and ("_diffs" in tool or tool.get("kind") in _EDITS):
            places = (*as_objects(tool.get("locations")), *as_objects(tool.get("_diffs")))
            self.files |= {str(place.get("path")): None for place in places}
        self._touch(self._blocks[index])

    def _written_out(self, block: Block) -> Block:
        """Tool calls are put into words only when read: most of a long run's never are."""
        if block.kind in ("log", "error"):
            return msgspec.structs.replace(block, text=_as_printed(block.text))
        if (tool := self._tools.get(block.index)) is None:
            return msgspec.structs.replace(block)
        parts = [part for part in as_objects(tool.get("content")) if part.get("type") != "diff"]
        diffs = as_objects(tool.get("_diffs"))
        return msgspec.structs.replace(
            block,
            title=tool_title(tool),
            status=str(tool.get("status", "pending")),
            text=_clipped(tool_output({**tool, "content": parts})),
            diffs=[{"path": str(diff.get("path")), "patch": _patch(diff)} for diff in diffs],
        )

    def _touch(self, block: Block) -> None:
        block.version = self.version = self.version + 1


def with_markup(blocks: list[Block]) -> list[Block]:
    """Give it the copies that `page` returns, and it may run on another thread."""
    for block in blocks:
        if block.kind == "message":
            block.markup = markdown_tree(f"{block.fence}\n{block.text}")
    return blocks


def _as_printed(text: str) -> str:
    """Plain text, in which a progress bar that redraws its line shows only its last state."""
    lines = _ESCAPES.sub("", text).split("\n")
    return inert("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))


def _open_fence(block: Block) -> str:
    opening, marks = "", ""
    for found in _FENCE.finditer(f"{block.fence}\n{block.text}"):
        if not opening:
            opening, marks = found[0].lstrip(), found[1]
        elif found[1].startswith(marks) and not found[2].strip():
            opening = ""
    return opening


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return pretty_json(value)


def _patch(diff: Json) -> str:
    old, new = (str(diff.get(side) or "") for side in ("oldText", "newText"))
    if len(old) + len(new) > _DIFFED_CHARACTERS:
        return f"@@ too large to compare: {len(old):,} characters became {len(new):,} @@"
    lines = difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="")
    return _clipped("\n".join(list(lines)[2:]))


def _clipped(text: str) -> str:
    if len(text) <= _LONGEST:
        return text
    return f"{text[:_LONGEST]}\n… `acpq runs watch RUN --format events` has the rest"
