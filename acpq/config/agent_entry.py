"""An agent as the `agents` setting defines it."""

from typing import Annotated

from msgspec import Meta, Struct


class AgentEntry(Struct, frozen=True, rename="camel", omit_defaults=True):
    argv: tuple[str, ...] = ()
    command: str | None = None
    args: tuple[str, ...] = ()
    version: Annotated[str, Meta(pattern=r"^[0-9A-Za-z][\w.+-]*$")] | None = None
    drain: float | None = None
    one_session: bool | None = None
    services: bool | None = None
