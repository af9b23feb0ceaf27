"""JSON that a command is given, inline or in a file."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from acpq.errors import UsageError
from acpq.util.jsontext import from_json
from acpq.util.limits import OUTPUT_BYTES
from acpq.util.text import decode_text, read_text
from acpq_cli.flags.common import text


@dataclass
class JsonInput:
    input_json: Annotated[str | None, text("The input, as JSON.", metavar="JSON")] = None
    input_file: Annotated[
        str | None, text("Read the input from a file; - is stdin.", metavar="FILE")
    ] = None

    def read(self, default: object) -> object:
        if self.input_json is not None and self.input_file is not None:
            raise UsageError("--input-json and --input-file exclude each other; keep one")
        if self.input_json is not None:
            return from_json(self.input_json, "--input-json")
        if self.input_file == "-":
            content = sys.stdin.buffer.read(OUTPUT_BYTES + 1)
            return from_json(decode_text(content, "the input", OUTPUT_BYTES), "the input on stdin")
        if self.input_file is not None:
            path = Path(self.input_file)
            return from_json(read_text(path, "the input", OUTPUT_BYTES), self.input_file)
        return default
