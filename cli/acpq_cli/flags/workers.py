"""A worker's flags, which `acpq worker` and `acpq up` share."""

import os
from dataclasses import dataclass
from typing import Annotated, Any

from acpq.errors import UsageError
from acpq.places import check_name
from acpq_cli.parameters import Option


@dataclass
class WorkerFlags:
    name: Annotated[str | None, Option(help="How listings name it. [the host name]")] = None
    slots: Annotated[
        int | None, Option(min=1, max=10_000, metavar="N", help="Steps at a time. [8]")
    ] = None
    pool: Annotated[
        list[str] | None, Option(metavar="NAME", help="A pool to serve; repeatable. [default]")
    ] = None
    workspace: Annotated[
        list[str] | None, Option(metavar="NAME=DIR", help="A directory to offer; repeatable.")
    ] = None

    def given(self) -> dict[str, Any]:
        self.pool = [check_name(name, "--pool") for name in self.pool or ()] or None
        self.workspace = _workspaces(self.workspace or []) or None
        return {name: value for name, value in vars(self).items() if value is not None}


def _workspaces(given: list[str]) -> list[str]:
    directories: dict[str, str] = {}
    for each in given:
        name, _, directory = each.partition("=")
        if not directory:
            raise UsageError(f"--workspace cannot be {each!r}; write NAME=DIR")
        if check_name(name, "a workspace's name") in directories:
            raise UsageError(f"two workspaces are named {name}; rename one")
        directories[name] = os.path.realpath(os.path.expanduser(directory))
        if not os.path.isdir(directories[name]):
            raise UsageError(f"the directory {directories[name]} does not exist; check --workspace")
    return [f"{name}={directory}" for name, directory in directories.items()]
