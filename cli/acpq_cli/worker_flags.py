"""A worker's flags, which `acpq worker` and `acpq up` share."""

from dataclasses import dataclass
from typing import Annotated, Any

from acpq_cli.parameters import Option


@dataclass
class WorkerFlags:
    name: Annotated[str | None, Option(help="How listings name it. [the host name]")] = None
    slots: Annotated[
        int | None, Option(min=1, max=10_000, metavar="N", help="Steps at a time. [8]")
    ] = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}
