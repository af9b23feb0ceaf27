"""Running a command that takes a `CommandContext`: at the terminal, or for another front end."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

from acpq.config.home import Home, expanded
from acpq.config.settings import Format
from acpq.errors import UsageError
from acpq_cli.context import CommandContext
from acpq_cli.flags.common import OutputFlags, can_ask
from acpq_cli.parsing import argv
from acpq_cli.parsing.fastpath import read_plain_line
from acpq_cli.parsing.parameters import CliCommand
from acpq_cli.parsing.registry import COMMANDS, VERBS
from acpq_cli.render.formats import chosen_format
from acpq_cli.render.streams import err, notice, out

if TYPE_CHECKING:
    from acpq.client.client import Client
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
    cwd = _directory(context.cwd, flags)
    context = replace(context, cwd=cwd, format=_format_in(flags) or context.format)
    result: RunHandle | int | None = await command.function(context, **command.arguments(flags))
    return result or 0


async def at_terminal(command: CliCommand, flags: dict[str, Any]) -> int:
    arguments, cwd = command.arguments(flags), _directory(Path(), flags)
    switches = {name: flags[name] for name in ("json_strict", "suppress_reads", "verbose")}
    output = OutputFlags(format=_format_in(flags), **switches)
    chosen = chosen_format(output, cwd)
    async with AsyncExitStack() as stack:
        clients: list[Client] = []

        async def connect() -> "Client":
            from acpq.client.client import Client

            if not clients:
                clients.append(await stack.enter_async_context(Client(on_notice=notice)))
            return clients[0]

        context = CommandContext(connect, Home.current(), cwd, out, err, can_ask(), chosen)
        if "starting" not in arguments:
            return await command.function(context, **arguments) or 0
        from acpq_cli.following.runs import see_through

        async def start(client: "Client") -> "RunHandle":
            clients.append(client)
            handle: RunHandle = await command.function(context, **arguments)
            return handle

        no_wait, stays = flags["no_wait"], flags["wait"]
        return await see_through(start, chosen, output, no_wait=no_wait, stays=stays)


def _directory(here: Path, flags: dict[str, Any]) -> Path:
    """It need not exist: it may only filter the runs of another machine."""
    try:
        return (here / expanded(flags["cwd"] or "")).resolve()
    except OSError as error:
        raise UsageError("the current directory is gone; change to one that exists") from error


def _format_in(flags: dict[str, Any]) -> Format | None:
    """A format that only one command has is a kind of text."""
    named: Any = "json" if flags["json"] else flags["format"]
    return cast(Format | None, named if named in (None, *get_args(Format)) else "text")
