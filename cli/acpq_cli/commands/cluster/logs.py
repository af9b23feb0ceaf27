"""`logs`: what the local cluster's parts have logged."""

import os
import time
from typing import Annotated, Literal

from acpq.cluster.local import LocalClusterFiles
from acpq.config.home import Home
from acpq.errors import UsageError
from acpq_cli.daemon.logs import as_text
from acpq_cli.flags.selection import limit_option
from acpq_cli.local.log_reader import Entry, LogReader
from acpq_cli.parsing.parameters import Option
from acpq_cli.render.streams import Style, notice, out

_POLL_SECONDS = 0.2
_STYLES: dict[str, Style] = {"warning": "yellow", "error": "red", "critical": "red"}


def logs(
    limit: Annotated[int, limit_option("Show only the last N lines", "--lines")] = 100,
    follow: Annotated[bool, Option("--follow", help="Keep printing new lines.")] = False,
    run: Annotated[str | None, Option(metavar="ID", help="Only the lines about this run.")] = None,
    format: Annotated[Literal["text", "json"], Option(help="What goes to stdout.")] = "text",  # noqa: A002
) -> None:
    """Show the local cluster's log, whether or not it is running.

    Example: acpq logs --run k3f9 --follow
    """
    if setting := next((s for s in ("ACPQ_URL", "ACPQ_CLUSTER") if os.environ.get(s)), None):
        raise UsageError(
            f"{setting} selects a real cluster, whose roles log to their own stderr; "
            "unset it to see the local one's log"
        )
    reader = LogReader(LocalClusterFiles(Home.current()).log)

    def new_entries() -> list[Entry]:
        return [e for e in reader.read() if not run or str(e.get("run", "")).startswith(run)]

    entries = new_entries()[-limit:]
    if not entries and not follow:
        notice(f"the log has nothing about the run {run}" if run else "nothing is logged yet")
    _show(entries, format)
    while follow:
        time.sleep(_POLL_SECONDS)
        _show(new_entries(), format)


def _show(entries: list[Entry], format: str) -> None:  # noqa: A002
    for entry in entries:
        if format == "json":
            out.json(entry)
        else:
            out.line(as_text(entry), _STYLES.get(entry["level"], ""))
    out.flush()
