"""Running a command that takes a `CommandContext` at the terminal."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

from acpq.config.home import Home, expanded
from acpq.config.settings import Format
from acpq.errors import UsageError
from acpq_cli.context import CommandContext
from acpq_cli.flags.common import OutputFlags, can_ask
from acpq_cli.render.formats import chosen_format
from acpq_cli.render.streams import err, notice, out

if TYPE_CHECKING:
    from acpq.client.client import Client
    from acpq.client.runs.handle import RunHandle


async def at_terminal(
    function: Callable[..., Any], arguments: dict[str, Any], flags: dict[str, Any]
) -> int:
    cwd = directory_in(Path(), flags)
    switches = {name: flags[name] for name in ("json_strict", "suppress_reads", "verbose")}
    output = OutputFlags(format=format_in(flags), **switches)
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
            return await function(context, **arguments) or 0
        from acpq_cli.following.runs import follow_run

        async def start(client: "Client") -> "RunHandle":
            clients.append(client)
            handle: RunHandle = await function(context, **arguments)
            return handle

        no_wait, wait = flags["no_wait"], flags["wait"]
        return await follow_run(start, chosen, output, no_wait=no_wait, keep_waiting=wait)


def directory_in(here: Path, flags: dict[str, Any]) -> Path:
    """The directory need not exist, since `--cwd` may filter the runs of another machine."""
    try:
        return (here / expanded(flags["cwd"] or "")).resolve()
    except OSError as error:
        raise UsageError("the current directory is gone; change to one that exists") from error


def format_in(flags: dict[str, Any]) -> Format | None:
    """A format that only one command has is a kind of text."""
    named: Any = "json" if flags["json"] else flags["format"]
    return cast(Format | None, named if named in (None, *get_args(Format)) else "text")
