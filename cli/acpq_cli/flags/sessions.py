"""What the commands on saved sessions share."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import dataclass, fields
from typing import Annotated, TypeVar, get_args

from acpq.client.client import Client
from acpq.client.sessions.handle import Session
from acpq.errors import UsageError
from acpq_cli.flags.common import RunFlags, ScopeFlags, text
from acpq_cli.parsing.parameters import Argument
from acpq_cli.render.streams import notice

T = TypeVar("T")

Name = Annotated[str | None, text("A named session.", "-s", "--session", "--name", metavar="NAME")]


def _unlisted(flags: type[T]) -> type[T]:
    """Keep all but the flags of `ScopeFlags` out of the help."""
    for field in fields(RunFlags)[len(fields(ScopeFlags)) :]:
        kind, option = get_args(field.type)
        option = copy(option)
        option.settings = option.settings | {"hidden": True}
        flags.__annotations__[field.name] = Annotated[kind, option]
    return flags


@dataclass
@_unlisted
class SessionLookupFlags(RunFlags):
    """Scripts give every verb the same flags, so one that starts no agent takes them too."""


@dataclass
class SessionNameFlags:
    session_name: Annotated[
        str | None, Argument(metavar="[NAME]", help="A session's name or id.", show_default=False)
    ] = None
    flag: Name = None

    @property
    def name(self) -> str | None:
        if self.session_name is not None and self.flag is not None:
            raise UsageError("the session is named twice; keep one name")
        return self.flag if self.session_name is None else self.session_name


@asynccontextmanager
async def opened(
    name: str | None, scope: ScopeFlags, *, or_closed: bool = False
) -> AsyncIterator[Session]:
    agent = scope.chosen_agent()
    async with Client(on_notice=notice) as client:
        yield await client.sessions.get(name, agent=agent, **scope.where(), or_closed=or_closed)
