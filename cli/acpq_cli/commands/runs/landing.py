"""`runs push` and `runs discard`."""

import os
from pathlib import Path
from typing import Annotated

from acpq.history.views import WorktreeView
from acpq_cli.commands.runs.changes import Checkout, Items, note_if_unfinished
from acpq_cli.context import CommandContext
from acpq_cli.flags.common import text
from acpq_cli.flags.selection import RunId
from acpq_cli.render.worktrees import count_files


async def push(
    context: CommandContext,
    run_id: RunId,
    item: Annotated[str | None, text("The worktree of this fork item.", metavar="ITEM")] = None,
    branch: Annotated[
        str | None,
        text("The branch on origin. [that of the last push, or the worktree's]", metavar="NAME"),
    ] = None,
    message: Annotated[
        str | None,
        text("The message for what the agent did not commit. [the run's name]", "-m", "--message"),
    ] = None,
    cwd: Checkout = None,
) -> None:
    """Push a run's changes to origin as a branch. No commit there is ever overwritten.

    Example: acpq runs push k3f9 --branch fix-login -m "Fix the login"
    """
    handle = await (await context.connect()).run(run_id)
    note_if_unfinished(await handle.summary(), "pushes", context.note)
    pushed = await handle.push(item, branch=branch, message=message, cwd=cwd)
    where = f"{pushed.branch} in {pushed.url}"
    words = f"Pushed {pushed.commit[:12]} to {where}."
    if not pushed.is_new:
        words = f"Nothing to do: {where} has these changes."
    context.show(pushed, words, [pushed.branch])


async def discard(context: CommandContext, run_id: RunId, item: Items = None) -> None:
    """Give up a run's changes, and remove their worktrees.

    Example: acpq runs discard k3f9 --item 2
    """
    handle = await (await context.connect()).run(run_id)
    discarded = await handle.discard(*item or ())
    for worktree in discarded:
        await _remove_here(context, handle.run_id, worktree)
    lines = [f"Discarded {count_files(each.files)} on {each.git_branch}." for each in discarded]
    words = "\n".join(lines) or "Nothing to do: the run changed no file."
    context.show(discarded, words, [worktree.git_branch for worktree in discarded])


async def _remove_here(context: CommandContext, run_id: str, worktree: WorktreeView) -> None:
    """A worker would remove the worktree too, but could not tell the user why it stays."""
    from acpq.git.local_worktree import LocalWorktree
    from acpq.git.snapshots import in_thread
    from acpq_worker.worktrees.removal import remove

    local = LocalWorktree(context.home, Path(worktree.directory).name, os.environ)

    def work() -> str | None:
        with local.lock() as record:
            if record is None or not local.directory.exists():
                return None
            if record.run != run_id:
                return f"the run {record.run} has worked there too"
            if unsaved := local.unsaved_changes(record):
                return f"it has {unsaved}"
        remove(local, record)
        return None

    if reason := await in_thread(work):
        context.note(f"{local.directory} stays, for {reason}")
