"""Pushing a run's changes, or giving them up."""

import os
from collections.abc import Sequence
from contextlib import suppress

from acpq.bus.records.worktrees import mark_discarded
from acpq.client.connection import ClientConnection, Directory
from acpq.client.places import directory_of
from acpq.client.runs.worktrees import all_worktrees, chosen_worktrees
from acpq.config.environment import load_environment
from acpq.errors import AcpqError, UsageError
from acpq.git.changes import with_items
from acpq.git.pushing import push_worktree
from acpq.history.journal import read_spec
from acpq.history.views import RunSummary, WorktreeView
from acpq.history.worktrees import worktree_view
from acpq.util.text import one_line
from acpq.wire.pushes import PushResult


async def push(
    link: ClientConnection,
    run: str,
    item: str | int | None,
    branch: str | None,
    message: str | None,
    cwd: Directory,
) -> PushResult:
    chosen = await chosen_worktrees(link, run, () if item is None else (item,), "pushed")
    if len(chosen) > 1:
        names = one_line(", ".join(worktree.item for worktree in chosen))
        raise UsageError(f"the items {names} each have changes; choose one with --item")
    if not chosen:
        raise AcpqError("there is nothing to push, for the run changed no file")
    options, run_variables = (await read_spec(link.store, run)).options, {}
    if options.environment:
        with suppress(AcpqError):  # Only the submitter's host has that file.
            run_variables = load_environment(link.home, options.environment).variables
    return await push_worktree(
        link.store,
        link.home,
        run,
        chosen[0],
        os.environ,
        branch=branch,
        message=message,
        run_variables=run_variables,
        include=options.include,
        checkout=None if cwd is None else directory_of(cwd),
    )


async def discard(
    link: ClientConnection, run: RunSummary, items: Sequence[str | int]
) -> list[WorktreeView]:
    if not run.is_final:
        raise UsageError(f"the run {run.run_id} has not ended; wait for it, or cancel it")
    if run.session_id:
        raise UsageError(f"the worktree of {run.run_id} is its session's; close the session")
    worktrees = await all_worktrees(link, run.run_id)
    chosen = with_items(worktrees, items) if items else worktrees
    changed = [worktree for worktree in chosen if worktree.has_changes]
    for worktree in changed:
        await mark_discarded(link.store, worktree)
    return [await worktree_view(link.store, worktree) for worktree in changed]
