"""What a worker and a flow host say to each other, one JSON value a line."""

import signal
from typing import Any, Literal

from msgspec import Raw, Struct

from acpq.flows.context import Scene
from acpq.wire.outcomes import Failure
from acpq.wire.values import Blob

# Written to stderr after each request, so that the worker knows when it has the whole log.
END_OF_LOG = b"\0acpq: end of log\0"
# Asks a host whose time is up where its function is. It answers with `Raises`.
WHERE_SIGNAL = signal.SIGUSR2


Action = Literal["call", "parse", "accept", "accept_text", "locate_node", "locate_branch"]


class Request(Struct):
    # `call` runs the node's function, `parse` reads an agent's reply, `accept` a person's answer.
    action: Action
    graph: str
    node: str
    scene: Scene
    argument: Raw = Raw(b"null")


class Fetch(Struct, tag=True):
    """The worker answers with the blob's JSON."""

    blob: Blob


class Apply(Struct, tag=True):
    """The worker merges these items' worktrees into the step's checkout, and answers `Merged`."""

    items: list[str]


class Merged(Struct):
    files: list[str] = []
    conflicts: list[str] | None = None
    error: str | None = None


class Returns(Struct, tag=True):
    value: Raw


class Raises(Struct, tag=True):
    failure: Failure


Response = Fetch | Apply | Returns | Raises


class Ask(Struct):
    """What calling an agent's node returns."""

    prompt: list[dict[str, Any]]
    agent: str | None
    model: str | None
    cwd: str | None
    needs_parsing: bool
    # How to ask again for a reply of the right shape.
    reminder: str | None
