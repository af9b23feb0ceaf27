"""`sessions history`, `read`, `watch`, `export` and `import`: what was said in a session."""

import codecs
import sys
from collections.abc import Iterator
from contextlib import ExitStack, aclosing, contextmanager
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import IO, Annotated

from acpq.client.client import Client
from acpq.config.home import cannot_write, write_private
from acpq.errors import UsageError
from acpq.util.limits import ARCHIVE_BYTES, MIB
from acpq.wire.run_events import RunAcceptedEvent, RunFinishedEvent
from acpq_cli.flags.common import OutputFlags, text
from acpq_cli.flags.selection import limit_option
from acpq_cli.flags.sessions import Name, SessionLookupFlags, SessionNameFlags, opened
from acpq_cli.parsing.parameters import Argument, Option
from acpq_cli.render.formats import chosen_format
from acpq_cli.render.sessions import action, show_history, show_outcome
from acpq_cli.render.streams import notice, out
from acpq_cli.render.watching import watcher_for


async def history(
    named: SessionNameFlags,
    flags: SessionLookupFlags,
    output: OutputFlags,
    limit: Annotated[int, limit_option("Show only the last N messages")] = 20,
) -> None:
    """Show a session's latest messages, one a line.

    Example: acpq codex sessions history docs --limit 6
    """
    await _show(named, flags, output, limit, whole=False)


async def read(
    named: SessionNameFlags,
    flags: SessionLookupFlags,
    output: OutputFlags,
    limit: Annotated[int, limit_option("Show only the last N messages", "--tail")] = 0,
) -> None:
    """Show a session's messages in full.

    Example: acpq codex sessions read docs --limit 2
    """
    await _show(named, flags, output, limit, whole=True)


async def watch(
    named: SessionNameFlags,
    flags: SessionLookupFlags,
    output: OutputFlags,
    cursor: Annotated[str | None, text("Start after this line of the JSON output.")] = None,
    no_follow: Annotated[bool, Option("--no-follow", help="Stop after the replay.")] = False,
) -> None:
    """Replay a session and follow it until it is closed. Ctrl-C does not close it.

    It shows what the agent says between turns too. Example: acpq codex sessions watch -s docs
    """
    watcher = watcher_for(chosen_format(output, flags.cwd), output.suppress_reads)
    agent = flags.chosen_agent()
    async with Client(on_notice=notice) as client:
        session = await client.sessions.get(
            named.name, agent=agent, **flags.where(), or_closed=True
        )
        async with aclosing(session.events(cursor, follow=not no_follow)) as events:
            async for seen in events:
                starts_or_ends = isinstance(seen.event.body, RunAcceptedEvent | RunFinishedEvent)
                run = await (await client.run(seen.event.run_id)).show() if starts_or_ends else None
                watcher.show(seen, run)
                out.flush()
    out.end_line()


async def export(
    named: SessionNameFlags,
    flags: SessionLookupFlags,
    output: OutputFlags,
    target: Annotated[
        str, text("The file to write; - is stdout.", "-o", "--output", metavar="FILE")
    ],
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a session to a file, so that it can be imported elsewhere.

    Example: acpq codex sessions export docs --output docs.json
    """
    chosen = chosen_format(output, flags.cwd)
    path = Path(target)
    # An archive that turns out too large, or is cut short, must leave no part of itself.
    with TemporaryFile() as archive:
        async with opened(named.name, flags, or_closed=True) as session:
            try:
                await session.export_to(archive, pretty=target != "-")
                archive.seek(0)
            except OSError as error:
                raise cannot_write(Path(gettempdir()), error) from error
            summary = await session.summary()
        parts = iter(lambda: archive.read(MIB), b"")
        if target == "-":
            for part in codecs.iterdecode(parts, "utf-8"):
                out.json_text(part)
            return
        write_private(_prepare_target(path, force), parts)
    fields = action("session_exported", summary, output=str(path))
    show_outcome(chosen, fields, f"exported session to {path}", str(path))


async def import_(
    file: Annotated[str, Argument(metavar="FILE", help="acpq's or acpx's archive; - is stdin.")],
    flags: SessionLookupFlags,
    output: OutputFlags,
    name: Name = None,
) -> None:
    """Open a session from a file. The agent does not have to know the session.

    Example: acpq codex sessions import docs.json --cwd .
    """
    chosen, agent = chosen_format(output, flags.cwd), flags.chosen_agent()
    source = "the archive on stdin" if file == "-" else file
    with _open_source(file) as archive:
        async with Client(on_notice=notice) as client:
            session = await client.sessions.import_(
                archive, name, agent=agent, cwd=flags.cwd, source=source
            )
            summary = await session.summary()
    fields = action("session_imported", summary, record_id=session.id, cwd=session.cwd)
    show_outcome(chosen, fields, f"imported session {session.id} at {session.cwd}", session.id)


async def _show(
    named: SessionNameFlags,
    flags: SessionLookupFlags,
    output: OutputFlags,
    limit: int,
    whole: bool,
) -> None:
    chosen = chosen_format(output, flags.cwd)
    async with opened(named.name, flags, or_closed=True) as session:
        turns = await session.history((limit + 1) // 2 or None)
        show_history(await session.summary(), turns, limit, chosen, whole)


@contextmanager
def _open_source(file: str) -> Iterator[IO[bytes]]:
    """Stdin is copied first, since Ctrl-C could not stop a thread that waits for a pipe."""
    source: IO[bytes]
    with ExitStack() as stack:
        try:
            if file == "-":
                source = stack.enter_context(TemporaryFile())
                while source.tell() <= ARCHIVE_BYTES and (part := sys.stdin.buffer.read(MIB)):
                    source.write(part)
                source.seek(0)
            else:
                source = stack.enter_context(open(file, "rb"))
        except OSError as error:
            raise UsageError(
                f"cannot read the archive {file}: {error.strerror}; check the path"
            ) from error
        yield source


def _prepare_target(path: Path, force: bool) -> Path:
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a plain file; give the name of one")
    if path.exists() and not force:
        raise UsageError(f"{path} exists; give another name, or replace it with --force")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
