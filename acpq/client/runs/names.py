"""What a run is called in listings."""

from acpq.acp.content import Prompt, prompt_text
from acpq.errors import UsageError
from acpq.util.text import one_line, well_formed

_WIDTH = 80


def name_for(given: str | None, default: Prompt) -> str:
    """The name that the caller gave, or else the start of a prompt or of another default."""
    if given is None:
        return one_line(default if isinstance(default, str) else prompt_text(default), _WIDTH)
    if not isinstance(given, str) or not given.strip():
        raise UsageError(f"--name cannot be {given!r}; give some text, or leave it out")
    return one_line(well_formed(given).strip(), _WIDTH)
