"""`cost` and `budget`: what the whole cluster has spent, and its ceilings."""

from datetime import UTC, date, datetime, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo

from acpq.client.budget import CeilingView
from acpq.client.costs import CostGrouping
from acpq.errors import UsageError
from acpq.util.durations import parse_duration
from acpq.wire.ceilings import CeilingPeriod
from acpq.wire.outcomes import Usage
from acpq_cli.context import CommandContext
from acpq_cli.flags.common import text
from acpq_cli.parsing.parameters import Argument, Option
from acpq_cli.render.formats import dollars, usage_cost

TimeZone = Annotated[str | None, text("Where days begin. [default: this host's]", metavar="ZONE")]
Agent = Annotated[str | None, text("The ceiling for this agent's turns.", metavar="NAME")]
Owner = Annotated[str | None, text("The ceiling for this owner's runs.", metavar="NAME")]


async def cost(
    context: CommandContext,
    since: Annotated[
        str | None, text("From this long ago, or this day. [default: 30 days]", metavar="WHEN")
    ] = None,
    by: Annotated[CostGrouping | None, Option(help="What a row is. [default: day]")] = None,
    tz: TimeZone = None,
) -> None:
    """Show what all runs have cost, those that have been cleaned included.

    ~ marks an estimate, and + a sum that leaves out turns of unknown cost.
    Example: acpq cost --since 7d --by agent
    """
    start = None if since is None else _parse_since(since)
    report = await (await context.connect()).cost(since=start, by=by or "day", tz=tz)
    rows = [_cost_row(row.key or "-", row.usage) for row in report.rows]
    if rows and context.format == "text":
        rows.append(_cost_row("total", report.total))
    context.listing(report, (report.by.upper(), "TOKENS", "COST"), rows, "Nothing was spent.")


async def show(context: CommandContext) -> None:
    """Show the cluster's ceilings, and how much of each is spent.

    Example: acpq budget show --json
    """
    _list_ceilings(context, await (await context.connect()).budget.show())


async def set_(
    context: CommandContext,
    daily: Annotated[float | None, text("The most for a calendar day.", metavar="USD")] = None,
    monthly: Annotated[float | None, text("The most for a calendar month.", metavar="USD")] = None,
    agent: Agent = None,
    owner: Owner = None,
    tz: TimeZone = None,
) -> None:
    """Put a ceiling on what the cluster, one agent or one owner spends.

    Once it is spent, flows wait, ticks are skipped and prompts fail.
    Example: acpq budget set --daily 50
    """
    budget = (await context.connect()).budget
    changed = await budget.set(daily=daily, monthly=monthly, agent=agent, owner=owner, tz=tz)
    _list_ceilings(context, changed)


async def rm(
    context: CommandContext,
    period: Annotated[
        CeilingPeriod | None, Argument(metavar="[daily|monthly]", help="By default, both.")
    ] = None,
    agent: Agent = None,
    owner: Owner = None,
) -> None:
    """Remove a ceiling of the cluster, of one agent or of one owner.

    Example: acpq budget rm daily --agent claude
    """
    removed = await (await context.connect()).budget.remove(period, agent=agent, owner=owner)
    lines = [f"Removed the {each.period} ceiling for {_scope(each)}." for each in removed]
    context.show(removed, "\n".join(lines), [each.period for each in removed])


def _list_ceilings(context: CommandContext, ceilings: list[CeilingView]) -> None:
    rows = [
        (
            each.period,
            _scope(each),
            dollars(each.amount),
            usage_cost(each.usage),
            dollars(each.left),
            f"{each.resets_at.astimezone(ZoneInfo(each.time_zone)):%Y-%m-%d %H:%M %Z}",
        )
        for each in ceilings
    ]
    header = ("PERIOD", "FOR", "CEILING", "SPENT", "LEFT", "RESETS")
    context.listing(ceilings, header, rows, "No ceiling. Set one with `acpq budget set`.")


def _scope(ceiling: CeilingView) -> str:
    if ceiling.agent:
        return f"the agent {ceiling.agent}"
    return f"the owner {ceiling.owner}" if ceiling.owner else "all runs"


def _parse_since(since: str) -> date:
    try:
        if "-" in since:
            return datetime.fromisoformat(since.strip())
        return datetime.now(UTC) - timedelta(seconds=parse_duration(since))
    except (ValueError, UsageError):
        message = f"--since cannot be {since[:80]!r}; write it like 12h, 7d or 2031-03-01"
        raise UsageError(message) from None


def _cost_row(key: str, usage: Usage) -> tuple[str, str, str]:
    tokens = "" if usage.total_tokens is None else f"{usage.total_tokens:,}"
    return key, tokens, usage_cost(usage)
