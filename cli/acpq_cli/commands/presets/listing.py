"""`loops artifacts` and `loops health`, which are about role loops."""

from datetime import UTC, datetime, timedelta

from acpq.client.presets.handle import PresetView
from acpq_cli.commands.presets.inspect import inspect
from acpq_cli.context import CommandContext
from acpq_cli.flags.selection import RunId
from acpq_cli.render.preset_runs import HEADER, row_of

_RECENT = timedelta(hours=24)
_WATCHING = timedelta(minutes=5)
_STUCK = timedelta(minutes=10)
_BUCKETS = ("stuck", "watching", "waiting", "active", "failed", "completed")


async def artifacts(context: CommandContext, run: RunId) -> None:
    """List the directories and working files of a role loop.

    Example: acpq loops artifacts k3f9
    """
    await inspect(context, "artifacts", run=run)


async def health(context: CommandContext) -> None:
    """Group role loops by how long they have been silent. Includes those ended within a day.

    Example: acpq loops health --format json
    """
    now, buckets = datetime.now(UTC), {name: list[PresetView]() for name in _BUCKETS}
    for view in await (await context.connect()).presets.list(ended_within=_RECENT):
        buckets[_bucket(view, now)].append(view)
    rows = [
        (*row_of(view)[:1], name, *row_of(view)[2:]) for name in buckets for view in buckets[name]
    ]
    if context.format == "text":
        context.out.line(", ".join(f"{len(views)} {name}" for name, views in buckets.items()))
    context.listing(buckets, ("RUN", "HEALTH", *HEADER[2:]), rows, "")


def _bucket(view: PresetView, now: datetime) -> str:
    if view.is_final:
        return "completed" if view.ok else "failed"
    if view.status == "waiting":
        return "waiting"
    silence = now - view.updated_at
    return "stuck" if silence > _STUCK else "watching" if silence > _WATCHING else "active"
