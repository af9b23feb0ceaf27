"""What was pushed of a worktree, over all the runs that have worked in it."""

from acpq.bus.layout import STATE
from acpq.bus.records.worktrees import mark_settled
from acpq.bus.store import Store
from acpq.util.ids import derived_id
from acpq.wire.pushes import PushedCommit
from acpq.wire.worktrees import Worktree


async def record_push(store: Store, worktree: Worktree, pushed: PushedCommit) -> None:
    """Call this before pushing, because a push that seems to fail may still have arrived."""
    key = _key(worktree, "offered", derived_id(pushed.commit, pushed.branch))
    await store.write(STATE, key, pushed, worktree.first_run, expected=0)


async def read_pushes(store: Store, worktree: Worktree) -> list[PushedCommit]:
    """Oldest first."""
    stored = await store.read_all(STATE, _key(worktree, "offered", "*"), PushedCommit)
    return [each.value for each in stored]


async def mark_pushed(store: Store, worktree: Worktree, branch: str) -> None:
    assert worktree.latest is not None
    key = _key(worktree, "pushed", worktree.latest.commit)
    await store.write(STATE, key, branch, worktree.first_run)
    await mark_settled(store, worktree)


async def pushed_branch(store: Store, worktree: Worktree) -> str | None:
    """The branch that has the worktree's changes as they are now."""
    assert worktree.latest is not None
    found = await store.read(STATE, _key(worktree, "pushed", worktree.latest.commit), str)
    return found.value if found else None


async def last_pushed_branch(store: Store, worktree: Worktree) -> str | None:
    found = await store.read(STATE, _key(worktree, "pushed", "*"), str)
    return found.value if found else None


def _key(worktree: Worktree, kind: str, name: str) -> str:
    return f"applied.{worktree.first_run}.{kind}.{derived_id(worktree.item)}.{name}"
