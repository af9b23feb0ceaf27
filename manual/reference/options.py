"""The options of runs, loops and backlogs, from their tables."""

from collections.abc import Iterator
from typing import Literal, get_args, get_origin

from acpq.client.backlog.options import BACKLOG_OPTIONS, OWN_BACKLOG_OPTIONS
from acpq.client.loops.options import OWN_LOOP_OPTIONS
from acpq.config.option_spec import OptionSpec
from acpq.config.options import RUN_OPTIONS
from acpq_cli.flags.loops_file import KEYS
from manual.reference.markdown import code, escaped, require_same, split_default, table

# The rows that have no help, since commands declare their flags by hand or have none.
_WITHOUT_HELP = {
    "key": ("--key", "The same key gives the same run. A loop has none."),
    "env": ("", "All the run's variables, in place of the caller's. For the local cluster only."),
    "permissions": ("--approve-all --approve-reads --deny-all", "What the agent may do."),
    "interactive": ("", "You will answer questions through `client.approvals`."),
    "mode": ("", "One of the agent's modes."),
    "fresh": ("--fresh", "Take a new process of the agent."),
    "verbose": ("--verbose", "Keep the agent's stderr as events."),
    "max_steps": ("--max-steps", "The most steps that a flow may take. [100000]"),
    "node_preset": ("--node-preset", "Other presets for a flow's preset nodes: a dict of strings."),
    "node_setting": ("--node-setting", "Settings for a flow's preset nodes: a dict of strings."),
    "input": ("--input-json --input-file", "The flow's input."),
    "settings": ("--set", "Overrides of the preset's settings."),
    "detach": ("--detach", "The loop belongs to the cluster, and outlasts its caller."),
    "name": ("--name", "The loop's name. The same name gives the same loop."),
}
_HEADINGS = ("Client keyword", "Flag", "Loops file", "Default", "Meaning")


def blocks() -> Iterator[str]:
    unexplained = [name for name, row in BACKLOG_OPTIONS.items() if not row.help]
    require_same("options", unexplained, _WITHOUT_HELP)
    yield "# Options"
    yield (
        "In the client, `None` stands for the [setting](./settings.md) or the default. "
        'A duration is seconds, or text such as `"1h30m"`.'
    )
    yield "## Runs"
    yield "Whatever starts a run takes these. With `workspace` or `repo`, `cwd` is within that."
    yield table(_HEADINGS, map(_row, RUN_OPTIONS.values()))
    yield "## Loops"
    yield "A loop takes a run's options too, but `timeout` and `budget` are then the whole loop's."
    yield table(_HEADINGS, map(_row, OWN_LOOP_OPTIONS.values()))
    listed = {flag[2:] for row in BACKLOG_OPTIONS.values() for flag in _flags(row)}
    yield f"A loops file also takes {code(*sorted(KEYS.keys() - listed))}."
    yield "## Backlogs"
    yield "[A backlog](backlog.md) takes most of a loop's options too. No loops file can hold one."
    rows = [_HEADINGS, *map(_row, OWN_BACKLOG_OPTIONS.values())]
    headings, *cells = [row[:2] + row[3:] for row in rows]
    yield table(headings, cells)


def _flags(row: OptionSpec) -> list[str]:
    if not row.help:
        return _WITHOUT_HELP[row.name][0].split()
    return row.switches if row.negatable else [row.flag]


def _row(row: OptionSpec) -> tuple[str, ...]:
    meaning, default = split_default(row.help or _WITHOUT_HELP[row.name][1])
    meaning, flags = escaped(meaning), _flags(row)
    if get_origin(row.kind) is Literal:
        meaning += f" One of {code(*get_args(row.kind))}."
    if row.excludes:
        meaning += f" Not with {code(*row.excludes)}."
    keys = [flag[2:] for flag in flags if flag[2:] in KEYS]
    return code(row.name), code(*flags), code(*keys), default or row.default or "", meaning
