"""`worktree`: listing, merging and cleaning the git worktrees of runs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import msgspec

from acpq.errors import NotFoundError, UsageError
from acpq.history.views import Run, WorktreeView
from acpq.wire.outcomes import RunStatus
from acpq.wire.worktrees import CheckoutSource, MergeStrategy
from acpq_cli.context import CommandContext
from acpq_cli.flags.selection import Everyone, RunId, StatusListFlags
from acpq_cli.parsing.parameters import Argument, Option
from acpq_cli.render.formats import ago
from acpq_cli.render.worktrees import count_files

if TYPE_CHECKING:
    from acpq.git.local_worktree import LocalWorktree, WorktreeRecord

_RUNS_SEARCHED = 500
_SETTLED = ("merged", "pushed", "discarded")


async def list_(context: CommandContext, filters: StatusListFlags) -> None:
    """List the worktrees of this directory's runs that are in use, hold changes or were kept.

    Example: acpq worktree list
    """
    statuses = filters.statuses((*get_args(RunStatus), *_SETTLED, "kept"))
    found: list[tuple[dict[str, object], tuple[object, ...]]] = []  # each as JSON, and as a row
    for run in await _runs_here(context):
        for tree in run.worktrees:
            cells = tree.git_branch, len(tree.files), ago(run.created_at), run.name
            found.append((_as_json(run, tree), (run.run_id, _state(run, tree), *cells)))
    for local, record, reason in await _kept(context, partial(_belongs_to, context.cwd.resolve())):
        branch, directory = record.worktree.git_branch, str(local.directory)
        row = record.run, "kept", branch, "", "", f"{directory}: {reason}"
        view = WorktreeView(
            item=record.worktree.item or None,
            directory=directory,
            git_branch=branch,
            files=[],
            has_changes=True,
            applied=False,
        )
        fields = {"runId": record.run, "status": "kept", "createdAt": None, "reason": reason}
        found.append(({**fields, **msgspec.to_builtins(view)}, row))
    header = ("RUN", "STATUS", "BRANCH", "FILES", "CREATED", "NAME")
    wanted = [(entry, row) for entry, row in found if entry["status"] in statuses]
    found = filters.select(wanted, lambda pair: f"{pair[0]['gitBranch']} {pair[1][-1]}")
    entries, rows = [entry for entry, _ in found], [row for _, row in found]
    context.listing(entries, header, rows, filters.empty_message("No worktrees."))


async def show(context: CommandContext, run_id: RunId) -> None:
    """Show where a run's worktrees are, and what has changed in them.

    Example: acpq worktree show k3f9
    """
    run = await (await (await context.connect()).run(run_id)).show(steps=False)
    if not run.worktrees:
        raise UsageError(f"no step of {run.run_id} has ended in a worktree; --worktree gives one")
    lines = []
    for tree in run.worktrees:
        lines.append(f"{tree.git_branch}: {_state(run, tree)}, {count_files(tree.files)} changed")
        lines += [f"in {tree.directory}", *(f"  {path}" for path in tree.files)]
    entries = [_as_json(run, tree) for tree in run.worktrees]
    context.show(entries, "\n".join(lines), [tree.directory for tree in run.worktrees])


async def diff(
    context: CommandContext,
    run_id: RunId,
    patch: Annotated[bool, Option("--patch", help="Show the patch instead.")] = False,
) -> None:
    """List the files that a run has changed in its worktree.

    Example: acpq worktree diff k3f9 --patch
    """
    diffs = await (await (await context.connect()).run(run_id)).diff()
    files, text = [path for each in diffs for path in each.files], "".join(d.text for d in diffs)
    fields = {"files": files} | ({"patch": text} if patch else {})
    context.show(fields, (text if patch else "\n".join(files)) or "No file has changed.", files)


async def merge(
    context: CommandContext,
    run_id: RunId,
    strategy: Annotated[
        MergeStrategy, Option(help="Make one commit, a merge commit, or replay the run's commits.")
    ] = "squash",
) -> None:
    """Commit a run's changes on the branch that you have checked out. A conflict changes nothing.

    Example: acpq worktree merge k3f9 --strategy rebase
    """
    merged = await (await (await context.connect()).run(run_id)).merge(strategy)
    message = f"Merged {count_files(merged.files)} into {merged.directory}."
    context.show(merged, message if merged.files else "There is nothing to merge.", merged.files)


async def clean(
    context: CommandContext,
    run_id: Annotated[str | None, Argument(metavar="[ID]", help="Only this run.")] = None,
    everything: Annotated[bool, Option("--all", help="Clean unmerged runs too.")] = False,
    force: Annotated[bool, Option("--force", help="Drop changes that were not merged.")] = False,
    everyone: Everyone = False,
) -> int:
    """Delete your finished runs whose work is merged, pushed or discarded, with their branches.

    Example: acpq worktree clean --all --force
    """
    if run_id and (kept := await _kept(context, lambda record: record.run == run_id)):
        return await _remove_kept(context, run_id, kept, force=force)
    ids = [] if run_id is None else [run_id]
    for run in () if ids else await _runs_here(context):
        states = {_state(run, tree) for tree in run.worktrees if tree.has_changes}
        ids += [run.run_id] if states and (everything or states.issubset(_SETTLED)) else []
    if not ids:
        context.show({"cleaned": [], "spared": {}}, "There is nothing to clean.", [])
        return 0
    done = await (await context.connect()).clean(*ids, force=force, everyone=everyone)
    lines = [f"cleaned {run}" for run in done.cleaned]
    lines += [f"kept {run}: {reason}" for run, reason in done.spared.items()]
    context.show(done, "\n".join(lines), done.cleaned)
    return int(bool(run_id and done.spared))


async def _kept(
    context: CommandContext, wanted: Callable[["WorktreeRecord"], bool]
) -> list[tuple["LocalWorktree", "WorktreeRecord", str]]:
    """The worktrees that are still on this host though their runs were cleaned, with the reason."""
    from acpq.git.snapshots import in_thread
    from acpq_worker.worktrees.removal import on_disk, why_kept

    client, found = await context.connect(), []
    for local, record in await in_thread(partial(on_disk, context.home)):
        if wanted(record):
            try:
                await client.run(record.run)
            except NotFoundError:
                found.append((local, record, await in_thread(partial(why_kept, local, record))))
    return found


def _belongs_to(directory: Path, record: "WorktreeRecord") -> bool:
    """A worktree that has no checkout on this host is listed in every directory."""
    source = record.worktree.origin.source
    if not isinstance(source, CheckoutSource) or not (root := Path(source.root)).is_dir():
        return True
    return directory.is_relative_to(root) or root.is_relative_to(directory)


async def _remove_kept(
    context: CommandContext,
    run_id: str,
    kept: list[tuple["LocalWorktree", "WorktreeRecord", str]],
    *,
    force: bool,
) -> int:
    from acpq.git.snapshots import in_thread
    from acpq_worker.worktrees.removal import remove

    if not force:
        reason = f"{kept[0][2]}; look in {kept[0][0].directory}, and drop it with --force"
        context.show({"cleaned": [], "spared": {run_id: reason}}, f"kept {run_id}: {reason}", [])
        return 1
    for local, record, _ in kept:
        await in_thread(partial(remove, local, record, force=True))
    context.show({"cleaned": [run_id], "spared": {}}, f"cleaned {run_id}", [run_id])
    return 0


async def _runs_here(context: CommandContext) -> list[Run]:
    client = await context.connect()
    runs = await client.runs(limit=_RUNS_SEARCHED, cwd=context.cwd)
    # A retry takes over the worktree of the run that it retries, so list only the retry.
    retried = {run.retry_of for run in runs}
    shown = [
        await (await client.run(run.run_id)).show(steps=False)
        for run in runs
        if (run.has_changes or not run.is_final) and run.run_id not in retried
    ]
    # A continuation takes over only one of a run's worktrees. The newest run comes first.
    seen: set[str] = set()
    for index, run in enumerate(shown):
        own = [worktree for worktree in run.worktrees if worktree.directory not in seen]
        seen.update(worktree.directory for worktree in own)
        shown[index] = msgspec.structs.replace(run, worktrees=own)
    return shown


def _state(run: Run, worktree: WorktreeView) -> str:
    if worktree.applied:
        return "merged"
    if worktree.pushed:
        return "pushed"
    return "discarded" if worktree.discarded else run.status


def _as_json(run: Run, worktree: WorktreeView) -> dict[str, object]:
    fields = {"runId": run.run_id, "status": _state(run, worktree), "createdAt": run.created_at}
    return {**fields, **msgspec.to_builtins(worktree)}
