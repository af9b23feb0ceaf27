"""`backlog`: from tickets to pull requests, or to local branches."""

import shlex
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, cast

from acpq.client.backlog.handle import BacklogHandle, TicketView
from acpq.client.backlog.options import OWN_BACKLOG_OPTIONS, BacklogOptions
from acpq.client.backlog.starting import TICKET_FLOW
from acpq.client.client import Client
from acpq.client.loops.views import LoopView
from acpq.config.settings import Format
from acpq.errors import AcpqError
from acpq.util.text import counted
from acpq_cli.commands.loops.start import Detach, follow_loop
from acpq_cli.flags.common import OutputFlags, RunFlags, can_ask, text
from acpq_cli.flags.from_table import values_in, with_flags
from acpq_cli.flags.inputs import JsonInput
from acpq_cli.flags.loops import LoopFlags
from acpq_cli.following.tickets import BacklogFollower
from acpq_cli.local.login import warn_of_reboot
from acpq_cli.parsing.parameters import Option
from acpq_cli.render.formats import chosen_format, dollars, show_json, table
from acpq_cli.render.streams import err, notice, out

Name = Annotated[str | None, text("The loop's name. [from the label or folder]", metavar="NAME")]
PrintFlow = Annotated[bool, Option("--print-flow", help="Print the flow that works on a ticket.")]
Quiet = Annotated[bool, Option("--quiet", help="Show only trouble and the final table.")]


@dataclass
@with_flags(OWN_BACKLOG_OPTIONS.values())
class BacklogFlags:
    if TYPE_CHECKING:  # The flags from the table that are read by name.
        review_with: str | None = None
        dry_run: bool = False


async def backlog(
    own: BacklogFlags,
    loop_flags: LoopFlags,
    json_input: JsonInput,
    flags: RunFlags,
    output: OutputFlags,
    detach: Detach = False,
    name: Name = None,
    print_flow: PrintFlow = False,
    quiet: Quiet = False,
) -> int:
    """Work through tickets, each to a checked pull request. With a schedule, keep doing so.

    Here --timeout and --budget are for the whole backlog, and --preset does each ticket's work.

    Example: acpq backlog --label acpq -a claude --approve-all --check "make test"
    """
    if print_flow:
        out.verbatim(TICKET_FLOW.read_text(encoding="utf-8"))
        return 0
    chosen = chosen_format(output, flags.cwd)
    if own.review_with and own.review_with.replace("-", "").isalnum():
        # A misspelt name would otherwise come to light only after the work is paid for.
        replace(flags, agent=None, agent_name=own.review_with).chosen_agent()
    more = values_in(own, OWN_BACKLOG_OPTIONS.values())
    more |= {"input": json_input.read(None), "detach": detach, "name": name}
    options = cast(BacklogOptions, loop_flags.options(flags, output, attended=not detach, **more))
    async with Client(on_notice=notice) as client:
        handle = await client.backlog(**options)
        if own.dry_run or handle.loop is None:
            _show_tickets(await handle.tickets(), chosen)
            return 0
        if detach:
            _show_standing(await handle.loop.show(), chosen)
            return 0
        progress: Format = "quiet" if chosen == "json" or (quiet and chosen == "text") else chosen
        follower = BacklogFollower(client, handle.loop, progress, output.suppress_reads, can_ask())
        return await _follow(follower, handle, chosen)


def _show_standing(loop: LoopView, chosen: Format) -> None:
    if chosen in ("json", "events"):
        show_json(loop)
    elif chosen == "quiet":
        out.line(loop.name)
    else:
        out.line(f"The backlog is the loop {loop.name}: {loop.schedule}")
        err.line(f"See its tickets with `acpq loops show {shlex.quote(loop.name)}`.", "dim")
    if chosen != "quiet":
        warn_of_reboot()


async def _follow(follower: BacklogFollower, handle: BacklogHandle, chosen: Format) -> int:
    assert handle.loop is not None
    try:
        code, problem = await follow_loop(follower, handle.loop), None
    except AcpqError as error:
        code, problem = error.exit_code, str(error)
    _show_tickets(tickets := await handle.tickets(), chosen)
    # A ticket that failed in an earlier run, or on another machine, is still not done.
    if not code and (failed := sum(ticket.state == "failed" for ticket in tickets)):
        code, problem = 1, f"{counted(failed, 'ticket')} failed earlier"
    if problem:  # It is not raised, since the table is all that JSON has on stdout.
        err.line(f"acpq: {problem}", "red")
    return code


def _show_tickets(tickets: list[TicketView], chosen: Format) -> None:
    if chosen == "json":
        show_json(tickets)
    elif chosen == "events":
        return
    elif not tickets:
        err.line("No open ticket has the label.")
    else:
        table(("TICKET", "STATE", "RUN", "COST", "RESULT", "TITLE"), map(_row, tickets))
        for ticket in (each for each in tickets if each.message):
            err.line(f"{ticket.key}: {ticket.message}")
        if local := next((t.branch for t in tickets if t.state == "ready" and not t.url), None):
            err.line(f"Review a branch with `git log -p ..{local}`, then `git merge` it.", "dim")


def _row(ticket: TicketView) -> tuple[object, ...]:
    result = ticket.pull_request or (ticket.branch if ticket.state == "ready" else "")
    cost = dollars(ticket.cost or None)
    state = ticket.state.replace("_", " ")
    return ticket.key, state, ticket.run_id or "", cost, result, ticket.title
