"""Users' TOML."""

import tomllib
from pathlib import Path
from typing import Any

from acpq.errors import UsageError
from acpq.util.limits import MIB
from acpq.util.text import read_text


def read_toml(path: Path, what: str) -> dict[str, Any]:
    return from_toml(read_text(path, what, MIB), str(path))


def from_toml(text: str, what: str) -> dict[str, Any]:
    try:
        content = tomllib.loads(text)
        repr(content)  # Raises for an integer too long to print, which would break error messages.
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{what} is not valid TOML: {error}; correct it") from None
    return content
