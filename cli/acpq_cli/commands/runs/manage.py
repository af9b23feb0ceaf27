"""`runs`: listing, following, cancelling and retrying runs of any kind."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, get_args

import anyio

from acpq.client.client import Client
from acpq.client.runs.handle import RunHandle
from acpq.config.settings import Format
from acpq.errors import DeadlineError, NotFoundError, UsageError
from acpq.history.views import RunSummary
from acpq.util.durations import parse_duration
from acpq.wire.graph import PRESET
from acpq.wire.kinds import RUN_KINDS, run_traits
from acpq.wire.outcomes import RunStatus
from acpq_cli.commands.cluster.status import warn_if_stalled
from acpq_cli.commands.runs.flows import MaxSteps, Wait
from acpq_cli.context import CommandContext
from acpq_cli.flags.common import OutputFlags, RunFlags, RunName, can_ask, duration, text
from acpq_cli.flags.inputs import JsonInput
from acpq_cli.flags.selection import OwnerFlags, RunId, StatusListFlags, checked_choices
from acpq_cli.following.runs import RunFollower, conclude, follow_run
from acpq_cli.parsing.parameters import Option
from acpq_cli.render.choice import view_for
from acpq_cli.render.errors import show_failure
from acpq_cli.render.formats import chosen_format, show_json, status_text
from acpq_cli.render.runs import show_run, show_runs
from acpq_cli.render.streams import err, notice, out

CurrentEnv = Annotated[
    bool, Option("--current-env", help="Use this command's environment variables.")
]
NoWait = Annotated[bool, Option("--no-wait", help="Return as soon as the request is accepted.")]


async def list_(
    context: CommandContext,
    filters: StatusListFlags,
    owners: OwnerFlags,
    kind: Annotated[
        list[str] | None, text("Only this kind; repeatable.", metavar="|".join(RUN_KINDS))
    ] = None,
    flow: Annotated[str | None, Option(hidden=True)] = None,  # the same as --name
    agent: Annotated[
        str | None, text("Only this agent's runs.", "-a", "--agent-name", "--agent")
    ] = None,
    cwd: Annotated[Path | None, text("Only in or under this directory.", metavar="DIR")] = None,
    session_id: Annotated[str | None, text("Only this session's turns.", metavar="ID")] = None,
    since: Annotated[str | None, duration("Only those at most this old.")] = None,
) -> None:
    """List runs, newest first: 50 of them, unless --limit says otherwise.

    Example: acpq runs list --status failed --since 12h
    """
    age = timedelta(seconds=parse_duration(since, "--since")) if since else None
    choices: dict[str, Any] = {"status": filters.statuses(get_args(RunStatus))}
    if kind:
        choices["kind"] = checked_choices(kind, tuple(RUN_KINDS), "--kind")
    client = await context.connect()
    runs = await client.runs(
        limit=50 if filters.limit is None else filters.limit or None,
        name=filters.name or flow,
        agent=agent,
        cwd=cwd and context.cwd,
        session_id=session_id,
        since=None if age is None else datetime.now(UTC) - age,
        mine=owners.mine,
        owner=owners.owner,
        **choices,
    )
    show_runs(context, runs, filters.empty_message(owners.empty_message("No runs.")))
    if context.format == "text" and not all(run.is_final for run in runs):
        await warn_if_stalled(await context.connect())


async def show(run_id: RunId, output: OutputFlags) -> None:
    """Show a run, with each attempt's prompt, reply, output, log and error.

    Long texts are cut, unless --verbose is given. Example: acpq runs show k3f9
    """
    chosen = chosen_format(output)
    async with Client(on_notice=notice) as client:
        handle = await client.run(run_id)
        if chosen == "events":
            async for event in handle.events(follow=False):
                out.json(event)
        else:
            show_run(run := await handle.show(), chosen, in_full=output.verbose)
            if chosen == "text" and not run.is_final:
                await warn_if_stalled(client)


async def wait(
    run_id: RunId,
    output: OutputFlags,
    timeout: Annotated[
        str | None, duration("Stop waiting after this long. The run goes on.")
    ] = None,
) -> int:
    """Wait for a run's final state, and exit with its code.

    Example: acpq runs wait k3f9 --format json
    """
    chosen, seconds = chosen_format(output), parse_duration(timeout or 0, "--timeout")
    async with Client(on_notice=notice) as client:
        handle = await client.run(run_id)
        with anyio.move_on_after(seconds or None) as waiting:
            run = await handle.wait()
        if waiting.cancelled_caught:
            raise DeadlineError(
                f"the run {handle.run_id} has not ended after {timeout}; it goes on"
            )
        await _show_ending(handle, run, chosen)
    if not run.ok:
        show_failure(run)
    return run.exit_code


async def watch(
    run_id: RunId,
    output: OutputFlags,
    cursor: Annotated[int, Option(min=0, help="Start after this event.", metavar="N")] = 0,
) -> int:
    """Replay a run, and follow it to its end. Ctrl-C does not cancel the run.

    Example: acpq runs watch k3f9 --format events
    """
    chosen = chosen_format(output)
    async with Client(on_notice=notice) as client:
        handle = await client.run(run_id)
        view = view_for((await handle.summary()).kind, chosen, output.suppress_reads)
        run = await RunFollower(client, view, keep_waiting=True, can_ask=can_ask()).follow(
            handle, cursor
        )
        return await conclude(view, handle, run)


async def cancel(context: CommandContext, run_id: RunId, no_wait: NoWait = False) -> None:
    """Cancel a run, and wait until it has stopped.

    Example: acpq runs cancel k3f9
    """
    client = await context.connect()
    handle = await client.run(run_id)
    was_going = await handle.cancel()
    run = await (handle.summary() if no_wait else handle.wait())
    if was_going:
        result: str = run.status if run.is_final else "is being cancelled"
    else:
        result = f"had already ended: {status_text(run.status, run.failed_branches)}"
    whole = await handle.show() if context.wants_json else None
    context.show(whole, f"{run.run_id} {result}", [run.run_id])


async def resume(
    run_id: RunId,
    json_input: JsonInput,
    output: OutputFlags,
    no_wait: NoWait = False,
    wait: Wait = False,
) -> int:
    """Answer a run's checkpoint, and follow the run from there.

    With no input flag, the terminal asks. Example: acpq runs resume k3f9 --input-json '"ship"'
    """
    chosen, unanswered = chosen_format(output), object()
    answer = json_input.read(unanswered)

    async def start(client: Client) -> RunHandle:
        handle = await client.run(run_id)
        waiting = [a for a in await client.approvals.list(handle.run_id) if a.kind != "permission"]
        if not waiting:
            status = (await handle.summary()).status
            raise NotFoundError(f"the run {handle.run_id} is {status}, and at no checkpoint")
        if answer is unanswered and can_ask() and not no_wait:
            return handle
        if len(waiting) > 1:
            raise UsageError(
                f"{len(waiting)} checkpoints wait; use `acpq approvals answer ID VALUE`"
            )
        await client.approvals.answer(waiting[0], None if answer is unanswered else answer)
        return handle

    return await follow_run(start, chosen, output, no_wait=no_wait, keep_waiting=wait)


async def retry(
    run_id: RunId,
    flags: RunFlags,
    output: OutputFlags,
    from_node: Annotated[
        str | None, text("Start again from this node's last step.", "--from", metavar="NODE")
    ] = None,
    flow: Annotated[Path | None, text("Use this file as the flow's code.", metavar="FILE")] = None,
    name: RunName = None,
    current_env: CurrentEnv = False,
    no_wait: NoWait = False,
    wait: Wait = False,
    max_steps: MaxSteps = None,
) -> int:
    """Try a failed run again as a new run, which keeps the steps that succeeded.

    Flags override the first run's options. Example: acpq runs retry k3f9 --flow fix.py
    """
    chosen = chosen_format(output)
    options = flags.options(output, attended=not no_wait, max_steps=max_steps)
    if current_env:
        options["env"] = os.environ

    async def start(client: Client) -> RunHandle:
        return await client.retry(run_id, from_node=from_node, flow=flow, name=name, **options)

    return await follow_run(start, chosen, output, no_wait=no_wait, keep_waiting=wait)


async def _show_ending(handle: RunHandle, run: RunSummary, chosen: Format) -> None:
    if chosen in ("json", "events"):
        return show_json(await handle.show())
    if run.kind == PRESET and chosen == "text":
        return await view_for(run.kind, chosen, False).conclude(handle, run)
    if not run_traits(run.kind).has_graph:
        reply = (await handle.show()).text
        out.verbatim(reply if reply.endswith("\n") or not reply else f"{reply}\n")
    elif chosen == "quiet":
        out.line(run.run_id)
    else:
        out.json((await handle.show(steps=False)).outputs, pretty=True)
    status = status_text(run.status, run.failed_branches)
    shows_status = chosen == "text" or status != run.status
    return err.line(f"run {run.run_id} {status}", "dim") if shows_status else None
