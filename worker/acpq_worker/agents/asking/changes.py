"""What an agent's module is given, and what it changes about the launch."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from acpq.acp.frames import Json, as_object
from acpq.config.agents import Substitutes
from acpq.config.home import Home, cannot_write, write_private
from acpq.errors import UsageError
from acpq.wire.outcomes import Failure
from acpq_worker.jobs.attempt import StepError

# Set for an agent that must ask before it reads, too. Such an agent gets its own process.
ASK_READS = "ACPQ_ASK_READS"

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


class PlainLaunch(NamedTuple):
    """The launch as it would be under --approve-all."""

    argv: tuple[str, ...]
    variables: Mapping[str, str]
    cwd: Path
    home: Home
    asks_reads: bool = False

    @property
    def read_variables(self) -> dict[str, str]:
        return {ASK_READS: "1"} if self.asks_reads else {}

    def write_file(self, text: str, suffix: str) -> Path:
        """A file for the agent. Its name follows its content, so a change gives a new process."""
        data = text.encode()
        path = self.home.directory("agent-files") / (hashlib.sha256(data).hexdigest()[:24] + suffix)
        try:
            if not path.exists() or path.read_bytes() != data:
                write_private(path, data)
        except OSError as error:
            raise cannot_write(path, error) from error
        return path


class LaunchChanges(NamedTuple):
    arguments: tuple[str, ...] = ()
    variables: Mapping[str, str] = {}
    substitutes: Substitutes = ()


def cannot_ask(message: str) -> StepError:
    return StepError(Failure("usage", message))


def user_home(variables: Mapping[str, str]) -> Path:
    return Path(variables.get("HOME") or Path.home())


def read_text(path: Path) -> str:
    """One of the agent's own files. A missing file is empty."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read the agent's settings in {path}: {error}") from error


def read_settings(path: Path) -> Json:
    return parse_settings(read_text(path), str(path))


def parse_settings(text: str, source: str) -> Json:
    """JSON with comments. Skipping broken settings would drop the user's denials."""
    text = _STRING_OR_COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    try:
        return as_object(json.loads(text)) if text.strip() else {}
    except ValueError as error:
        raise UsageError(f"the agent's settings in {source} are not JSON: {error}") from error


def as_strings(value: object) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [each for each in values if isinstance(each, str)]
