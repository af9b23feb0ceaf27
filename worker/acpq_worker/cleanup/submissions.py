"""Removing what came with runs that are long over: environments, flow bundles and packages."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

import anyio
import anyio.to_thread

from acpq.bus.layout import SNAPSHOTS
from acpq.bus.records import loops
from acpq.bus.store import Store
from acpq.bus.sweeping import skipping_on_error, stored_messages, used_by, used_by_runs
from acpq.config.home import Home
from acpq.config.timing import Timing
from acpq.flows.packages.environments import remove_unused_environments
from acpq.wire.loops import loop_journal
from acpq.wire.outcomes import FINAL
from acpq.wire.runs import RunHead

# An unpacked bundle is kept at least this long, so that no running step loses its files.
_LEAST_BUNDLE_SECONDS = 7 * 86400.0


async def clean_submissions_forever(home: Home, store: Store, timing: Timing) -> None:
    while timing.retention:
        await anyio.sleep(min(timing.sweep, timing.lease))
        with skipping_on_error("submitters' environments"):
            await _remove_environments(
                home, store, time.time() - max(timing.retention, timing.lease)
            )
        with skipping_on_error("flows' code"):
            age = max(timing.retention, _LEAST_BUNDLE_SECONDS)
            for bundle in _unused_since(home.directory("bundles"), time.time() - age):
                with skipping_on_error(str(bundle)):
                    await anyio.to_thread.run_sync(_remove_bundle, bundle)
        with skipping_on_error("flows' packages"):
            await anyio.to_thread.run_sync(remove_unused_environments, home)
        await anyio.sleep(max(timing.sweep - timing.lease, 0))


async def _remove_environments(home: Home, store: Store, horizon: float) -> None:
    directory = home.directory("environments")
    if names := {path.stem for path in _unused_since(directory, horizon)}:
        unneeded = names - await _environments_in_use(store, names)
        for path in _unused_since(directory, horizon):
            if path.stem in unneeded:
                with skipping_on_error(str(path)):
                    path.unlink(missing_ok=True)


async def _environments_in_use(store: Store, names: set[str]) -> set[str]:
    def of_loop(snapshot: loops.LoopSnapshot) -> str | None:
        return None if snapshot.head.ended else snapshot.head.plan.spec.options.environment

    def of_run(head: RunHead) -> str | None:
        return None if head.status in FINAL else head.environment

    needed: set[str] = set()
    for stored in await stored_messages(store, SNAPSHOTS, loop_journal("*")):
        needed |= await used_by(store, stored, loops.LoopSnapshot, names, of_loop)
    return needed | await used_by_runs(store, names, of_run)


def _unused_since(directory: Path, horizon: float) -> list[Path]:
    unused = []
    for path in directory.iterdir():
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < horizon:
                unused.append(path)
    return unused


def _remove_bundle(bundle: Path) -> None:
    # Rename it first, so that a half-deleted bundle is never taken for a whole one.
    shutil.rmtree(bundle.rename(bundle.with_name(f".{bundle.name.lstrip('.')}")))
