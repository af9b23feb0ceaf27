"""The flags that select entries by id, name, status, age or number, alike in every command."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

from acpq.errors import UsageError, suggest
from acpq_cli.parsing.parameters import Argument, Option

T = TypeVar("T")

RunId = Annotated[str, Argument(metavar="ID", help="A run's id, or the start of it.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would change, and change nothing.")]
Everyone = Annotated[bool, Option("--everyone", help="Include those of other owners.")]
OLDER_THAN = Option(
    "--older-than", "--max-age", metavar="DAYS|DURATION", help="Only those at least this old."
)


def limit_option(meaning: str, *aliases: str) -> Option:
    return Option("--limit", *aliases, min=0, metavar="N", help=f"{meaning}; 0 is all.")


@dataclass
class ListFlags:
    """Every command that lists entries takes these flags."""

    name: Annotated[
        str | None, Option(metavar="TEXT", help="Only those whose name or text contains this.")
    ] = None
    limit: Annotated[int | None, limit_option("Show at most this many")] = None

    def select(self, entries: Iterable[T], name_of: Callable[[T], str]) -> list[T]:
        wanted = (self.name or "").casefold()
        found = [entry for entry in entries if wanted in name_of(entry).casefold()]
        return found[: self.limit or None]

    def empty_message(self, unfiltered: str) -> str:
        """An empty result of a filter must not be reported as if there were no entries at all."""
        has_filter = any(value for flag, value in vars(self).items() if flag != "limit")
        return "Nothing matches." if has_filter else unfiltered


@dataclass
class StatusListFlags(ListFlags):
    """The flags of a list whose entries have a status."""

    status: Annotated[
        list[str] | None, Option(metavar="A,B", help="Only those with this status; repeatable.")
    ] = None

    def statuses(self, known: Sequence[str]) -> Sequence[str]:
        return checked_choices(self.status, known, "--status") or known


@dataclass
class OwnerFlags:
    """The flags of a list whose entries have an owner."""

    mine: Annotated[bool, Option("--mine", help="Only your own.")] = False
    owner: Annotated[str | None, Option(metavar="NAME", help="Only this owner's.")] = None

    def empty_message(self, unfiltered: str) -> str:
        return "Nothing matches." if self.mine or self.owner else unfiltered


def checked_choices(given: list[str] | None, known: Sequence[str], flag: str) -> list[str]:
    """The values of a flag that may be repeated, or hold several values with commas between."""
    values = [value.strip() for each in given or () for value in each.split(",")]
    for value in values:
        if value not in known:
            raise UsageError(f"{flag} cannot be {value!r}; {suggest(value, known)}")
    return values
