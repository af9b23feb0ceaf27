"""Finding the worktrees that a run left changed, and those of them that have been dealt with."""

from acpq.bus.layout import STATE
from acpq.bus.records.worktrees import read_worktrees
from acpq.bus.store import Store
from acpq.wire.runs import RunHead
from acpq.wire.totals import ChangedWorktree


async def changed_worktrees(store: Store, run: str, head: RunHead) -> tuple[ChangedWorktree, ...]:
    """A saved session's worktree is left out, since it is the session's and not the run's."""
    if not head.has_changes or head.session or head.cleaned:
        return ()
    return tuple(
        ChangedWorktree(worktree.item, worktree.first_run, worktree.latest.commit)
        for worktree in await read_worktrees(store, run)
        if worktree.latest and worktree.has_changes
    )


async def settled_commits(store: Store) -> set[tuple[str, str]]:
    """The first run and the commit of each state that `mark_settled` has marked."""
    marks = (key.split(".") for key in await store.js.keys(STATE, "applied.*.*"))
    return {(run, name.removesuffix("-superseded")) for _, run, name in marks}
