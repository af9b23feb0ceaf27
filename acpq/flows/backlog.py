"""`ctx.backlog`: what a flow does with its ticket. The worker does it, and keeps the token."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

import msgspec
from msgspec import Struct

from acpq.errors import FinalError

if TYPE_CHECKING:
    from acpq.flows.shell import Command, ShellResult


class Assignment(Struct, frozen=True, kw_only=True):
    """The work that a run has claimed on a ticket."""

    key: str
    branch: str
    is_mine: bool = False  # False if the work is done, or another machine is doing it
    reason: str = ""  # why it is not this run's
    title: str = ""
    body: str = ""
    discussion: list[str] = []  # the ticket's comments by people with write access
    feedback: list[str] = []  # the review comments that this run is to act on
    commit_message: str = ""
    is_local: bool = False  # the ticket is a file, and its branch is not pushed
    pull_request: int | None = None
    comment_ids: list[str] = []  # of the comments that this run answers


class ClaimTicket(Struct, tag=True):
    pass


class ConfirmTicket(Struct, tag=True):
    work: Assignment


class PublishTicket(Struct, tag=True):
    work: Assignment
    summary: str
    facts: list[str]


class GiveUpTicket(Struct, tag=True):
    work: Assignment
    reason: str
    details: str


class BeginCheck(Struct, tag=True):
    pass


class EndCheck(Struct, tag=True):
    keeps_edits: bool


TicketRequest = ClaimTicket | ConfirmTicket | PublishTicket | GiveUpTicket
BacklogRequest = TicketRequest | BeginCheck | EndCheck


class TicketActions:
    """Each of these is safe to repeat."""

    def __init__(
        self,
        ask_worker: Callable[[BacklogRequest], object],
        shell: Callable[["Command"], "ShellResult"],
    ) -> None:
        self._ask_worker, self._shell = ask_worker, shell

    def claim(self) -> Assignment:
        """Read the ticket as it is now, and tell other machines that this run works on it."""
        return msgspec.convert(self._ask_worker(ClaimTicket()), Assignment)

    def check(self, command: str) -> "ShellResult":
        """Run the command under `sh`, and remove the files that it creates and git does not ignore.

        If it edits files, it runs once more, and further edits are undone. So the result is always
        that of a run on the files as they are left.
        """
        from acpq.flows.shell import Command

        for keeps_edits in (True, False):
            self._ask_worker(BeginCheck())
            result = self._shell(Command(["sh", "-c", command], log=True))
            if not self._ask_worker(EndCheck(keeps_edits)):
                break
        return result

    def confirm(self, work: Assignment) -> str | None:
        """Fail unless the work is still wanted. Gives the commit that the forge's branch is at."""
        commit = self._ask_worker(ConfirmTicket(work))
        return None if commit is None else str(commit)

    def publish(self, work: Assignment, summary: str, facts: Sequence[str] = ()) -> str:
        """Open the pushed branch's pull request, or answer its review comments.

        Gives the pull request's address, or for a ticket that is a file, the branch's name.
        """
        return str(self._ask_worker(PublishTicket(work, str(summary), [*map(str, facts)])))

    def give_up(self, work: Assignment, reason: str, details: str = "") -> NoReturn:
        """Say in one comment why there is no result, and fail the run. The work is kept."""
        self._ask_worker(GiveUpTicket(work, str(reason), str(details)))
        raise FinalError(reason)
