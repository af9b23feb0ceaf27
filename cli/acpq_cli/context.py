"""What a command needs from its front end, so that a terminal and an editor can share it.

A command whose function has a parameter `context` uses no stream, directory or signal of the
process. A command that starts a run returns its handle, and the front end follows it.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from acpq.config.home import Home
from acpq.config.settings import Format
from acpq_cli.flags.common import text
from acpq_cli.parsing.parameters import Option
from acpq_cli.render.formats import table
from acpq_cli.render.streams import OutputStream

if TYPE_CHECKING:
    from acpq.client.client import Client


@dataclass
class CommandContext:
    connect: Callable[[], Awaitable["Client"]]  # called only by commands that need the cluster
    home: Home
    cwd: Path
    out: OutputStream
    err: OutputStream
    can_ask: bool = False  # whether the front end puts a run's questions to a person
    format: Format = "text"

    @property
    def wants_json(self) -> bool:
        return self.format in ("json", "events")

    def note(self, message: str) -> None:
        self.err.line(f"note: {message}", "yellow")

    def show(self, value: object, words: str, quiet: Iterable[str] | None = None) -> None:
        """Print `value` as JSON, `words` as text, or the lines in `quiet`, as the format asks."""
        if self.wants_json:
            self.out.json(value, pretty=self.out.is_terminal)
        elif self.format == "quiet" and quiet is not None:
            self.out.write("".join(f"{line}\n" for line in quiet))
        else:
            self.out.line(words.rstrip("\n"))

    def listing(
        self, value: object, header: Sequence[str], rows: Sequence[Sequence[object]], none: str
    ) -> None:
        """Print a table, or the message `none` if it is empty. `quiet` prints the first column."""
        if self.format != "text":
            self.show(value, "", [str(row[0]) for row in rows])
        elif rows:
            table(header, rows, self.out)
        elif none:
            self.err.line(none, "dim")


@dataclass
class ContextFlags:
    """Every command with a `context` takes these flags, unless it declares its own."""

    format: Annotated[Format | None, Option(help="What goes to stdout. [default: text]")] = None
    cwd: Annotated[Path | None, text("The project's directory.", metavar="DIR")] = None
    # Scripts written for acpx pass these to every command.
    json_strict: Annotated[bool, Option("--json-strict", hidden=True)] = False
    suppress_reads: Annotated[bool, Option("--suppress-reads", hidden=True)] = False
    verbose: Annotated[bool, Option("--verbose", "-v", hidden=True)] = False
