"""Reading from a forge which tickets need work."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from acpq.backlog import notes
from acpq.backlog.notes import ForgeNote
from acpq.backlog.status import UNDER_WAY, KnownItem, TicketStanding, TicketStatus
from acpq.backlog.texts import failure_text
from acpq.forge import Forge, ForgeAddress, ForgeComment, PullRequest, Ticket, open_forge
from acpq.wire.backlog import ForgeLabel


class TicketThread(NamedTuple):
    """Where the work is discussed: the pull request if there is one, and else the ticket."""

    number: int
    comments: list[ForgeComment]
    notes: list[ForgeNote]
    accepted_text: str = ""  # a digest of the ticket's text that this loop has accepted before

    @property
    def unanswered(self) -> list[ForgeComment]:
        return notes.unanswered(self.comments, self.notes)


def address_of(source: ForgeLabel) -> ForgeAddress:
    return ForgeAddress(source.kind, source.server, source.owner, source.name)


def connect(source: ForgeLabel, token: str) -> AbstractAsyncContextManager[Forge]:
    return open_forge(address_of(source), token)


def branch_of(number: int | str) -> str:
    return f"acpq/ticket-{number}"


class ForgeSurvey:
    def __init__(self, forge: Forge, source: ForgeLabel, loop: str) -> None:
        self.forge, self.source, self.loop = forge, source, loop

    async def statuses(
        self, known: Mapping[str, KnownItem], *, may_write: bool
    ) -> list[TicketStatus]:
        """Of the labelled tickets and the known ones. `may_write` ends the claims of ended runs."""
        tickets: dict[str, Ticket | None] = {
            str(ticket.number): ticket for ticket in await self.forge.tickets(self.source.label)
        }
        # A listing can miss a ticket while its pages shift, so only the ticket itself is believed.
        for key in sorted(known.keys() - tickets.keys()):
            tickets[key] = await self.forge.ticket(int(key)) if key.isdecimal() else None
        since = min((ticket.created_at for ticket in tickets.values() if ticket), default=None)
        pulls = await self.forge.pull_requests(map(branch_of, tickets), since)
        return [
            await self._status(key, ticket, pulls.get(branch_of(key)), known.get(key), may_write)
            for key, ticket in tickets.items()
        ]

    async def renew_claims(self, known: Mapping[str, KnownItem]) -> None:
        """Those of the runs under way, however long they have waited."""
        for key, item in known.items():
            if item.state == "running" and key.isdecimal() and await self.forge.ticket(int(key)):
                pull = await self.forge.pull_request(branch_of(key))
                number = pull.number if pull else int(key)
                await notes.renew_claims(self.forge, number, self.loop, datetime.now(UTC))

    def is_wanted(self, ticket: Ticket | None) -> bool:
        return ticket is not None and ticket.is_open and ticket.has_label(self.source.label)

    async def thread(self, ticket: Ticket, pull: PullRequest | None) -> TicketThread:
        """Most threads need only one of the two lists, and a poll reads many threads."""
        if pull:
            comments = await self.forge.feedback(pull.number)
            found = await notes.read_notes(self.forge, pull.number) if comments else []
            return TicketThread(pull.number, comments, found)
        found = await notes.read_notes(self.forge, ticket.number)
        comments = await self.forge.discussion(ticket.number) if notes.last_outcome(found) else []
        return TicketThread(ticket.number, comments, found)

    async def standing(
        self, ticket: Ticket, pull: PullRequest | None, thread: TicketThread
    ) -> tuple[TicketStanding, str | None]:
        """Of a ticket that is wanted, with an explanation."""
        outcome = notes.last_outcome(thread.notes)
        if (pull or outcome) and not thread.unanswered:
            has_failed = outcome and outcome.data.kind == "failed"
            return ("failed", f"see {outcome.url}") if outcome and has_failed else ("ready", None)
        return await self.obstacle(ticket, pull, thread) or ("feedback" if pull else "new", None)

    async def obstacle(
        self, ticket: Ticket, pull: PullRequest | None, thread: TicketThread
    ) -> tuple[TicketStanding, str] | None:
        """What keeps this backlog from starting on work that is open."""
        if not pull and await self._is_edited(ticket, thread):
            return "edited", "its author changed it after it was labelled; label it again"
        rival = notes.rival_claim(thread.notes, self.loop, datetime.now(UTC))
        # Once the branch is pushed, only its pull request is missing, and anyone may open that.
        if rival and (pull or not await self.forge.branch_commit(branch_of(ticket.number))):
            return "elsewhere", f"the run {rival.data.run} has it; see {rival.url}"
        return None

    async def _is_edited(self, ticket: Ticket, thread: TicketThread) -> bool:
        """Gitea cannot tell an edit from acpq's own notes, so a known text is believed."""
        text = notes.text_digest(ticket.title, ticket.body)
        if text in (thread.accepted_text, *(note.data.text for note in thread.notes)):
            return False
        return await self.forge.is_edited_after_label(ticket, self.source.label)

    async def _status(
        self,
        key: str,
        ticket: Ticket | None,
        pull: PullRequest | None,
        known: KnownItem | None,
        may_write: bool,
    ) -> TicketStatus:
        title, url = (ticket.title, ticket.url) if ticket else ("", None)
        status = TicketStatus(
            key, title, "unwanted", branch_of(key), url, pull.url if pull else None
        )
        is_over = pull is not None and pull.state != "open"
        if ticket is None or is_over or not self.is_wanted(ticket):
            if may_write and ticket and known and known.state != "completed":
                number = pull.number if pull else ticket.number
                found = await notes.read_notes(self.forge, number)
                await notes.delete_notes(self.forge, self._claims_of(known, found))
            return status._replace(standing=pull.state) if pull and pull.state != "open" else status
        if known and known.state in UNDER_WAY:  # The run reads the thread for itself.
            return status._replace(standing="under_way")
        thread = await self.thread(ticket, pull)
        if may_write and known and (claims := self._claims_of(known, thread.notes)):
            await self._end_claims(thread.number, claims, known)
            thread = await self.thread(ticket, pull)
        thread = thread._replace(accepted_text=known.accepted_text if known else "")
        standing, message = await self.standing(ticket, pull, thread)
        version = " ".join(comment.id for comment in thread.unanswered)
        # With a pull request the text has not been looked at, and so is not accepted.
        text = "" if pull else notes.text_digest(ticket.title, ticket.body)
        return status._replace(standing=standing, message=message, version=version, text=text)

    def _claims_of(self, known: KnownItem, found: list[ForgeNote]) -> list[ForgeNote]:
        """The claim of the item's run, and those that earlier runs left. A newer run keeps its."""
        own = [note for note in notes.claims_in(found) if note.data.loop == self.loop]
        runs = [note.data.run for note in own]
        return own[: runs.index(known.run_id) + 1] if known.run_id in runs else []

    async def _end_claims(self, number: int, claims: list[ForgeNote], known: KnownItem) -> None:
        """A run that failed where its flow did not expect it has not said so itself."""
        if known.has_verdict:
            run = claims[-1].data.run
            reason = known.message or "the run failed"
            data = replace(claims[-1].data, kind="failed")
            await notes.post_note(self.forge, number, data, failure_text(reason, "", run))
        await notes.delete_notes(self.forge, claims)
