"""Deleting what a run, a session or a loop has stored."""

from collections.abc import Container

from acpq.bus.layout import (
    CLAIMS,
    EVENTS,
    INDEX,
    JOBS,
    JOURNAL,
    NOTIFICATIONS,
    OBJECTS,
    STATE,
    TRANSCRIPTS,
)
from acpq.bus.records.continuations import continuations_of
from acpq.bus.records.costs import forget_entries
from acpq.bus.records.heads import read_head
from acpq.bus.records.index import index_key
from acpq.bus.records.worktrees import has_unapplied_changes
from acpq.bus.shared_objects import delete_unheld, held_by
from acpq.bus.store import Store
from acpq.util.ids import retry_id
from acpq.wire.messages import run_journal
from acpq.wire.outcomes import FINAL
from acpq.wire.runs import RunHead

TOMBSTONES = "tombstone.*"
POLL_TOMBSTONES = "polled.*"


async def reason_to_spare(
    store: Store, run: str, head: RunHead, going: Container[str] = (), *, force: bool = False
) -> str | None:
    """Why the run must not be cleaned, if at all. `going` has the runs being cleaned with it."""
    if head.status not in FINAL:
        return "it has not ended"
    retry = None if retry_id(run) in going else await read_head(store, retry_id(run))
    if retry and not retry[0].cleaned:
        return f"its retry {retry_id(run)} uses its results"
    for later in await continuations_of(store, run):
        if later not in going:
            return f"the run {later} continues it"
    if head.has_changes and not force and await has_unapplied_changes(store, run):
        return (
            "its worktree has changes; use `acpq runs apply` or `push`, or drop them with --force"
        )
    return None


async def erase_contents(store: Store, owner: str) -> None:
    await store.remove(EVENTS, owner)
    await store.remove(TRANSCRIPTS, owner)
    await store.remove(STATE, f"unscreened.{owner}.*")
    shared = await held_by(store.js, owner)
    await store.remove(OBJECTS, f"{owner}.>")
    for digest in shared:
        await delete_unheld(store.js, digest)


async def erase_run(store: Store, run: str, *, is_poll: bool = False) -> None:
    """Delete all but the journal's last entry, which is the tombstone."""
    # Delete jobs before their claims, or a redelivered job would run again.
    await store.remove(JOBS, f"*.{run}.*")
    await store.remove(CLAIMS, f"{run}.*")
    await store.remove(STATE, f"question.{run}.*")
    await store.remove(STATE, f"resume.{run}.>")
    await store.remove(STATE, f"stop.{run}.*")
    await store.remove(STATE, f"held.{run}")
    await store.remove(STATE, f"verdict.{run}.*")
    await store.remove(STATE, f"continued.{run}.>")
    await store.remove(STATE, f"applied.{run}.>")
    await store.remove(STATE, f"letter.{run}.*")
    await store.remove(STATE, f"preset.{run}")
    await store.remove(STATE, f"follower.{run}")
    await store.remove(NOTIFICATIONS, f"{run}.*")
    await store.remove(JOURNAL, run_journal(run), keep_last=True)
    await erase_contents(store, run)
    await forget_entries(store, run)  # This writes the totals, so it comes once there is room.
    mark = (POLL_TOMBSTONES if is_poll else TOMBSTONES).replace("*", run)
    await store.js.append(STATE, mark, b"", expected=0)
    # Last, so that a sweep finds a run whose cleaning was cut short.
    await store.remove(INDEX, index_key(run))
