"""Removing what runs in pools leave: scratch directories and cached clones."""

import os
import shutil
import time
from functools import partial
from pathlib import Path

import anyio
import anyio.to_thread

from acpq.bus.layout import SNAPSHOTS
from acpq.bus.records.heads import read_head
from acpq.bus.store import Store
from acpq.bus.sweeping import skipping_on_error
from acpq.config.home import Home
from acpq.errors import UsageError
from acpq.wire.effects import JournalEntry
from acpq.wire.lanes import Lane
from acpq.wire.messages import lane_journal

_SECONDS = 300.0
# A session's directory is made before the session is saved.
_UNOWNED_SECONDS = 86400.0


def clone_limit() -> int:
    """How many bytes the cached clones may take."""
    given = os.environ.get("ACPQ_CLONES_GIB") or "10"
    if not (given.isascii() and given.isdecimal() and len(given) < 10):
        raise UsageError(f"ACPQ_CLONES_GIB cannot be {given!r}; give a whole number")
    return int(given) << 30


async def clean_pools_forever(home: Home, store: Store, limit: int) -> None:
    while True:
        await anyio.sleep(_SECONDS)
        with skipping_on_error(str(home.path)):
            await clean_pools(home, store, limit)


async def clean_pools(home: Home, store: Store, limit: int) -> None:
    for scratch in list((home.path / "scratch").glob("*")):
        with skipping_on_error(str(scratch)):
            if await _is_over(store, scratch):
                await anyio.to_thread.run_sync(partial(shutil.rmtree, scratch, ignore_errors=True))
    if (home.path / "clones").exists():
        from acpq_worker.worktrees.clone_cache import evict_old_clones

        await evict_old_clones(home, store, limit)


async def _is_over(store: Store, scratch: Path) -> bool:
    owner = scratch.name.partition("-")[0]
    if run := await read_head(store, owner):
        return run[0].cleaned
    lane = await store.read(SNAPSHOTS, lane_journal(owner), JournalEntry[None, Lane])
    if lane and (session := lane.value.head.session):
        return session.closed is not None and not lane.value.head.tickets
    return (await anyio.Path(scratch).stat()).st_mtime < time.time() - _UNOWNED_SECONDS
