"""Telling where a run's changes are."""

from acpq.history.views import WorktreeView
from acpq.util.text import one_line
from acpq_cli.render.streams import err

_MOST_LISTED = 20


def count_files(files: list[str]) -> str:
    return f"{len(files):,} file{'' if len(files) == 1 else 's'}"


def describe(worktree: WorktreeView) -> str:
    item = f"item {worktree.item}: " if worktree.item else ""
    if worktree.pushed:
        return f"{item}{count_files(worktree.files)} pushed to {worktree.pushed}"
    state = "applied" if worktree.applied else "discarded" if worktree.discarded else "changed"
    commits = ", ".join(commit[:12] for commit in worktree.left_behind)
    left = f", and {commits} left behind on a detached HEAD" if commits else ""
    left += f", with a key left out of {', '.join(worktree.redacted)}" if worktree.redacted else ""
    return f"{item}{count_files(worktree.files)} {state} on {worktree.git_branch}{left}"


def show_unapplied(run_id: str, worktrees: list[WorktreeView]) -> None:
    waiting = [worktree for worktree in worktrees if worktree.is_pending]
    for worktree in waiting[:_MOST_LISTED]:
        files = f" ({', '.join(worktree.files)})" if worktree.files else ""
        err.line(one_line(describe(worktree) + files, 120))
    if len(waiting) > _MOST_LISTED:
        err.line(f"and {len(waiting) - _MOST_LISTED:,} more worktrees")
    if waiting:
        item = f" --item {waiting[0].item}" if waiting[0].item else ""
        then = "`acpq runs apply`, `push` or `discard`"
        err.line(f"Review with `acpq runs diff {run_id}{item}`, then {then}.", "dim")
