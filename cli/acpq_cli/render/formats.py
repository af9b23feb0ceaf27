"""Choosing the output's format, and the small pieces that every listing uses."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from acpq.config.home import Home, expanded
from acpq.config.settings import Format, load_settings
from acpq.errors import UsageError
from acpq.util.durations import format_duration
from acpq.util.statuses import status_text as status_text
from acpq.util.text import inert, one_line
from acpq.wire.outcomes import Usage
from acpq_cli.flags.common import OutputFlags
from acpq_cli.render import errors
from acpq_cli.render.streams import OutputStream, Style, err, out

STATUS_STYLES: dict[str, Style] = {
    "completed": "green",
    "ok": "green",
    "failed": "red",
    "timed_out": "red",
    "lost": "yellow",
    "waiting": "yellow",
    "cancelled": "dim",
    "drained": "dim",
}


class StyledCell(NamedTuple):
    """A table's cell whose style does not follow from its text."""

    text: str
    style: Style

    def __str__(self) -> str:
        return self.text


def status_style(text: str) -> Style:
    return "yellow" if text.startswith("completed (") else STATUS_STYLES.get(text, "")


def chosen_format(output: OutputFlags, cwd: Path | None = None) -> Format:
    """Choose the output format, and use it for errors too."""
    directory = expanded(cwd or ".").resolve()
    chosen = output.format or load_settings(Home.current(), directory).settings.format
    errors.use_format(chosen)
    if output.json_strict and (chosen != "json" or output.verbose):
        raise UsageError("--json-strict needs --format json, and excludes --verbose")
    err.is_muted = output.json_strict
    return chosen


def show_json(value: object) -> None:
    out.json(value, pretty=out.is_terminal)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], to: OutputStream = out) -> None:
    """Aligned columns. On a terminal the last one is cut to fit."""
    import shutil

    from rich.cells import cell_len, set_cell_size

    rows = list(rows)
    lines = [header, *([inert(one_line(str(cell), 300)) for cell in row] for row in rows)]
    widths = [max(cell_len(line[column]) for line in lines) for column in range(len(header))]
    room = max(shutil.get_terminal_size().columns - sum(widths[:-1]) - 2 * len(widths[:-1]), 20)
    for line, row in zip(lines, [header, *rows], strict=True):
        for cell, given, width in zip(line[:-1], row, widths, strict=False):
            style = given.style if isinstance(given, StyledCell) else status_style(cell)
            style = "bold" if line is header else style
            to.write(set_cell_size(cell, width) + "  ", style)
        is_cut = to.is_terminal and cell_len(line[-1]) > room
        last = set_cell_size(line[-1], room - 1) + "…" if is_cut else line[-1]
        to.write(f"{last}\n", "bold" if line is header else "")


def ago(moment: datetime) -> str:
    return f"{format_duration(max(round((datetime.now(UTC) - moment).total_seconds()), 1))} ago"


def elapsed(start: datetime | None, end: datetime | None) -> str:
    return format_duration((end - start).total_seconds()) if start and end else ""


def dollars(cost: float | None) -> str:
    return "" if cost is None else f"${cost:.4f}" if 0 < cost < 0.1 else f"${cost:.2f}"


def cost_text(cost: float | None, estimated: float | None, turns_without_cost: int) -> str:
    """`~` marks an estimate, and `+` a sum that leaves out turns of unknown cost."""
    if turns_without_cost and not cost:
        return "unknown"
    return f"{'~' if estimated else ''}{dollars(cost)}{'+' if turns_without_cost else ''}"


def usage_cost(usage: Usage) -> str:
    return cost_text(usage.cost, usage.estimated_cost, usage.turns_without_cost)


def usage_text(usage: Usage) -> str:
    tokens = "" if usage.total_tokens is None else f"{usage.total_tokens:,} tokens"
    cost = usage_cost(usage)
    return dotted(tokens, "cost unknown" if cost == "unknown" else cost)


def dotted(*parts: str | None) -> str:
    return " · ".join(part for part in parts if part)
