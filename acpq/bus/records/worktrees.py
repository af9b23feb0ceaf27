"""A run's worktrees as its journal has them, and which of their changes have been dealt with."""

import re

from msgspec import Struct

from acpq.bus.layout import JOURNAL, STATE
from acpq.bus.records import signals
from acpq.bus.records.continuations import continuation_at
from acpq.bus.store import Store
from acpq.util.ids import retry_id
from acpq.wire.messages import run_journal
from acpq.wire.runs import AttemptFinished, RunRecord
from acpq.wire.worktrees import Worktree

DISCARDS = "applied.*.*.discarded"


class _WorktreeEntry(Struct):
    records: list[RunRecord] = []


async def read_worktrees(store: Store, run: str) -> list[Worktree]:
    """Each worktree as its last step left it, in item order."""
    found: dict[str, Worktree] = {}
    for entry in await store.read_all(JOURNAL, run_journal(run), _WorktreeEntry):
        for record in entry.value.records:
            if isinstance(record, AttemptFinished) and (saved := record.result.worktree):
                known = found.setdefault(saved.item, saved)
                found[saved.item] = known if saved.is_behind(known) else saved
    return [found[item] for item in sorted(found, key=_item_order)]


async def mark_applied(store: Store, worktree: Worktree) -> None:
    await store.js.append(STATE, _key(worktree), b"", expected=0)
    await mark_settled(store, worktree)


async def mark_discarded(store: Store, worktree: Worktree) -> None:
    await store.js.append(STATE, f"{_key(worktree)}.discarded", b"", expected=0)
    await mark_settled(store, worktree)
    await signals.announce_cleaning(store)


async def discard_changes(store: Store, run: str) -> None:
    for worktree in await read_worktrees(store, run):
        if worktree.has_changes:
            await mark_discarded(store, worktree)


async def mark_settled(store: Store, worktree: Worktree) -> None:
    """These changes, and those that led to them, no longer keep a run from being cleaned."""
    await store.js.append(STATE, _superseded_key(worktree), b"", expected=0)
    for earlier in await _earlier_states(store, worktree):
        await store.js.append(STATE, _superseded_key(earlier), b"", expected=0)


async def applied_before(store: Store, worktree: Worktree) -> list[Worktree]:
    """The applied states of the worktree that a continuation has gone on from, newest first."""
    *earlier, _ = await _states_up_to(store, worktree)
    states = (state for of_turn in reversed(earlier) for state in reversed(of_turn))
    return [state for state in states if await is_applied(store, state)]


async def _earlier_states(store: Store, worktree: Worktree) -> list[Worktree]:
    return [state for of_turn in await _states_up_to(store, worktree) for state in of_turn]


async def _states_up_to(store: Store, worktree: Worktree) -> list[list[Worktree]]:
    """The same worktree as earlier runs left it.

    There is a list for the first run and its retries, and another for each continuation and its.
    """
    run, states = worktree.first_run, [list[Worktree]()]
    while True:
        following = retry_id(run)
        is_retried = await store.js.last(JOURNAL, run_journal(following)) is not None
        if not is_retried:
            following = await continuation_at(store, worktree.first_run, worktree.item, len(states))
            if not await store.js.last(JOURNAL, run_journal(following)):
                return states
        for state in await read_worktrees(store, run):
            if state.item == worktree.item and state.latest:
                if _key(state) == _key(worktree):
                    return states
                states[-1] += [state] if state.has_changes else []
        run = following
        states += [] if is_retried else [[]]


async def is_applied(store: Store, worktree: Worktree) -> bool:
    return await store.js.last(STATE, _key(worktree)) is not None


async def is_discarded(store: Store, worktree: Worktree) -> bool:
    return await store.js.last(STATE, f"{_key(worktree)}.discarded") is not None


async def has_unapplied_changes(store: Store, run: str) -> bool:
    for worktree in await read_worktrees(store, run):
        is_settled = not worktree.has_changes or await is_applied(store, worktree)
        if not is_settled and not await store.js.last(STATE, _superseded_key(worktree)):
            return True
    return False


def _key(worktree: Worktree) -> str:
    # The first run of a chain of retries is the last to be cleaned.
    assert worktree.latest is not None
    return f"applied.{worktree.first_run}.{worktree.latest.commit}"


def _superseded_key(worktree: Worktree) -> str:
    return f"{_key(worktree)}-superseded"


def _item_order(item: str) -> list[tuple[str, int, int]]:
    """A part is a branch's `INDEX` or `FORK.INDEX`, a word of a key, or `NODE.VISIT`."""
    order = []
    for part in filter(None, re.split("[-+@]", item)):
        first, _, last = part.partition(".")
        if first.isdecimal():
            order.append(("", int(first) if last else 1, int(last or first)))
        else:
            order.append((first, int(last or 1), 0))
    return order
