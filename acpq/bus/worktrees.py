"""A run's worktrees as its journal has them, and which of their changes have been applied."""

from msgspec import Struct

from acpq.bus.layout import JOURNAL, STATE
from acpq.bus.store import Store
from acpq.wire.messages import run_journal
from acpq.wire.runs import Finished, Record
from acpq.wire.trees import Worktree


class _Entry(Struct):
    records: list[Record] = []


async def read_worktrees(store: Store, run: str) -> list[Worktree]:
    """Each one as its last step left it, in the order of their items."""
    found: dict[str, Worktree] = {}
    for entry in await store.read_all(JOURNAL, run_journal(run), _Entry):
        for record in entry.value.records:
            if isinstance(record, Finished) and (saved := record.result.worktree):
                known = found.setdefault(saved.item, saved)
                found[saved.item] = known if saved.is_behind(known) else saved
    return [found[item] for item in sorted(found, key=_item_order)]


async def mark_applied(store: Store, worktree: Worktree) -> None:
    await store.js.append(STATE, _key(worktree), b"", expected=0)


async def is_applied(store: Store, worktree: Worktree) -> bool:
    return await store.js.last(STATE, _key(worktree)) is not None


async def has_unapplied_changes(store: Store, run: str) -> bool:
    for worktree in await read_worktrees(store, run):
        if worktree.has_changes and not await is_applied(store, worktree):
            return True
    return False


def _key(worktree: Worktree) -> str:
    # The first run of a chain of retries is the last to be cleaned.
    assert worktree.latest is not None
    return f"applied.{worktree.first_run}.{worktree.latest.commit}"


def _item_order(item: str) -> list[tuple[str, int, int]]:
    """A part is a branch's `INDEX` or `FORK.INDEX`, or a node's `NAME` or `NAME.VISIT`."""
    order = []
    for part in filter(None, item.split("-")):
        first, _, last = part.partition(".")
        if first.isdecimal():
            order.append(("", int(first) if last else 1, int(last or first)))
        else:
            order.append((first, int(last or 1), 0))
    return order
