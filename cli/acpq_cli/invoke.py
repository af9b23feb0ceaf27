"""Running a command that takes a `CommandContext` for a front end other than the terminal."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from acpq.errors import UsageError
from acpq_cli.context import CommandContext
from acpq_cli.parsing import argv
from acpq_cli.parsing.command import CliCommand
from acpq_cli.parsing.fastpath import read_plain_line
from acpq_cli.parsing.registry import COMMANDS, VERBS
from acpq_cli.terminal import directory_in, format_in

if TYPE_CHECKING:
    from acpq.client.runs.handle import RunHandle


async def invoke(words: Sequence[str], context: CommandContext) -> "RunHandle | int":
    """The handle of the run that the command started, or else its exit code. Raises AcpqError."""
    from acpq_cli.parsing import app

    if not words or words[0] not in VERBS:
        raise UsageError(f"{' '.join(words[:1])!r} is not a command; see `acpq --help`")
    line = argv.parse(list(words), set)
    if line.command not in COMMANDS:
        context.out.line("\n".join(each for each in COMMANDS if each.startswith(f"{words[0]} ")))
        return 0
    if argv.has_switch(line.arguments, "--help", "-h"):
        context.out.line(app.help_of(line.command))
        return 0
    if not (command := CliCommand(line.command)).takes_context:
        raise UsageError(f"`{line.command}` is for a terminal; run `acpq {line.command}` in one")
    flags = read_plain_line(command.parameters, line.arguments)
    flags = flags or app.read_line(line.command, line.arguments)
    cwd = directory_in(context.cwd, flags)
    context = replace(context, cwd=cwd, format=format_in(flags) or context.format)
    result: RunHandle | int | None = await command.function(context, **command.arguments(flags))
    return result or 0
