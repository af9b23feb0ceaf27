"""`inspect`: the views of a role loop."""

import csv
import difflib
import io
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import anyio.to_thread
import msgspec

from acpq.client.presets.handle import Iteration, PresetRun
from acpq.errors import NotFoundError, UsageError, suggest
from acpq.presets.engine import texts
from acpq.presets.engine.topology import BOOKKEEPING, flaws
from acpq.presets.loading.builder import load
from acpq.util.text import one_line
from acpq.wire.events import Event
from acpq.wire.preset_events import (
    IterationFinishedEvent,
    ProgressMeasuredEvent,
    RoleLoopEvent,
    RoleLoopTurnEvent,
    TopicEvent,
)
from acpq.wire.presets import IterationRecord
from acpq.wire.run_events import CheckpointEvent, RunFinishedEvent
from acpq_cli.commands.presets import memory, steering
from acpq_cli.commands.presets.steering import RunIdOption, chosen_run
from acpq_cli.context import CommandContext
from acpq_cli.flags.common import text
from acpq_cli.flags.selection import ListFlags, StatusListFlags
from acpq_cli.parsing.parameters import Argument, Option
from acpq_cli.render.formats import usage_text

InspectFormat = Literal["text", "terminal", "md", "json", "csv", "graph"]


@dataclass
class InspectRequest:
    context: CommandContext
    selectors: list[str]
    run: str | None
    output_format: InspectFormat
    topic: str | None
    iteration: int | None

    @property
    def run_id(self) -> str | None:
        """In a view that needs no selector, the first selector may be a run's id."""
        return self.run or next(iter(self.selectors), None)

    async def loop(self) -> PresetRun:
        return await chosen_run(self.context, self.run_id)

    async def iterations(self, count: int) -> list[Iteration]:
        named, numbers = self.selectors[:-count], self.selectors[-count:]
        if len(numbers) < count or not all(n.isdecimal() and len(n) < 10 for n in numbers):
            raise UsageError(
                f"this view needs the number of {'an iteration' if count == 1 else 'two'}"
            )
        loop = await chosen_run(self.context, self.run or next(iter(named), None))
        known = {each.iteration: each for each in await loop.iterations()}
        if missing := [number for number in numbers if int(number) not in known]:
            raise NotFoundError(f"{loop.run_id} has no iteration {missing[0]}; it has {len(known)}")
        return [known[int(number)] for number in numbers]

    def table(self, value: object, header: tuple[str, ...], rows: list[tuple[Any, ...]]) -> None:
        rows = [tuple("" if cell is None else cell for cell in row) for row in rows]
        if self.output_format == "csv":
            csv.writer(sheet := io.StringIO(), lineterminator="\n").writerows([header, *rows])
            self.context.out.verbatim(sheet.getvalue())
        else:
            self.context.listing(value, [name.upper() for name in header], rows, "Nothing yet.")


async def inspect(
    context: CommandContext,
    target: Annotated[str, Argument(metavar="VIEW")],
    selectors: Annotated[list[str] | None, Argument(metavar="[SELECTOR]...")] = None,
    run: RunIdOption = None,
    format: Annotated[InspectFormat | None, Option(help="What goes to stdout.")] = None,  # noqa: A002
    topic: Annotated[str | None, text("In the journal, only this event or type.")] = None,
    iteration: Annotated[
        int | None, text("In the journal, only this iteration.", "--iter", metavar="N")
    ] = None,
) -> None:
    """Show a role loop's prompts, output, journal or state.

    VIEW is scratchpad, prompt N, output N, diff N M, journal, coordination, metrics, usage, memory,
    progress, tasks, artifacts, chain, or topology with or without a preset.

    Example: acpq inspect output 3 --run k3f9
    """
    output_format = format or "text"
    if target not in _VIEWS:
        nearest = suggest(target, _VIEWS)
        views = "" if nearest.startswith("choose") else f" The views are {', '.join(_VIEWS)}"
        raise UsageError(f"there is no view {target!r}; {nearest}{views}")
    if target not in (supported := _VIEWS_BY_FORMAT.get(output_format, tuple(_VIEWS))):
        raise UsageError(f"--format {format} is for {', '.join(supported)}; use text or json")
    await _VIEWS[target](
        InspectRequest(context, selectors or [], run, output_format, topic, iteration)
    )


async def _scratchpad(request: InspectRequest) -> None:
    records = [
        IterationRecord(
            each.iteration, each.role, each.event or "", each.emitted, each.outcome, each.output
        )
        for each in await (await request.loop()).iterations()
    ]
    request.context.show(records, texts.scratchpad_text(records) or "No iteration yet.")


async def _iteration_text(part: str, request: InspectRequest) -> None:
    (found,) = await request.iterations(1)
    content = getattr(found, part)
    request.context.show({"iteration": found.iteration, part: content}, content)


async def _diff(request: InspectRequest) -> None:
    pair, found = await request.iterations(2), {}
    for part in ("prompt", "output"):
        before, after = (getattr(each, part).splitlines() for each in pair)
        old, new = (f"{part} {each.iteration}" for each in pair)
        found[part] = "\n".join(difflib.unified_diff(before, after, old, new, lineterm=""))
    request.context.show(found, "\n".join(filter(None, found.values())) or "They are the same.")


