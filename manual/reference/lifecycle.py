"""The picture of a branch's moves, drawn from the coordinator's `MOVES`."""

from collections.abc import Iterator

from acpq_coordinator.runs.lifecycle import MOVES, Between


def blocks() -> Iterator[str]:
    arrows = [f"{_name(start)} --> {_name(end)}: {why}" for (start, end), why in MOVES.items()]
    lines = ["stateDiagram-v2", "direction LR", "[*] --> Between", *arrows, "Done --> [*]"]
    yield "# A branch's lifecycle"
    yield "```mermaid\n" + "\n    ".join(lines) + "\n```"


def _name(position: type) -> str:
    return "Between" if position is Between else position.__name__
