"""The table of a backlog's own options."""

import os
from pathlib import Path
from typing import Annotated, Literal

from acpq.client.loops.options import LOOP_OPTIONS, LoopOptions
from acpq.config.option_spec import OptionSpec, table_of


class BacklogOptions(LoopOptions, total=False):
    """A backlog takes a loop's options too, except those that choose the items and the input."""

    label: Annotated[str | None, OptionSpec("Take the open tickets with this label.", "LABEL")]
    folder: Annotated[
        str | os.PathLike[str] | None,
        OptionSpec(
            "Take the Markdown files here, and leave local branches.",
            "DIR",
            flags=("--from",),
            flag_type=Path,
            excludes=("label", "forge", "forge_url", "pool", "workspace", "repo", "ship"),
        ),
    ]
    forge: Annotated[
        Literal["github", "gitea"] | None, OptionSpec("The kind of a self-hosted forge.")
    ]
    forge_url: Annotated[str | None, OptionSpec("Its web address, if not origin's host.", "URL")]
    check: Annotated[str | None, OptionSpec("Must pass before anything is pushed.", "CMD")]
    repairs: Annotated[
        int | None,
        OptionSpec("Times that a failure goes back to the agent. [3]", least=0, most=100),
    ]
    review_with: Annotated[str | None, OptionSpec("Have this agent review the change.", "AGENT")]
    ask: Annotated[bool | None, OptionSpec("Wait for a person before anything is pushed.")]
    dry_run: Annotated[bool | None, OptionSpec("List what would start, and start nothing.")]


BACKLOG_OPTIONS = table_of(BacklogOptions)
OWN_BACKLOG_OPTIONS = {
    name: row for name, row in BACKLOG_OPTIONS.items() if name not in LOOP_OPTIONS
}