async def _journal(
    request: InspectRequest, keeps: Callable[[Event], bool] = lambda _: True
) -> None:
    found, rows, number = [], [], 0
    async for event in (await request.loop()).handle.events(follow=False):
        if not isinstance(body := event.body, RoleLoopEvent | CheckpointEvent | RunFinishedEvent):
            continue
        if isinstance(body, RoleLoopTurnEvent | IterationFinishedEvent):
            number = body.iteration
        name = body.topic if isinstance(body, TopicEvent) else event.type
        if (
            keeps(event)
            and request.topic in (None, name, event.type)
            and request.iteration in (None, number)
        ):
            facts = [f"{key}={value}" for key, value in event.data.items() if key != "iteration"]
            found.append(event)
            rows.append((number, event.type, one_line(" ".join(facts), 300)))
    request.table(found, ("iteration", "type", "facts"), rows)


async def _coordination(request: InspectRequest) -> None:
    await _journal(
        request, lambda e: isinstance(e.body, TopicEvent) and e.body.topic in BOOKKEEPING
    )


async def _metrics(request: InspectRequest) -> None:
    header = ("iteration", "role", "event", "emitted", "seconds", "outcome")
    rows = [
        tuple(getattr(each, name) for name in header)
        for each in await (await request.loop()).iterations()
    ]
    request.table([dict(zip(header, row, strict=True)) for row in rows], header, rows)


async def _progress(request: InspectRequest) -> None:
    header = ("iteration", "name", "value")
    measured = {
        body.iteration: (body.iteration, body.name, body.value)
        async for event in (await request.loop()).handle.events(follow=False)
        if isinstance(body := event.body, ProgressMeasuredEvent)
    }
    rows = list(measured.values())
    request.table([dict(zip(header, row, strict=True)) for row in rows], header, rows)


async def _usage(request: InspectRequest) -> None:
    loop = await request.loop()
    iterations, total = await loop.iterations(), (await loop.handle.summary()).usage
    each = [{"iteration": i.iteration, "role": i.role, "usage": i.usage} for i in iterations]
    rows = [
        (i.iteration, i.role, i.usage.total_tokens, i.usage.cost, i.usage.estimated_cost)
        for i in iterations
    ]
    header = ("iteration", "role", "tokens", "usd", "estimated")
    request.table({"total": total, "iterations": each}, header, rows)
    if request.output_format != "csv" and not request.context.wants_json:
        request.context.out.line(
            f"This run in all: {usage_text(total) or 'the agent reported nothing'}"
        )


async def _memory(request: InspectRequest) -> None:
    await memory.list_(request.context, ListFlags(), request.run_id)


async def _tasks(request: InspectRequest) -> None:
    await steering.list_tasks(request.context, StatusListFlags(), request.run_id)


async def _artifacts(request: InspectRequest) -> None:
    view = await (await request.loop()).show()

    def listed() -> list[str]:
        internal = [Path(view.state_directory, name) for name in (".turn", "tool")]
        paths = filter(Path.is_file, Path(view.state_directory).rglob("*"))
        return sorted(str(path) for path in paths if not any(map(path.is_relative_to, internal)))

    files = await anyio.to_thread.run_sync(listed)
    facts = {"workDirectory": view.work_directory, "stateDirectory": view.state_directory}
    lines = [f"work:  {view.work_directory}", f"state: {view.state_directory}", *files]
    request.context.show(facts | {"files": files}, "\n".join(lines))


async def _chain(request: InspectRequest) -> None:
    loop = await request.loop()
    current, status = await loop.current_state(), (await loop.handle.summary()).status
    results = current.state.results
    header, rows = ("step", "preset", "status", "summary"), []
    for index, preset in enumerate(current.plan.presets):
        state = (
            "completed"
            if index < len(results)
            else status
            if index == len(results)
            else "not begun"
        )
        rows.append((index + 1, preset.name, state, "".join(results[index : index + 1])))
    request.table([dict(zip(header, row, strict=True)) for row in rows], header, rows)


async def _topology(request: InspectRequest) -> None:
    context = request.context
    if request.selectors:
        loaded = load(request.selectors[0], context.home, context.cwd)
        preset, warnings = loaded.preset, loaded.warnings
    else:
        preset = (await (await request.loop()).current_state()).preset
        warnings = flaws(preset)
    drawing = texts.topology_text(preset)
    if request.output_format == "graph":
        edges = [(role.id, event) for role in preset.roles for event in role.emits]
        edges += [(event, role) for event, roles in preset.handoff.items() for role in roles]
        lines = [f"  {json.dumps(role.id)} [shape=box]" for role in preset.roles]
        for stage in preset.parallel.stages:
            name = f"stage {stage.id}"
            lines.append(f"  {json.dumps(name)} [shape=diamond]")
            edges += [(stage.trigger, role) for role in stage.roles]
            edges += [(role, name) for role in stage.roles]
            edges += [(name, stage.on_pass), (name, stage.on_fail)]
        lines += [f"  {json.dumps(start)} -> {json.dumps(end)}" for start, end in edges]
        drawing = "\n".join(["digraph {", *lines, "}"])
    context.show(msgspec.to_builtins(preset) | {"warnings": warnings}, drawing)
    for warning in warnings:
        context.note(warning)


_VIEWS: dict[str, Callable[[InspectRequest], Awaitable[None]]] = {
    "scratchpad": _scratchpad,
    "prompt": partial(_iteration_text, "prompt"),
    "output": partial(_iteration_text, "output"),
    "diff": _diff,
    "journal": _journal,
    "coordination": _coordination,
    "metrics": _metrics,
    "progress": _progress,
    "usage": _usage,
    "memory": _memory,
    "tasks": _tasks,
    "artifacts": _artifacts,
    "chain": _chain,
    "topology": _topology,
}
_VIEWS_BY_FORMAT = {
    "csv": ("metrics", "progress", "usage", "journal", "coordination", "chain"),
    "graph": ("topology",),
}
