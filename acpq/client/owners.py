"""Whose a run, a loop or a session is. An owner is a label, and grants or denies nothing."""

import os
from typing import NamedTuple

from acpq.client.connection import ClientConnection, user_at_host
from acpq.errors import UsageError
from acpq.util.text import inert, one_line, well_formed

_LONGEST = 100


def current_owner() -> str:
    """The owner of what this process starts."""
    if label := os.environ.get("ACPQ_OWNER", "").strip():
        return checked_owner(label, "ACPQ_OWNER")
    return well_formed(user_at_host())


def checked_owner(label: str, source: str) -> str:
    if not label or label != inert(one_line(well_formed(label), _LONGEST)):
        raise UsageError(
            f"{source} cannot be {one_line(repr(label), 80)}; "
            f"give one line of at most {_LONGEST} characters, such as ann@desk"
        )
    return label


class OwnerFilter(NamedTuple):
    """Selects one owner's runs, loops or sessions, or everyone's."""

    wanted: str | None = None
    takes_unowned: bool = False

    def matches(self, owner: str | None) -> bool:
        return self.wanted in (None, owner) or (owner is None and self.takes_unowned)


def owner_filter(
    link: ClientConnection, *, mine: bool = False, owner: str | None = None
) -> OwnerFilter:
    if mine and owner is not None:
        raise UsageError("--mine and --owner exclude each other; keep one")
    if not mine and owner is None:
        return OwnerFilter()
    wanted = current_owner() if owner is None else checked_owner(owner, "--owner")
    # Earlier releases stored no owner, and a local cluster has only one user.
    return OwnerFilter(wanted, takes_unowned=bool(link.local_secret) and wanted == current_owner())
