"""Where a command's prompt comes from: its words, a file, or stdin."""

import sys
from dataclasses import dataclass
from typing import Annotated

import msgspec
from typer import Argument

from acpq.acp.content import Prompt, encode_prompt, text_block
from acpq.errors import UsageError
from acpq.limits import PROMPT_BYTES
from acpq.text import decode_text, read_text, well_formed
from acpq_cli.flags import Scope, text


@dataclass
class PromptSource:
    words: Annotated[list[str] | None, Argument(metavar="[TEXT]...", help="The prompt.")] = None
    file: Annotated[
        str | None, text("Read the prompt from a file; - is stdin.", "-f", "--file", metavar="FILE")
    ] = None

    def read(self, scope: Scope) -> Prompt:
        words = well_formed(" ".join(self.words or ())).strip()
        prompt: Prompt = words
        if self.file is not None and self.file != "-":
            prompt = _with_words(read_text(scope.file(self.file), "the prompt"), words)
        elif self.file or (not self.words and sys.stdin and not sys.stdin.isatty()):
            piped = decode_text(sys.stdin.buffer.read(PROMPT_BYTES + 1), "the prompt on stdin")
            prompt = _with_words(piped, words)
        if not prompt:
            raise UsageError("the prompt is empty; give it as words, with -f FILE, or on stdin")
        encode_prompt(prompt)
        return prompt


def _with_words(content: str, words: str) -> Prompt:
    content = content.strip()
    try:
        blocks = msgspec.json.decode(content, type=list[dict[str, object]])
    except (msgspec.DecodeError, RecursionError):
        blocks = []
    # Any other JSON is something to tell the agent.
    if not any("type" in block for block in blocks):
        if not content or not words:
            return content or words
        blocks = [text_block(content)]
    return [*blocks, text_block(words)] if words else blocks
