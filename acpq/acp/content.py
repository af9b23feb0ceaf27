"""Building, checking and reading ACP content blocks."""

from acpq.acp.frames import Json, as_object, dig
from acpq.errors import UsageError
from acpq.util.jsontext import to_json
from acpq.util.limits import PROMPT_BYTES

Prompt = str | list[Json]

_FIELDS = {
    "text": ("text",),
    "image": ("data", "mimeType"),
    "audio": ("data", "mimeType"),
    "resource_link": ("uri", "name"),
    "resource": (),
}
# The capability that an agent needs for each kind of block.
CAPABILITIES = {"image": "image", "audio": "audio", "resource": "embeddedContext"}


def encode_prompt(prompt: object) -> bytes:
    """A prompt as a JSON list of checked content blocks."""
    blocks = [text_block(prompt)] if isinstance(prompt, str) else prompt
    if not isinstance(blocks, list):
        raise UsageError(
            f"a prompt is a string or a list of content blocks, not {type(prompt).__name__}"
        )
    check_blocks(blocks)
    if not any(block["type"] != "text" or block["text"].strip() for block in blocks):
        raise UsageError("the prompt is empty; give some text")
    return to_json(blocks, "the prompt", PROMPT_BYTES)


def check_blocks(blocks: object) -> list[Json]:
    if not isinstance(blocks, list):
        raise UsageError("the prompt is no list; give a list of content blocks")
    for number, block in enumerate(blocks, 1):
        _check_block(number, as_object(block))
    return blocks


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def prompt_text(blocks: list[Json]) -> str:
    """The prompt as readable text. A block that is not text shows as `[image]` or the like."""
    return "\n".join(
        block["text"] if block.get("type") == "text" else f"[{block.get('type')}]"
        for block in blocks
    )


def chunk_text(update: Json) -> str:
    text = content.get("text") if isinstance(content := update.get("content"), dict) else None
    return text if isinstance(text, str) else ""


def _check_block(number: int, block: Json) -> None:
    kind = block.get("type")
    if not isinstance(kind, str) or kind not in _FIELDS:
        raise UsageError(f"content block {number} needs a type, one of {', '.join(_FIELDS)}")
    for field in _FIELDS[kind]:
        if not isinstance(block.get(field), str):
            raise UsageError(f"content block {number}, of type {kind}, needs the string {field!r}")
    if kind == "resource" and not isinstance(dig(block, "resource", "uri"), str):
        raise UsageError(f"content block {number}, of type resource, needs resource.uri")
