"""The `repo=`, `workspace=` and `pool=` of a node or a fork."""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from acpq.config.places import check_name, parse_remote
from acpq.errors import FlowError, UsageError
from acpq.flows.context import Context
from acpq.wire.placement import Placement

Repo = str | os.PathLike[str]


class PlacementOptions(TypedDict, total=False):
    repo: Repo | Callable[[Context], Repo | None] | None
    workspace: str | Callable[[Context], str | None] | None
    pool: str | Callable[[Context], str | None] | None


NAMES = ("repo", "workspace", "pool")


def placement_of(options: Mapping[str, Any], whose: str) -> Placement | None:
    given = {name: options[name] for name in NAMES if options.get(name) is not None}
    if "workspace" in given and len(given) > 1:
        other = min(given.keys() - {"workspace"})
        raise FlowError(f"{whose} has both workspace= and {other}=; keep one")
    try:
        checked = {
            name: str(parse_remote(value, what)) if name == "repo" else check_name(value, what)
            for name, value in given.items()
            if not callable(value) and (what := f"the {name}= of {whose}")
        }
    except UsageError as error:
        raise FlowError(str(error)) from None
    if len(checked) < len(given):
        return Placement(is_computed=True)
    return (
        Placement(checked.get("pool"), checked.get("workspace"), checked.get("repo"))
        if given
        else None
    )
