"""`loops`: listing, following and changing scheduled loops."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, get_args

import anyio
from msgspec.structs import replace

from acpq.client.client import Client
from acpq.client.loops.handle import LoopHandle
from acpq.client.loops.items import ItemView
from acpq.client.presets.handle import PresetRun
from acpq.errors import AcpqError, NotFoundError, UsageError
from acpq.wire.loops import LoopStatus
from acpq.wire.outcomes import RunStatus
from acpq_cli.commands.cluster.status import warn_if_stalled
from acpq_cli.context import CommandContext
from acpq_cli.flags.common import OutputFlags, can_ask, text
from acpq_cli.flags.inputs import JsonInput
from acpq_cli.flags.selection import DryRun, Everyone, OwnerFlags, StatusListFlags, limit_option
from acpq_cli.following.loops import LoopFollower
from acpq_cli.local.login import warn_of_reboot
from acpq_cli.parsing.parameters import Argument, Option
from acpq_cli.render.conditions import show_findings
from acpq_cli.render.formats import chosen_format, dotted, show_json, table
from acpq_cli.render.loops import firings_text, show_loop, show_loops
from acpq_cli.render.preset_runs import HEADER, row_of, show_preset_run
from acpq_cli.render.streams import notice, out

Name = Annotated[str, Argument(metavar="NAME", help="A loop's name, or the start of its id.")]

_NO_LOOPS = 'There are no loops. Start one: acpq --cron @daily --detach "TEXT"'
_LISTED_ITEMS = 50
_NO_INPUT = object()
_DONE = {"create": "created", "update": "updated", "remove": "removed"}


async def list_(
    context: CommandContext,
    filters: StatusListFlags,
    owners: OwnerFlags,
    everything: Annotated[
        bool, Option("--all", help="Include ended foreground loops and role loops.")
    ] = False,
) -> None:
    """List scheduled loops, with their next firing, last outcome and cost, then role loops.

    Example: acpq loops list --format json
    """
    statuses = filters.statuses((*get_args(LoopStatus), *get_args(RunStatus)))
    everything = everything or bool(filters.status)
    client = await context.connect()
    loops = await client.loops.list(everything=everything, mine=owners.mine, owner=owners.owner)
    age = timedelta.max if everything else timedelta(0)
    runs = await client.presets.list(
        ended_within=age, ended_in=context.cwd, mine=owners.mine, owner=owners.owner
    )
    loops = filters.select((x for x in loops if x.status in statuses), lambda loop: loop.name)
    runs = filters.select(
        (x for x in runs if x.status in statuses), lambda run: f"{run.preset} {run.objective}"
    )
    runs = runs[: filters.limit - len(loops)] if filters.limit else runs
    if context.format != "text":
        names = [loop.name for loop in loops] + [run.run_id for run in runs]
        return context.show([*loops, *runs], "", names)
    if loops:
        show_loops(context, loops)
    elif not runs:
        context.err.line(filters.empty_message(owners.empty_message(_NO_LOOPS)), "dim")
    if runs:
        context.out.write("\n" if loops else "")
        table(HEADER, map(row_of, runs), context.out)
    for run in runs:
        show_findings(() if run.is_final else run.condition.findings, context.err)
    if loops or runs:
        await warn_if_stalled(client)
    return None


async def show(
    context: CommandContext,
    name: Name,
    limit: Annotated[
        int | None, limit_option("Show this many ticks and items, not 10 and 50")
    ] = None,
) -> None:
    """Show a loop, with its latest runs and skips, or a role loop.

    Example: acpq loops show nightly --limit 100
    """
    client = await context.connect()
    try:
        handle = await client.loops.get(name)
    except NotFoundError as missing:
        await show_preset_run(context, await _role_loop(client, name, missing))
        return await warn_if_stalled(client) if context.format == "text" else None
    if context.format == "events":
        async for event in handle.events(follow=False):
            context.out.json(event)
        return None
    loop = await handle.show()
    if limit is not None:
        loop = replace(loop, history=await handle.history(limit or None))
    if loop.item_count:
        loop = replace(
            loop, items=await handle.items(_LISTED_ITEMS if limit is None else limit or None)
        )
    if context.format != "text":
        return context.show(loop, loop.status)
    show_loop(context, loop)
    return None if loop.ended_at else await warn_if_stalled(client)


async def watch(
    output: OutputFlags,
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="Needed if several loops are going.")
    ] = None,
    cursor: Annotated[int | None, text("Start after this event; 0 is all.", metavar="N")] = None,
) -> int:
    """Follow a loop and its runs from now on, to its end. Ctrl-C does not cancel it.

    Example: acpq loops watch nightly
    """
    chosen = chosen_format(output)
    async with Client(on_notice=notice) as client:
        try:
            handle = await client.loops.get(name or await _the_only_loop(client))
        except NotFoundError as missing:
            from acpq_cli.commands.runs import manage

            run = await _role_loop(client, name or "", missing)
            return await manage.watch(run.run_id, output, max(cursor or 0, 0))
        after = await handle.cursor() if cursor is None else max(cursor, 0)
        if cursor is not None or not (await handle.show()).ended_at:
            follower = LoopFollower(client, handle, chosen, output.suppress_reads, can_ask())
            await follower.follow(after)
        loop = await handle.show()
    notice(f"the loop {loop.name} has ended: {loop.error or loop.message}")
    return loop.exit_code or 0


async def pause(context: CommandContext, name: Name) -> None:
    """Start no more runs until the loop is resumed. A run that is under way goes on.

    Example: acpq loops pause nightly
    """
    client = await context.connect()
    handle = await client.loops.get(name)
    await _confirm(context, handle, "is paused" if await handle.pause() else "was already paused")


async def resume(context: CommandContext, name: Name) -> None:
    """Resume a paused loop.

    Example: acpq loops resume nightly
    """
    client = await context.connect()
    handle = await client.loops.get(name)
    what = "is resumed" if await handle.resume() else "was not paused"
    await _confirm(context, handle, f"{what}. {firings_text(await handle.show())}")


async def trigger(
    context: CommandContext,
    name: Name,
    json_input: JsonInput,
    key: Annotated[
        str | None, text("The item's key. [at the loop's --each-key]", metavar="KEY")
    ] = None,
) -> None:
    """Start a tick now, even in a paused loop. --overlap, --if and the budgets still apply.

    With an input, hand that in as an item of a loop with --each.

    Example: acpq loops trigger nightly
    """
    item = json_input.read(_NO_INPUT)
    if key is not None and item is _NO_INPUT:
        raise UsageError("--key is for an item; add --input-json, or leave --key out")
    client = await context.connect()
    handle = await client.loops.get(name)
    if item is not _NO_INPUT:
        return await _show_item(context, handle, await handle.add_item(item, key))
    tick = await handle.trigger()
    if tick.outcome == "skipped":
        raise AcpqError(f"tick {tick.tick} was skipped: {tick.message}; see `acpq loops show`")
    if tick.run_id:
        await handle.run(tick.run_id)
    message = tick.run_id or f"Tick {tick.tick} is {tick.outcome}; see `acpq loops show`."
    return context.show(tick, message, [tick.run_id] if tick.run_id else [])


async def redo(
    context: CommandContext,
    name: Name,
    key: Annotated[str, Argument(metavar="KEY", help="An item's key, from `loops show`.")],
) -> None:
    """Do an item of a loop with --each again, from the start.

    Example: acpq loops redo tickets 17
    """
    client = await context.connect()
    handle = await client.loops.get(name)
    await _show_item(context, handle, await handle.redo(key))


async def rm(
    context: CommandContext,
    name: Name,
    cancel: Annotated[bool, Option("--cancel", help="Cancel a run that is under way.")] = False,
) -> None:
    """Remove a loop. Its runs are kept, and a run that is under way goes on.

    Example: acpq loops rm nightly
    """
    client = await context.connect()
    handle = await client.loops.get(name)
    going = await handle.remove()
    if cancel:
        await handle.cancel()
        await handle.result()
    for run in () if cancel else going:
        context.note(f"its run {run} goes on; `acpq runs cancel {run}` stops that")
    await _confirm(context, handle, "is removed")


async def apply(
    file: Annotated[Path, Argument(metavar="FILE", help="TOML, with tables [loops.NAME].")],
    output: OutputFlags,
    dry_run: DryRun = False,
    prune: Annotated[
        bool, Option("--prune", help="Remove your loops that came from the file and left it.")
    ] = False,
    everyone: Everyone = False,
) -> None:
    """Make the cluster's loops match a file.

    Example: acpq loops apply loops.toml --prune --dry-run
    """
    from acpq_cli.flags.loops_file import read_loops_file

    chosen, wanted = chosen_format(output), read_loops_file(file)
    if everyone and not prune:
        raise UsageError("--everyone is for --prune; add that, or leave --everyone out")
    source = str(await anyio.Path(file).resolve())
    async with Client(on_notice=notice) as client:
        changes = await client.loops.apply(
            wanted, prune=prune, dry_run=dry_run, source=source, everyone=everyone
        )
        if chosen in ("json", "events"):
            return show_json(changes)
        for change in changes if chosen == "text" else ():
            what = _DONE.get(change.action, change.action)
            if dry_run and change.action in _DONE:
                what = f"would be {what}"
            elif change.action in ("create", "update"):
                what += f". {firings_text(await (await client.loops.get(change.name)).show())}"
            out.line(f"{change.name}: {what}")
    if chosen == "text" and not dry_run and any(change.action == "create" for change in changes):
        warn_of_reboot()
    return None


async def _show_item(context: CommandContext, handle: LoopHandle, item: ItemView) -> None:
    run = None if item.state == "waiting" else item.run_id
    if run and item.state == "queued":
        await handle.run(run)
    facts = dotted(
        f"Item {item.key}: {item.state.replace('_', ' ')}", run and f"run {run}", item.message
    )
    context.show(item, facts, [run] if run else [])


async def _role_loop(client: Client, name: str, missing: NotFoundError) -> PresetRun:
    try:
        return await client.presets.get(await client.run(name))
    except (NotFoundError, UsageError):
        raise missing from None


async def _the_only_loop(client: Client) -> str:
    going = [loop for loop in await client.loops.list() if not loop.ended_at]
    if len(going) != 1:
        raise UsageError(f"{len(going)} loops are going; name one from `acpq loops list`")
    return going[0].loop_id


async def _confirm(context: CommandContext, handle: LoopHandle, result: str) -> None:
    loop = await handle.show()
    context.show(loop, f"The loop {loop.name} {result}", [])
