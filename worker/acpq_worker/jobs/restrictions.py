"""What a role's turn may not do, in the form that the sandbox and the approver need."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class TurnRestrictions:
    read_only_root: Path | None  # the project, if the role may not change it
    tools: tuple[str, ...]
    own_directory: Path  # the role can always keep notes there, and run the tool that is there
    approves_own_directory: bool  # without asking, although the rest of the turn is asked about
    refusals: int = 0
    asked_calls: set[str | None] = field(default_factory=set)
