"""`runs clean`."""

from typing import Annotated

from acpq.client.client import Client
from acpq.durations import parse_duration
from acpq_cli.flags import Output, text
from acpq_cli.parameters import Argument, Option
from acpq_cli.render.formats import chosen_format, show_json
from acpq_cli.render.streams import notice, out


async def clean(
    output: Output,
    run_ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="Only these.")] = None,
    older_than: Annotated[
        str | None, text("Only those that ended this long ago.", metavar="DAYS|DURATION")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    force: Annotated[bool, Option("--force", help="Drop changes that were not applied.")] = False,
) -> int:
    """Delete finished runs with their events and outputs: those named, or else all.

    Example: acpq runs clean --older-than 7
    """
    chosen, age = chosen_format(output), parse_duration(older_than or 0, "--older-than", "d")
    async with Client(on_notice=notice) as client:
        done = await client.clean(*run_ids or (), older_than=age, dry_run=dry_run, force=force)
    if chosen in ("json", "events"):
        show_json(done)
    elif chosen == "quiet":
        for run in done.cleaned:
            out.line(run)
    else:
        count = f"{len(done.cleaned):,} run{'' if len(done.cleaned) == 1 else 's'}"
        out.line(f"Would clean {count}." if dry_run else f"Cleaned {count}.")
    for run, reason in done.spared.items():
        notice(f"{run} is kept: {reason}")
    return 1 if run_ids and done.spared else 0
