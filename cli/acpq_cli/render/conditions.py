"""Showing conditions and their findings."""

import textwrap
from collections.abc import Iterable
from datetime import datetime

from acpq.history.views import Condition, ConditionLevel, Finding
from acpq.util.text import one_line
from acpq_cli.render.formats import StyledCell, status_style
from acpq_cli.render.streams import OutputStream, Style

LEVEL_STYLES: dict[ConditionLevel, Style] = {"ok": "", "warning": "yellow", "problem": "red"}


def condition_cell(condition: Condition) -> StyledCell:
    style = LEVEL_STYLES[condition.level] or status_style(condition.label)
    return StyledCell(condition.label, style)


def finding_text(finding: Finding) -> str:
    known = {"since": finding.since, "last at": finding.last_at, "next try": finding.until}
    times = [f"{word} {_local(time)}" for word, time in known.items() if time]
    has_other_run = finding.run_id not in (None, finding.name)
    return "".join(
        (
            one_line(finding.message, 1000),
            f" ({', '.join([finding.title, *times])})",
            f"; see `acpq runs show {finding.run_id}`" if has_other_run else "",
        )
    )


def show_findings(
    findings: Iterable[Finding], to: OutputStream, *, with_output: bool = False
) -> None:
    for finding in findings:
        name = one_line(finding.name or finding.subject, 200)
        to.line(f"{name}: {finding_text(finding)}", LEVEL_STYLES[finding.level])
        if with_output:
            show_output(finding, to, 4)


def show_output(finding: Finding, to: OutputStream, indent: int) -> None:
    if finding.output:
        to.line(textwrap.indent(finding.output, " " * indent), "dim")


def _local(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}"
