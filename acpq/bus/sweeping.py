"""Helpers for cleanup passes over stored data, where one error must not stop the pass."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import TypeVar

import msgspec

from acpq.bus.consumers import open_reader
from acpq.bus.jetstream import StoredMessage
from acpq.bus.layout import JOURNAL, Stream
from acpq.bus.records import index
from acpq.bus.records.heads import EntryHead
from acpq.bus.store import Store
from acpq.errors import AcpqError, BrokerError
from acpq.wire.messages import run_journal
from acpq.wire.runs import RunHead

T = TypeVar("T")

log = logging.getLogger("acpq.cleaning")


@contextmanager
def skipping_on_error(what: str) -> Iterator[None]:
    """Log an error and go on. The next sweep tries again."""
    try:
        yield
    except Exception as error:
        is_expected = isinstance(error, AcpqError | OSError)
        log.warning("could not clean %s: %s", what, error, exc_info=not is_expected)


async def stored_messages(
    store: Store, stream: Stream, pattern: str, after: int = 0
) -> list[StoredMessage]:
    """Not yet decoded, so that the caller can skip a damaged message."""
    found = []
    if await store.js.first(stream, pattern, after):
        async with open_reader(store.js, stream, pattern, after) as reader:
            while stored := await reader.next(follow=False):
                found.append(stored)
    return found


async def used_by_runs(
    store: Store, names: Collection[str], name_in: Callable[[RunHead], str | None]
) -> set[str]:
    """The subset of `names` that stored runs still need."""
    used: set[str] = set()
    async with aclosing(index.oldest_first(store)) as runs:
        async for run in runs:
            if last := await store.js.last(JOURNAL, run_journal(run)):
                kind = EntryHead[RunHead]
                used |= await used_by(store, last, kind, names, lambda entry: name_in(entry.head))
    return used


async def used_by(
    store: Store,
    stored: StoredMessage,
    kind: type[T],
    names: Collection[str],
    name_in: Callable[[T], str | None],
) -> set[str]:
    """The subset of `names` that a message needs.

    A message that cannot be decoded may be readable by another version of acpq, so it keeps every
    name that occurs in its text.
    """
    try:
        name = name_in(await store.decode(stored, kind))
        return {name} if name and name in names else set()
    except BrokerError:
        raise
    except AcpqError:
        body = stored.body
        with suppress(AcpqError, msgspec.DecodeError):
            body = await store.body(stored)
        return {name for name in names if name.encode() in body}
