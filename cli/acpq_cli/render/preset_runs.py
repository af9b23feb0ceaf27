"""Showing stored role loops."""

import msgspec

from acpq.client.presets.handle import PresetRun, PresetView
from acpq.util.text import one_line
from acpq_cli.context import CommandContext
from acpq_cli.render.conditions import finding_text
from acpq_cli.render.formats import ago, usage_text

HEADER = ("RUN", "STATUS", "PRESET", "ITERATION", "ROLE", "EVENT", "UPDATED", "OWNER", "OBJECTIVE")


def row_of(view: PresetView) -> tuple[str, ...]:
    iteration, role = f"{view.iteration}/{view.max_iterations}", view.role or ""
    facts = view.run_id, view.status, view.preset, iteration, role, view.event
    return *facts, ago(view.updated_at), view.owner or "-", view.objective


async def show_preset_run(context: CommandContext, loop: PresetRun) -> None:
    view, asked = await loop.show(), await (await context.connect()).approvals.list(loop.run_id)
    facts = [
        ("run", view.run_id),
        ("status", view.status),
        ("preset", view.preset + (f" of {','.join(view.chain)}" if len(view.chain) > 1 else "")),
        ("objective", one_line(view.objective, 400)),
        ("iteration", f"{view.iteration} of at most {view.max_iterations}"),
        ("role", view.role),
        ("event", view.event),
        ("open tasks", view.open_tasks),
        ("owner", view.owner),
        ("agent", view.agent),
        ("used", usage_text(view.usage)),
        ("works in", view.work_directory),
        ("state in", view.state_directory),
        ("updated", ago(view.updated_at)),
        ("waiting", "; ".join(view.waiting)),
        *((each.level, finding_text(each)) for each in view.condition.findings if each.since),
        ("ended by", view.stop_reason),
        ("error", view.error),
        *(("guidance", one_line(text)) for text in view.pending_guidance),
        *(("waits for", f"{each.id}: {one_line(str(each.summary))}") for each in asked),
    ]
    lines = [f"{name + ':':<12}{value}" for name, value in facts if value]
    context.show(msgspec.to_builtins(view) | {"approvals": asked}, "\n".join(lines), [view.status])
