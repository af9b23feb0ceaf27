"""The options of a fork that say how its branches' worktrees are made."""

from collections.abc import Mapping
from typing import Any

from acpq.errors import FlowError
from acpq.flows.placement import PlacementOptions
from acpq.wire.graph import ForkWorktrees

WORKTREE_NAMES = ForkWorktrees.__struct_fields__


class ForkOptions(PlacementOptions, total=False):
    setup: str | None


def fork_worktrees(options: Mapping[str, Any], fork: str, *, worktree: bool) -> ForkWorktrees:
    given = {name: options[name] for name in WORKTREE_NAMES if options.get(name) is not None}
    for name, value in given.items():
        if not worktree and not options.get("repo"):
            raise FlowError(f"{name}= is for branches with worktrees; give {fork} worktree=True")
        if not isinstance(value, str) or "\0" in value:
            raise FlowError(f"{name}= cannot be {value!r}; give text")
    return ForkWorktrees(**given)
