"""The demo agent: two chores that it really does, and a stand-in answer for a JSON Schema."""

import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from acpq.testing.agent.turn import ScriptedTurn
from acpq.testing.agent.wire import Json

NOTICE = "This is acpq's scripted demo agent; no model is involved."
CHUNK_SECONDS = 0.01
ECHO_LENGTH = 80

_CHORE = re.compile(
    r"Save\s+a\s+copy\s+of\s+`([^`]+)`\s+as\s+`([^`]+)`|Summarize\s+`([^`]+)`\s+in\s+`([^`]+)`",
    re.IGNORECASE,
)
_FORMATS = {
    "date-time": "2000-01-01T00:00:00Z",
    "date": "2000-01-01",
    "time": "00:00:00Z",
    "duration": "PT0S",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "decimal": "0",
}


class Chore(NamedTuple):
    verb: str  # "copy" or "summarize"
    source: str
    target: str

    def content(self, cwd: Path) -> bytes:
        original = (cwd / self.source).read_bytes()
        if self.verb == "copy":
            return original
        return summary(original.decode("utf-8-sig", errors="replace")).encode()

    def save(self, cwd: Path, content: bytes) -> None:
        (cwd / self.target).parent.mkdir(parents=True, exist_ok=True)
        (cwd / self.target).write_bytes(content)

    def report(self) -> str:
        if self.verb == "copy":
            return f"I saved a copy of `{self.source}` as `{self.target}`."
        return f"I summarized `{self.source}` in `{self.target}`."


def chores_in(prompt: str) -> list[Chore]:
    return [
        Chore("copy", found[1], found[2]) if found[1] else Chore("summarize", found[3], found[4])
        for found in _CHORE.finditer(prompt)
    ]


def summary(text: str) -> str:
    """The title (the first line), and the first sentence of the prose below it."""
    title, *lines = text.strip().splitlines() or [""]
    markup = ("#", "![", "[![", "<", "===", "---")
    prose = "\n".join("" if line.startswith(markup) else line.strip() for line in lines)
    paragraph = " ".join(prose.strip().split("\n\n")[0].split())
    sentence = re.split(r"(?<=[.!?])\s", paragraph, maxsplit=1)[0]
    return f"# {title.lstrip('# ')}\n\n{sentence}\n"


def json_answer(prompt: str) -> str | None:
    """A fenced instance of the JSON Schema that ends the prompt, if one does."""
    _, fence, rest = prompt.rstrip().rpartition("\n```json")
    if not fence or not rest.endswith("```"):
        return None
    try:
        schema = json.loads(rest.removesuffix("```"))
        instance = minimal_instance(schema, schema)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None  # Some other JSON: it is only part of the prompt.
    return f"```json\n{json.dumps(instance)}\n```"


def minimal_instance(schema: Json, root: Json) -> Any:
    if "$ref" in schema:
        target = root
        for part in schema["$ref"].split("/")[1:]:
            target = target[part]
        return minimal_instance(target, root)
    if "const" in schema:
        return schema["const"]
    if "enum" in schema:
        return schema["enum"][0]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        # Choosing null ends the recursion of a type that contains itself.
        return None if {"type": "null"} in choices else minimal_instance(choices[0], root)
    kind = schema.get("type")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            properties = schema.get("properties", {})
            names = schema.get("required", [])
            return {name: minimal_instance(properties.get(name, {}), root) for name in names}
        case "array":
            items = schema.get("prefixItems", [])
            items = items + [schema.get("items", {})] * (schema.get("minItems", 0) - len(items))
            return [minimal_instance(item, root) for item in items]
        case "string":
            text = "demo".ljust(schema.get("minLength", 0), "o")[: schema.get("maxLength")]
            return _FORMATS.get(schema.get("format", ""), text)
        case "integer" | "number":
            return _number_nearest_zero(schema)
        case "boolean":
            return False
    if schema is root and kind is None and schema:
        raise ValueError("not a schema")
    return None


def _number_nearest_zero(schema: Json) -> float:
    low: float = max(schema.get(key, -math.inf) for key in ("minimum", "exclusiveMinimum"))
    high: float = min(schema.get(key, math.inf) for key in ("maximum", "exclusiveMaximum"))
    excluded = (schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum"))
    nearest = round(min(max(0, low), high))
    for number in (nearest, nearest + 1, nearest - 1):
        if low <= number <= high and number not in excluded:
            return number
    return (low + high) / 2


def play_demo(turn: ScriptedTurn) -> None:
    _stream(turn, f"{NOTICE}\n")
    chores = chores_in(turn.prompt)
    for chore in chores:
        _stream(turn, f"{_do(turn, chore)}\n")
    if answer := json_answer(turn.prompt):
        turn.say(f"{answer}\n")
    elif not chores:
        _echo(turn)


def _do(turn: ScriptedTurn, chore: Chore) -> str:
    cwd = Path(turn.session.cwd)
    call = turn.start_tool(f"Read {chore.source}", "read", chore.source)
    try:
        content = chore.content(cwd)
        turn.finish_tool(call, "completed")
        call = turn.start_tool(f"Write {chore.target}", "edit", chore.target)
        if not turn.ask(call).startswith("allow"):
            turn.finish_tool(call, "failed")
            return f"Permission to write `{chore.target}` was refused, so I wrote nothing."
        chore.save(cwd, content)
    except OSError as error:
        turn.finish_tool(call, "failed", str(error))
        return f"I could not {chore.verb} `{chore.source}`: {error}."
    turn.finish_tool(call, "completed")
    return chore.report()


def _echo(turn: ScriptedTurn) -> None:
    turn.finish_tool(turn.start_tool("Read the prompt", "think", None), "completed")
    excerpt = " ".join(turn.prompt[: ECHO_LENGTH + 1].split())
    if len(turn.prompt) > ECHO_LENGTH:
        excerpt = f"{excerpt[:ECHO_LENGTH]}..."
    _stream(turn, f'You said: "{excerpt}"\n')
    _stream(turn, 'I can do two things: "Save a copy of `A` as `B`" and "Summarize `A` in `B`".\n')


def _stream(turn: ScriptedTurn, text: str) -> None:
    for words in re.findall(r"(?:\S+\s*){1,4}", text):
        turn.say(words)
        turn.pause(CHUNK_SECONDS)
