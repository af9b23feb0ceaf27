"""Removing what came with runs that are long over: their environments and flow bundles."""

import logging
import shutil
import time
from contextlib import aclosing
from pathlib import Path

import anyio
import anyio.to_thread

from acpq.bus import cleaning, index, loops
from acpq.bus.store import Store
from acpq.errors import AcpqError
from acpq.home import Home
from acpq.timing import Timing
from acpq.wire.outcomes import FINAL

# A bundle can be fetched again, but not from under a step that is using it.
_LEAST_BUNDLE_SECONDS = 7 * 86400.0

log = logging.getLogger("acpq.worker")


async def clean_submissions_forever(home: Home, store: Store, timing: Timing) -> None:
    while timing.retention:
        await anyio.sleep(min(timing.sweep, timing.lease))
        try:
            await _remove_environments(
                home, store, time.time() - max(timing.retention, timing.lease)
            )
            age = max(timing.retention, _LEAST_BUNDLE_SECONDS)
            for bundle in _unused_since(home.directory("bundles"), time.time() - age):
                await anyio.to_thread.run_sync(_remove_bundle, bundle)
        except (AcpqError, OSError) as error:
            log.warning("could not tidy %s: %s", home.path, error)
        await anyio.sleep(max(timing.sweep - timing.lease, 0))


async def _remove_environments(home: Home, store: Store, horizon: float) -> None:
    directory = home.directory("environments")
    if _unused_since(directory, horizon):
        needed = await _environments_in_use(store)
        for path in _unused_since(directory, horizon):
            if path.stem not in needed:
                path.unlink(missing_ok=True)


async def _environments_in_use(store: Store) -> set[str | None]:
    needed = {
        loop.plan.spec.options.environment
        for loop in (await loops.read_loops(store)).values()
        if not loop.ended
    }
    async with aclosing(index.oldest_first(store)) as runs:
        async for run in runs:
            if (found := await cleaning.read_head(store, run)) and found[0].status not in FINAL:
                needed.add(found[0].environment)
    return needed


def _unused_since(directory: Path, horizon: float) -> list[Path]:
    return [path for path in directory.iterdir() if path.stat().st_mtime < horizon]


def _remove_bundle(bundle: Path) -> None:
    # Half a bundle must never stand under a bundle's name.
    shutil.rmtree(bundle.rename(bundle.with_name(f".{bundle.name.lstrip('.')}")))
