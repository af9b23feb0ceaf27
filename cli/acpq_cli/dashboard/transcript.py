"""A step's events as the blocks that a person reads. No I/O."""

import difflib
from typing import Any

import msgspec

from acpq.acp.content import chunk_text
from acpq.acp.frames import Json, as_objects, dig
from acpq_cli.render.conversation import tool_output, tool_title

# A block is sent whole whenever it grows, so a long text is cut into several, between lines.
_BLOCK_CHARACTERS = 4000
_LONGEST = 20_000
_DIFFED_CHARACTERS = 200_000
_PAGE = 200
_EDITS = ("edit", "delete", "move")


class Block(msgspec.Struct, omit_defaults=True):
    kind: str  # prompt, message, thought, log, tool, plan, note, output or error
    index: int
    version: int
    text: str = ""
    title: str = ""
    status: str = ""
    diffs: list[dict[str, str]] = []


class Transcript:
    def __init__(self) -> None:
        self.version = 0
        self.files: dict[str, None] = {}  # those that its tools changed, in order
        self._blocks: list[Block] = []
        self._tools: dict[str, tuple[Block, Json]] = {}

    @property
    def last_words(self) -> str:
        last = self._blocks[-1] if self._blocks else None
        if last is None or last.kind == "prompt":
            return ""
        return (last.title or last.text[-400:].strip().rpartition("\n")[2])[:200]

    def has_said(self, output: object) -> bool:
        """Whether an output only repeats the agent's reply."""
        return isinstance(output, str) and any(block.kind == "message" for block in self._blocks)

    def page(self, since: int, before: int | None) -> list[Block]:
        """The latest blocks that changed after a version, or those just ahead of an index."""
        if before is not None:
            return self._blocks[max(before - _PAGE, 0) : before]
        return [block for block in self._blocks if block.version > since][-_PAGE:]

    def add(self, kind: str, text: str, title: str = "", status: str = "") -> Block:
        self.version += 1
        block = Block(kind, len(self._blocks), self.version, _clipped(text), title, status)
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
                head, newline, rest = last.text.rpartition("\n")
                if newline or len(rest) > _LONGEST:
                    last.text, rest = (head + newline, rest) if newline else (rest, "")
                    self.add(kind, rest)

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
        name = str(update.get("toolCallId"))
        if name not in self._tools:
            self._tools[name] = self.add("tool", ""), {}
        block, tool = self._tools[name]
        tool.update({key: value for key, value in update.items() if value is not None})
        if isinstance(printed := dig(update, "_meta", "terminal_output", "data"), str):
            tool["_printed"] = f"{tool.get('_printed', '')}{printed}"[: _LONGEST + 1]
        block.title, block.status = tool_title(tool), str(tool.get("status", "pending"))
        parts = as_objects(tool.get("content"))
        diffs = [part for part in parts if part.get("type") == "diff"]
        if diffs and "content" in update:
            block.diffs = [{"path": str(d.get("path")), "patch": _patch(d)} for d in diffs]
        words = tool_output({**tool, "content": [p for p in parts if p.get("type") != "diff"]})
        block.text = _clipped(words) or block.text
        if block.status == "completed":
            places = as_objects(tool.get("locations")) if tool.get("kind") in _EDITS else []
            self.files |= {str(each.get("path")): None for each in (*places, *block.diffs)}
            for large in ("content", "rawOutput", "_meta", "_printed"):
                tool.pop(large, None)
        self._touch(block)

    def _touch(self, block: Block) -> None:
        block.version = self.version = self.version + 1


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode()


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
