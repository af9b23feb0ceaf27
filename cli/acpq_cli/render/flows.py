"""A flow's run in each format."""

import msgspec

from acpq.client.handle import RunHandle
from acpq.client.views import RunSummary
from acpq.durations import format_duration
from acpq.wire.events import Event
from acpq.wire.outcomes import Usage
from acpq_cli.render.formats import STATUS_STYLES, dotted, elapsed, show_json, usage_text
from acpq_cli.render.streams import err, out
from acpq_cli.render.view import View


class TextFlow(View):
    """A line for each step as it ends, and then the outputs."""

    def show(self, event: Event) -> None:
        data = event.data
        if event.type == "run_accepted":
            err.line(f"{data['name']} · run {event.run_id}", "bold")
        elif event.type == "log":
            for line in data["text"].splitlines():
                err.line(f"{step_label(event.node, event.branch)} | {line}", "dim")
        elif event.type == "step_finished" and data["outcome"] not in ("lost", "moved"):
            err.line(step_line(event), STATUS_STYLES.get(data["outcome"], ""))
        else:
            super().show(event)

    async def conclude(self, handle: RunHandle, run: RunSummary) -> None:
        out.json((await handle.show(steps=False)).outputs, pretty=True)
        took = elapsed(run.created_at, run.ended_at)
        steps = f"{run.step_count:,} step{'' if run.step_count == 1 else 's'}"
        summary = dotted(f"run {run.run_id} {run.status}", steps, took, usage_text(run.usage))
        err.line(summary, STATUS_STYLES.get(run.status, ""))
        if run.is_final and not run.ok:
            err.line(f"To go on from here: acpq runs retry {run.run_id}", "dim")


class QuietFlow(View):
    def show(self, event: Event) -> None:
        if event.type == "run_accepted":
            out.line(event.run_id)
        super().show(event)


class JsonFlow(View):
    async def conclude(self, handle: RunHandle, run: RunSummary) -> None:
        show_json(await handle.show())


def step_label(node: str | None, branch: str | None) -> str:
    items = [part.rpartition(".")[2] for part in (branch or "").split("/") if part]
    return f"{node}{''.join(f'[{item}]' for item in items)}"


def step_line(event: Event) -> str:
    data = event.data
    took = format_duration(data["seconds"]) if "seconds" in data else None
    again = "retryIn" in data and f"{data['error']}; again in {format_duration(data['retryIn'])}"
    return dotted(
        f"{step_label(event.node, event.branch)} {data['outcome']}",
        f"attempt {event.attempt}" if event.attempt != 1 else None,
        "kept" if data.get("kept") else took,
        usage_text(msgspec.convert(data["usage"], Usage)),
        again or None,
    )
