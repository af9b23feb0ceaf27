"""Cleaning runs before their retention is over."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import aclosing, contextmanager

from acpq.bus.records import cleaning, index, signals
from acpq.client.connection import ClientConnection
from acpq.client.owners import owner_filter
from acpq.errors import AcpqError, BrokerError, DeniedError, StoreFullError
from acpq.history.views import View
from acpq.wire.messages import CleanRun, run_journal
from acpq.wire.outcomes import FINAL


class CleanResult(View, frozen=True, kw_only=True):
    cleaned: list[str]
    spared: dict[str, str]  # with the reason
    left_to_others: int = 0  # finished runs of other owners, which were not named


async def clean_runs(
    link: ClientConnection,
    named: Sequence[str],
    age: float,
    *,
    dry_run: bool,
    force: bool,
    everyone: bool,
) -> CleanResult:
    store, horizon = link.store, time.time() - age
    owners, left_to_others = owner_filter(link, mine=not everyone), 0
    runs = list(named)
    if not named:
        async with aclosing(index.oldest_first(store, horizon if age else math.inf)) as stored:
            runs = [run async for run in stored]
    heads = {}
    cleaned: dict[str, None] = {}
    spared: dict[str, str] = {}
    for run in runs:
        with _spared_if_unreadable(run, spared):
            if found := await link.head(run):
                heads[run] = found
    # Newest first, because a run is spared while a retry uses its results.
    for run, (head, updated) in sorted(heads.items(), key=lambda item: -item[1][0].created):
        if head.cleaned or (age and updated > horizon) or not (named or head.status in FINAL):
            continue
        if not owners.matches(head.owner):
            if named:
                whose = f"belongs to {head.owner}" if head.owner else "has no owner"
                spared[run] = f"it {whose}; add --everyone"
            else:
                left_to_others += 1
            continue
        with _spared_if_unreadable(run, spared):
            if reason := await cleaning.reason_to_spare(
                store, run, head, going=cleaned, force=force
            ):
                spared[run] = reason
        if run in spared:
            continue
        if not dry_run:
            await _clean(link, run)
        cleaned[run] = None
    if cleaned and not dry_run:
        await signals.announce_cleaning(store)
    return CleanResult(cleaned=list(cleaned), spared=spared, left_to_others=left_to_others)


@contextmanager
def _spared_if_unreadable(run: str, spared: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except BrokerError:
        raise
    except AcpqError as error:
        spared[run] = str(error)


async def _clean(link: ClientConnection, run: str) -> None:
    try:
        await link.command(run_journal(run), CleanRun())
    except StoreFullError:
        try:
            await cleaning.erase_contents(link.store, run)  # Makes room for the command.
        except DeniedError as error:
            raise StoreFullError(
                "the broker is full, and a client may not delete from it; "
                "run this again with ACPQ_CLUSTER pointing at coordinator.json"
            ) from error
        await link.command(run_journal(run), CleanRun())
