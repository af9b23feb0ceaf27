"""Where a command's prompt comes from: its words, a file, or stdin."""

import re
import sys
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from acpq.acp.content import CAPABILITIES, Prompt, encode_prompt, text_block
from acpq.acp.frames import as_object
from acpq.errors import UsageError
from acpq.util.jsontext import from_json
from acpq.util.limits import PROMPT_BYTES
from acpq.util.text import decode_text, read_text, well_formed
from acpq_cli.flags.common import ScopeFlags, text
from acpq_cli.parsing.parameters import Argument

_KINDS = ("text", "resource_link", *CAPABILITIES)
_START_OF_BLOCKS = re.compile(rf'\[\s*\{{\s*"type"\s*:\s*"({"|".join(_KINDS)})"')


@dataclass(repr=False, eq=False)
class PromptSource:
    words: Annotated[list[str] | None, Argument(metavar="[TEXT]...", help="The prompt.")] = None
    file: Annotated[
        str | None, text("Read the prompt from a file; - is stdin.", "-f", "--file", metavar="FILE")
    ] = None

    def read(self, scope: ScopeFlags) -> Prompt:
        words = well_formed(" ".join(self.words or ())).strip()
        prompt: Prompt = words
        if self.file is not None and self.file != "-":
            path = scope.file(self.file)
            prompt = _with_words(read_text(path, "the prompt"), words, f"the prompt {path}")
        elif self.file or (not self.words and sys.stdin and not sys.stdin.isatty()):
            piped = decode_text(sys.stdin.buffer.read(PROMPT_BYTES + 1), "the prompt on stdin")
            prompt = _with_words(piped, words, "the prompt on stdin")
        if not prompt:
            raise UsageError("the prompt is empty; give it as words, with -f FILE, or on stdin")
        encode_prompt(prompt)
        return prompt


def _with_words(content: str, words: str, what: str) -> Prompt:
    content = content.strip()
    if (blocks := _blocks_in(content, what)) is None:
        if not content or not words:
            return content or words
        blocks = [text_block(content)]
    return [*blocks, text_block(words)] if words else blocks


def _blocks_in(content: str, what: str) -> list[Any] | None:
    """None for text, and for JSON that is something to tell the agent."""
    try:
        items = msgspec.json.decode(content, type=list[Any])
    except (msgspec.DecodeError, RecursionError):
        # Sent as text, a damaged image would cost a great many tokens.
        is_meant = _START_OF_BLOCKS.match(content) and content.endswith("]")
        return from_json(content, what) if is_meant else None
    return items if any(as_object(item).get("type") in _KINDS for item in items) else None
