"""An agent as the `agents` setting defines it."""

from msgspec import Struct


class AgentEntry(Struct, frozen=True, rename="camel", omit_defaults=True):
    argv: tuple[str, ...] = ()
    command: str | None = None
    args: tuple[str, ...] = ()
    drain: float | None = None
    one_session: bool | None = None
    services: bool | None = None
