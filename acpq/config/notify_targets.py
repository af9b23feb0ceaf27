"""An entry of the `notify` setting."""

import re
from typing import Annotated

from msgspec import Meta, Struct

from acpq.wire.notifications import NotificationEvent

_Word = Annotated[str, Meta(pattern=r"^[^\x00]*$")]
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9]*)://")


class NotifyTarget(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    url: str | None = None
    command: _Word | tuple[_Word, ...] | None = None  # a shell's line, or a program and arguments
    on: tuple[NotificationEvent, ...] = ("failed", "waiting", "paused", "budget")
    name: Annotated[str, Meta(pattern=r"^[\w .-]{1,40}$")] | None = None

    def __post_init__(self) -> None:
        # These messages never quote the target, which may hold a secret.
        if (self.url is None) == (self.command is None):
            raise ValueError('a target needs either "url" or "command"')
        if self.url is not None and not _SCHEME.match(self.url):
            raise ValueError("a target's url must start with its service, such as slack://")
        if self.command is not None and not "".join(self.command).strip():
            raise ValueError("a target's command is empty")

    @property
    def label(self) -> str:
        """What logs and the cluster call the target. It holds no secret."""
        return self.name or (self.url.partition(":")[0].lower() if self.url else "command")
