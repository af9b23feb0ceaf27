"""What a client shows of a worktree."""

from acpq.bus.records.pushes import pushed_branch
from acpq.bus.records.worktrees import is_applied, is_discarded
from acpq.bus.store import Store
from acpq.history.views import WorktreeView
from acpq.wire.worktrees import Worktree


async def worktree_view(store: Store, worktree: Worktree) -> WorktreeView:
    return WorktreeView(
        item=worktree.item or None,
        directory=worktree.directory or "",
        git_branch=worktree.git_branch,
        files=await store.objects.get_value(worktree.changed),
        has_changes=worktree.has_changes,
        applied=worktree.has_changes and await is_applied(store, worktree),
        pushed=await pushed_branch(store, worktree) if worktree.has_changes else None,
        discarded=worktree.has_changes and await is_discarded(store, worktree),
        left_behind=list(worktree.state.left_behind),
        redacted=[each.path for each in worktree.redacted],
    )
