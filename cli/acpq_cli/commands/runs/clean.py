"""`runs clean`: deleting finished runs."""

from typing import Annotated

from acpq.util.durations import parse_duration
from acpq.util.text import counted
from acpq_cli.context import CommandContext
from acpq_cli.flags.selection import OLDER_THAN, DryRun, Everyone
from acpq_cli.following.asking import confirm, is_typed_at_a_prompt
from acpq_cli.parsing.parameters import Argument, Option


async def clean(
    context: CommandContext,
    run_ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="Only these.")] = None,
    older_than: Annotated[str | None, OLDER_THAN] = None,
    dry_run: DryRun = False,
    force: Annotated[bool, Option("--force", help="Drop changes that were not applied.")] = False,
    everyone: Everyone = False,
) -> int:
    """Delete your finished runs with their events and outputs: those named, or else all.

    --older-than counts from a run's end. Example: acpq runs clean --older-than 7
    """
    age = parse_duration(0 if older_than is None else older_than, "--older-than", "d")
    client = await context.connect()
    if not (run_ids or older_than or dry_run or force) and is_typed_at_a_prompt():
        runs = (await client.clean(dry_run=True, everyone=everyone)).cleaned
        question = f"Delete {counted(len(runs), 'finished run')}, however recent, with all output?"
        if runs and not await confirm(question):
            context.note("nothing was cleaned; name the runs, or give --older-than")
            return 1
    done = await client.clean(
        *run_ids or (), older_than=age, dry_run=dry_run, force=force, everyone=everyone
    )
    count = counted(len(done.cleaned), "run")
    context.show(done, f"Would clean {count}." if dry_run else f"Cleaned {count}.", done.cleaned)
    for run, reason in done.spared.items():
        context.note(f"{run} is kept: {reason}")
    if done.left_to_others:
        context.note(f"kept {counted(done.left_to_others, 'run')} of other owners; see --everyone")
    return 1 if run_ids and done.spared else 0
