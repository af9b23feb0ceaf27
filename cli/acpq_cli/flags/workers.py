"""A worker's flags, which `acpq worker` and `acpq up` share."""

import os
from dataclasses import dataclass
from typing import Annotated, Any

from acpq.config.places import check_name
from acpq.errors import AcpqError, UsageError
from acpq.wire.graph import SandboxMode
from acpq_cli.parsing.parameters import Option


@dataclass
class WorkerFlags:
    name: Annotated[str | None, Option(help="The worker's name. [the host name]")] = None
    slots: Annotated[
        int | None, Option(min=1, max=10_000, metavar="N", help="How many steps run at once. [8]")
    ] = None
    pool: Annotated[
        list[str] | None, Option(metavar="NAME", help="A pool to serve; repeatable. [default]")
    ] = None
    workspace: Annotated[
        list[str] | None,
        Option(metavar="NAME=DIR", help="A directory that runs may use; repeatable."),
    ] = None
    sandbox: Annotated[
        SandboxMode | None, Option(help="The minimum sandbox, even if a job asks for less.")
    ] = None

    def given(self) -> dict[str, Any]:
        if self.sandbox == "strict":
            _require_bubblewrap()
        self.pool = [check_name(name, "--pool") for name in self.pool or ()] or None
        self.workspace = _workspaces(self.workspace or []) or None
        return {name: value for name, value in vars(self).items() if value is not None}


def _require_bubblewrap() -> None:
    """A worker that cannot confine would take jobs only to fail them."""
    from acpq_worker.sandbox.bubblewrap import (
        BubblewrapError,
        fetch_bubblewrap,
        installed_bubblewrap,
    )

    try:
        if not installed_bubblewrap():
            fetch_bubblewrap()
    except BubblewrapError as error:
        raise AcpqError(f"a strict sandbox cannot start: {error}") from error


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
