"""The options of a fork that say how its branches' worktrees are made."""

from collections.abc import Mapping, Sequence
from typing import Any

from acpq.config.places import check_base
from acpq.errors import FlowError, UsageError
from acpq.flows.placement import PlacementOptions
from acpq.wire.graph import ForkWorktrees

WORKTREE_NAMES = ForkWorktrees.__struct_fields__


class ForkOptions(PlacementOptions, total=False):
    setup: str | None
    base: str | None
    include: Sequence[str] | None


def fork_worktrees(options: Mapping[str, Any], fork: str, *, worktree: bool) -> ForkWorktrees:
    given = {name: options[name] for name in WORKTREE_NAMES if options.get(name) is not None}
    for name, value in given.items():
        if not worktree and not options.get("repo"):
            raise FlowError(f"{name}= is for branches with worktrees; give {fork} worktree=True")
        if name == "include":
            if not isinstance(value, list | tuple) or not all(map(_is_text, value)):
                raise FlowError(f"include= cannot be {value!r}; give a list of patterns")
            given[name] = tuple(value)
        elif not _is_text(value):
            raise FlowError(f"{name}= cannot be {value!r}; give text")
    if given.get("base") and options.get("repo"):
        raise FlowError(f"{fork} has both repo= and base=; write repo= as URL#REF")
    try:
        check_base(given.get("base", ""), "base=")
    except UsageError as error:
        raise FlowError(str(error)) from None
    return ForkWorktrees(**given)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value
