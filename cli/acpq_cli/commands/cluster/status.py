"""`cluster status`: what needs a person."""

from acpq.client.client import Client
from acpq.history.conditions import no_coordinator
from acpq_cli.context import CommandContext
from acpq_cli.render.conditions import show_findings
from acpq_cli.render.streams import err

_COORDINATOR_SECONDS = 3.0


async def status(context: CommandContext) -> int:
    """Show all that is not well: roles, loops, waiting runs, ceilings. Exits 1 for a problem.

    Example: acpq cluster status --json
    """
    client = await context.connect()
    condition = await client.condition()
    if context.format != "text":
        context.show(condition, "", [condition.level])
    else:
        show_findings(condition.findings, context.out, with_output=True)
        if not condition.findings:
            context.out.line("Nothing needs you. For runs that have failed, see `acpq runs list`.")
    return int(condition.level == "problem")


async def warn_if_stalled(client: Client) -> None:
    """Without a coordinator, runs and loops keep the status that they had, and would look well."""
    health = await client.health(_COORDINATOR_SECONDS)
    if not health.has_coordinator:
        show_findings([no_coordinator(is_local=health.is_local)], err)
