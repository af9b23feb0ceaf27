"""How the agents of a comparison did."""

from typing import Literal

from msgspec import Struct

from acpq.config.settings import Format
from acpq.history.views import Run
from acpq.util.text import one_line
from acpq_cli.render.formats import cost_text, show_json, table
from acpq_cli.render.streams import err, out

ComparisonStatus = Literal["ok", "error", "permission_denied", "cancelled"]

# In order of priority: the first status that any agent has gives the exit code.
_EXIT_CODES: dict[ComparisonStatus, int] = {"error": 1, "permission_denied": 5, "cancelled": 3}


class ComparisonRow(Struct):
    """Up to `permission_denied`, these are the fields of acpx's rows."""

    agent: str
    status: ComparisonStatus
    stop_reason: str | None
    wall_ms: int
    input_tokens: int | None
    output_tokens: int | None
    total_tokens: int | None
    final_message: str
    error: str | None
    permission_requests: int
    permission_denied: int
    cost: float | None
    estimated_cost: float | None
    turns_without_cost: int
    files_changed: list[str]
    run_id: str


def row_of(agent: str, run: Run) -> ComparisonRow:
    refused = sum(step.refused for step in run.steps)
    status: ComparisonStatus = "permission_denied" if refused else "ok"
    if run.status in ("cancelled", "timed_out"):
        status = "cancelled"
    elif not run.ok:
        status = "permission_denied" if run.exit_code == 5 else "error"
    # Time spent waiting for a slot is not the agent's.
    spans = [s.ended_at - s.started_at for s in run.steps if s.started_at and s.ended_at]
    usage = run.usage
    return ComparisonRow(
        agent,
        status,
        run.steps[-1].stop_reason if run.steps else None,
        round(sum(span.total_seconds() for span in spans) * 1000),
        usage.input_tokens,
        usage.output_tokens,
        usage.total_tokens,
        run.text,
        run.error,
        refused + sum(step.granted for step in run.steps),
        refused,
        usage.cost,
        usage.estimated_cost,
        usage.turns_without_cost,
        [path for worktree in run.worktrees for path in worktree.files],
        run.run_id,
    )


def exit_code(rows: list[ComparisonRow]) -> int:
    statuses = {row.status for row in rows}
    return next((code for status, code in _EXIT_CODES.items() if status in statuses), 0)


def show_rows(rows: list[ComparisonRow], chosen: Format) -> None:
    if chosen in ("json", "events"):
        show_json(rows)
    elif chosen == "quiet":
        out.verbatim("".join(f"{row.agent}\t{row.status}\n" for row in rows))
    else:
        header = ("AGENT", "STATUS", "TOOK", "TOKENS", "COST", "FILES", "RUN", "REPLY")
        table(header, map(_cells, rows))
        out.flush()
        for row in rows:
            if row.error:
                err.line(f"{one_line(row.agent, 24)}: {row.error}", "red")
        hint = "See a reply with `acpq runs show RUN`"
        if any(row.files_changed for row in rows):
            hint += " and changes with `acpq runs diff RUN`; `acpq runs apply RUN` takes them"
        err.line(f"{hint}.", "dim")


def _cells(row: ComparisonRow) -> tuple[object, ...]:
    tokens = "" if row.total_tokens is None else f"{row.total_tokens:,}"
    return (
        one_line(row.agent, 24),
        row.status,
        f"{row.wall_ms / 1000:.1f}s",
        tokens,
        cost_text(row.cost, row.estimated_cost, row.turns_without_cost),
        len(row.files_changed),
        row.run_id,
        row.final_message,
    )
