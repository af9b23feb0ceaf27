"""What a forge tells its caller, in the same shape for every kind of forge."""

from datetime import datetime
from typing import Literal

from msgspec import Struct


class Ticket(Struct, frozen=True, kw_only=True):
    number: int
    title: str
    body: str
    url: str
    author: str  # Empty if the account is deleted, or the ticket was imported from elsewhere.
    labels: tuple[str, ...]
    is_open: bool
    created_at: datetime
    updated_at: datetime

    def has_label(self, name: str) -> bool:
        return name.casefold() in map(str.casefold, self.labels)


class PullRequest(Struct, frozen=True, kw_only=True):
    number: int
    title: str
    body: str
    url: str
    branch: str
    base: str
    commit: str
    state: Literal["open", "merged", "closed"]
    is_draft: bool
    updated_at: datetime


class ForgeComment(Struct, frozen=True, kw_only=True):
    """A comment in a conversation, a review's body, or a comment on a line of a diff."""

    id: str
    author: str
    body: str
    url: str
    created_at: datetime
    path: str | None = None
    line: int | None = None
