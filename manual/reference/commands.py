"""Every command, from the same declarations as its `--help`."""

import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from acpq.config.option_spec import without_none
from acpq_cli.context import ContextFlags
from acpq_cli.flags.common import OutputFlags, RunFlags, ScopeFlags
from acpq_cli.flags.loops import LoopFlags
from acpq_cli.flags.presets import PresetFlags
from acpq_cli.parsing.command import JSON_FLAG, CliCommand
from acpq_cli.parsing.overview import TOPICS
from acpq_cli.parsing.parameters import Argument, Parameter
from acpq_cli.parsing.registry import COMMANDS, GROUPS
from manual.reference.markdown import code, escaped, split_default, table

_SHARED = {
    "Common flags": ContextFlags,
    "Output flags": OutputFlags,
    "Agent and place flags": ScopeFlags,
    "Run flags": RunFlags,
    "Preset flags": PresetFlags,
    "Loop flags": LoopFlags,
}
_HEADINGS = ("Flag or argument", "Default", "Meaning")
_Row = tuple[str, str, str]


def blocks() -> Iterator[str]:
    yield "# All commands"
    yield "```\nacpq [FLAGS] [AGENT] COMMAND [FLAGS] [ARGUMENTS]\n```"
    yield "Every command takes `--help`. [Shared flags](#shared-flags) are at the end."
    shared = _shared_rows()
    for heading, topic in TOPICS.items():
        yield f"## {heading}"
        verbs = [verb for line in topic for verb in line.split(", ")]
        for name in (name for verb in verbs for name in COMMANDS if name.split()[0] == verb):
            yield from _command(name, shared)
    yield "## Shared flags"
    for heading, rows in shared.items():
        yield f"### {heading}"
        yield table(_HEADINGS, rows)


def _shared_rows() -> dict[str, list[_Row]]:
    """Each group's flags, less those that it inherits from another group."""
    sections = {}
    for heading, group in _SHARED.items():
        bases = [base for base in group.__mro__[1:] if base in _SHARED.values()]
        inherited = [row for base in bases for row in _rows_of(base)]
        sections[heading] = [row for row in _rows_of(group) if row not in inherited]
    return sections


def _rows_of(group: Any) -> list[_Row]:
    parameters = []
    for field in dataclasses.fields(group):
        kind, role = get_args(field.type)
        parameters.append(Parameter(field.name, kind, role, field.default))
        if field.name == "format":
            parameters.append(JSON_FLAG)
    return _rows(parameters)


def _rows(parameters: list[Parameter]) -> list[_Row]:
    return [_row(each) for each in parameters if not each.role.settings.get("hidden")]


def _command(name: str, shared: dict[str, list[_Row]]) -> Iterator[str]:
    yield f"### acpq {name}"
    first = next(other for other in COMMANDS if COMMANDS[other] == COMMANDS[name])
    if first != name:
        yield f"The same as [`acpq {first}`](#acpq-{first.replace(' ', '-')})."
        return
    command = CliCommand(name)
    for paragraph in (inspect.getdoc(command.function) or "").split("\n\n"):
        example = paragraph.removeprefix("Example: ")
        yield escaped(paragraph) if example == paragraph else f"```sh\n{example}\n```"
    group, _, verb = name.partition(" ")
    if verb and GROUPS[group] == verb:
        yield f"`acpq {group}` alone does the same."
    rows = _rows(command.parameters)
    taken = [heading for heading, section in shared.items() if set(section) <= set(rows)]
    rows = [row for row in rows if not any(row in shared[heading] for heading in taken)]
    if rows:
        yield table(_HEADINGS, rows)
    links = [f"[{heading.lower()}](#{heading.lower().replace(' ', '-')})" for heading in taken]
    yield f"It {'also ' * bool(rows)}takes the {', '.join(links)}." if links else ""


def _row(parameter: Parameter) -> _Row:
    name, kind, role, default = parameter
    meaning, stated = split_default(role.settings.get("help") or "")
    if not stated and type(default) in (int, float, str):
        stated = str(default)
    value = role.settings.get("metavar")
    if isinstance(role, Argument):
        spelled = code(value or name.upper())
    else:
        flag = name.replace("_", "-")
        is_switch = (kind := without_none(kind)) is bool
        usual = [f"--{flag}", f"--no-{flag}"] if is_switch else [f"--{flag}"]
        *others, last = [each for pair in role.names for each in pair.split("/")] or usual
        choices = "|".join(get_args(kind)) if get_origin(kind) is Literal else "VALUE"
        spelled = code(*others, last if is_switch else f"{last} {value or choices}")
    return spelled, escaped(stated), escaped(meaning)
