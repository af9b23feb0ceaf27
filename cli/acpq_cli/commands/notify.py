"""`notify`: trying the targets of notifications."""

from acpq.client.notifications import try_targets
from acpq.util.text import counted
from acpq_cli.context import CommandContext


async def test(context: CommandContext) -> int:
    """Send a test message to each target in your settings. It exits with 1 if one fails.

    Example: acpq notify test
    """
    trials = await try_targets(context.home)
    rows = [(trial.name, trial.error or "sent") for trial in trials]
    context.listing(trials, ("TARGET", "RESULT"), rows, "")
    if failed := sum(not trial.ok for trial in trials):
        advice = "check `notify` in your settings"
        context.err.line(f"acpq: {counted(failed, 'target')} failed; {advice}", "red")
    return 1 if failed else 0
