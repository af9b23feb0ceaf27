"""Showing stored runs."""

import os
import textwrap

import msgspec

from acpq.config.settings import Format
from acpq.history.reports import step_label
from acpq.history.views import Run, RunSummary, StepAttempt
from acpq_cli.context import CommandContext
from acpq_cli.render.conditions import LEVEL_STYLES, condition_cell, finding_text, show_findings
from acpq_cli.render.formats import (
    STATUS_STYLES,
    ago,
    dotted,
    elapsed,
    show_json,
    usage_cost,
    usage_text,
)
from acpq_cli.render.streams import Style, out
from acpq_cli.render.worktrees import describe

_LINES = 12
_CHARACTERS = 1200


def show_runs(context: CommandContext, runs: list[RunSummary], if_empty: str) -> None:
    header = ("ID", "STATUS", "KIND", "STARTED", "TOOK", "COST", "OWNER", "NAME")
    context.listing(runs, header, [_row(run) for run in runs], if_empty)
    for run in runs if context.format == "text" else ():
        if not run.is_final:  # The status column says all about the others.
            show_findings(run.condition.findings, context.err)


def _row(run: RunSummary) -> tuple[object, ...]:
    took, cost = elapsed(run.created_at, run.ended_at), usage_cost(run.usage)
    status = condition_cell(run.condition)
    return run.run_id, status, run.kind, ago(run.created_at), took, cost, run.owner or "-", run.name


def show_run(run: Run, chosen: Format, *, in_full: bool) -> None:
    if chosen == "json":
        return show_json(run)
    if chosen == "quiet":
        return out.line(run.status)
    facts = {
        "run": run.run_id,
        "status": run.condition.label,
        run.kind: run.name,
        "owner": run.owner,
        "agent": run.agent,
        "cwd": run.cwd,
        "sandbox": "; ".join(dict.fromkeys(step.sandbox for step in run.steps if step.sandbox)),
        "session": run.session_id,
        "retry of": run.retry_of,
        "continues": run.continuation_of,
        "started": f"{run.created_at.astimezone():%Y-%m-%d %H:%M:%S} ({ago(run.created_at)})",
        "took": elapsed(run.created_at, run.ended_at),
        "used": usage_text(run.usage),
        "waits for": ", ".join(approval.id for approval in run.approvals),
        "waiting": "; ".join(run.waiting),
        "error": run.error,
    }
    for name, value in facts.items():
        if value:
            out.write(f"{name + ':':<11}", "dim")
            out.write(f"{value}\n", condition_cell(run.condition).style if name == "status" else "")
    # The lines above give the other findings.
    for finding in run.condition.findings:
        if not run.is_final and (finding.since or finding.code == "branches_failed"):
            out.write(f"{finding.level + ':':<11}", "dim")
            out.write(f"{finding_text(finding)}\n", LEVEL_STYLES[finding.level])
    for worktree in run.worktrees:
        out.write(f"{'worktree:':<11}", "dim")
        is_there = worktree.has_changes or os.path.isdir(worktree.directory)
        where = f", in {worktree.directory}" if is_there else ""
        out.write(f"{describe(worktree)}{where}\n")
    for step in run.steps:
        _show_attempt(step, in_full)
    return None


def _show_attempt(step: StepAttempt, in_full: bool) -> None:
    out.write(f"\n{step_label(step.node, step.branch, step.label)} ", "bold")
    out.write(step.outcome, STATUS_STYLES.get(step.outcome, ""))
    attempt = f"attempt {step.attempt}" if step.attempt > 1 or step.outcome == "lost" else None
    took = "kept" if step.kept else elapsed(step.started_at, step.ended_at)
    out.write(f" · {dotted(step.kind, attempt, took, usage_text(step.usage))}\n", "dim")
    is_the_reply = step.reply is not None and step.output in (step.reply, step.reply.strip())
    has_output = step.outcome == "ok" and not is_the_reply
    parts: list[tuple[str, str | None, Style]] = [
        ("prompt", step.prompt, ""),
        ("reply", step.reply, ""),
        ("output", msgspec.json.encode(step.output).decode() if has_output else None, ""),
        ("log", step.log, ""),
        ("error", step.error, "red"),
    ]
    for label, text, style in parts:
        if text and text.strip():
            out.write(f"  {label + ':':<8}", "dim")
            out.write(_hanging(text if in_full else _shortened(text)), style)
    if step.detail:
        out.write(" " * 10 + _hanging(step.detail), "dim")


def _hanging(text: str) -> str:
    return textwrap.indent(text.strip("\n"), " " * 10).removeprefix(" " * 10) + "\n"


def _shortened(text: str) -> str:
    shown = "\n".join(text[:_CHARACTERS].splitlines()[:_LINES])
    left = len(text.rstrip()) - len(shown)
    return f"{shown}\n… {left:,} more characters; --verbose shows them" if left > 0 else text
