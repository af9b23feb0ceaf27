"""Telling the cluster that a person watches, so that no notification is sent."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext

from acpq.client.client import Client
from acpq_cli.render.streams import err


def watched_by_person(
    client: Client, followed: str
) -> AbstractAsyncContextManager[Callable[[], None]]:
    """Like `Notifications.following`, on a terminal. A script that follows is not a person."""
    if err.is_terminal:
        return client.notifications.following(followed)
    return nullcontext(lambda: None)
