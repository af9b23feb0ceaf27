"""What a run does on the forge for its ticket. Each effect first looks whether it has been made."""

from msgspec.structs import replace

from acpq.backlog import notes
from acpq.backlog.notes import NoteData, NoteKind
from acpq.backlog.survey import ForgeSurvey, TicketThread, branch_of
from acpq.backlog.texts import failure_text, harmless, report_text
from acpq.errors import FinalError
from acpq.flows.backlog import Assignment
from acpq.forge import ForgeComment, PullRequest, Ticket
from acpq.util import crashpoints
from acpq.util.text import one_line
from acpq.wire.outcomes import Usage

_WORKING = (
    "acpq is working on this, in the run {run}. "
    "If that run is gone, delete this comment so that another may start."
)


class ForgeWork:
    def __init__(self, survey: ForgeSurvey, number: int, run: str) -> None:
        self._survey, self._forge = survey, survey.forge
        self._number, self._run = number, run
        self._branch = branch_of(number)

    async def claim(self, accepted_text: str = "") -> Assignment:
        """`accepted_text` is the digest of the ticket's text as the poll accepted it."""
        ticket, pull = await self._wanted()
        work = await self._open_work(ticket, pull, accepted_text)
        if not work.is_mine:
            return work
        number = pull.number if pull else self._number
        data = self._note("working", work)
        await notes.post_note(self._forge, number, data, _WORKING.format(run=self._run))
        crashpoints.passed("items.claimed")
        # Another machine may have claimed the work, or even finished it, since the first look.
        # It opens the pull request before it ends its claim, so the claims are read first.
        confirmed = await self._open_work(ticket, pull, accepted_text)
        if not confirmed.is_mine or (not pull and await self._forge.pull_request(self._branch)):
            await self._release(number)
            return replace(work, is_mine=False, reason=confirmed.reason or "it has a pull request")
        return confirmed

    async def confirm(self, work: Assignment) -> str | None:
        try:
            await self._wanted()
        except FinalError:
            await self._release(work.pull_request or self._number)
            raise
        return await self._forge.branch_commit(self._branch)

    async def publish(self, work: Assignment, summary: str, facts: list[str], usage: Usage) -> str:
        if work.pull_request:
            pull = await self._forge.update_pull_request(work.pull_request)
            text = report_text(f"The branch is at {pull.commit}.", summary, facts, usage, self._run)
            await self._end(work, self._note("done", work), text)
            return pull.url
        pull = await self._forge.open_pull_request(
            self._branch,
            base=self._survey.source.base,
            title=harmless(work.title),
            body=report_text(f"Closes #{self._number}", summary, facts, usage, self._run),
        )
        crashpoints.passed("items.opened")
        # Nobody looks at the ticket's notes any more, so other machines' claims go too.
        found = await notes.read_notes(self._forge, self._number)
        await notes.delete_notes(self._forge, notes.claims_in(found))
        crashpoints.passed("items.released")
        return pull.url

    async def give_up(self, work: Assignment, reason: str, details: str, usage: Usage) -> None:
        text = failure_text(reason, details, self._run, usage)
        await self._end(work, self._note("failed", work), text)

    def _note(self, kind: NoteKind, work: Assignment) -> NoteData:
        text = notes.text_digest(work.title, work.body)
        return NoteData(kind, self._survey.loop, self._run, work.comment_ids, text)

    async def _end(self, work: Assignment, outcome: NoteData, text: str) -> None:
        number = work.pull_request or self._number
        await notes.post_note(self._forge, number, outcome, text)
        crashpoints.passed("items.commented")
        await self._release(number)
        crashpoints.passed("items.released")

    async def _release(self, number: int) -> None:
        """End this loop's claims, those of the ticket's earlier runs included."""
        claims = notes.claims_in(await notes.read_notes(self._forge, number))
        own = (note for note in claims if note.data.loop == self._survey.loop)
        await notes.delete_notes(self._forge, own)

    async def _wanted(self) -> tuple[Ticket, PullRequest | None]:
        ticket = await self._forge.ticket(self._number)
        if ticket is None or not self._survey.is_wanted(ticket):
            raise FinalError("the ticket was closed or unlabelled meanwhile")
        if (pull := await self._forge.pull_request(self._branch)) and pull.state != "open":
            raise FinalError(f"its pull request is {pull.state}: {pull.url}")
        return ticket, pull

    async def _open_work(
        self, ticket: Ticket, pull: PullRequest | None, accepted_text: str
    ) -> Assignment:
        thread = (await self._survey.thread(ticket, pull))._replace(accepted_text=accepted_text)
        nothing = Assignment(key=str(self._number), branch=self._branch, title=ticket.title)
        if (comments := self._to_answer(thread, pull)) is None:
            return replace(nothing, reason="it has a pull request" if pull else "it has failed")
        if obstacle := await self._survey.obstacle(ticket, pull, thread):
            return replace(nothing, reason=obstacle[1])
        discussion = await self._forge.discussion(self._number)
        if pull and await self._forge.is_edited_after_label(ticket, self._survey.source.label):
            # The review goes on, without text that no maintainer may have seen.
            ticket = replace(ticket, title=pull.title, body="")
        subject = "Address review comments" if pull else harmless(one_line(ticket.title))
        return replace(
            nothing,
            is_mine=True,
            title=ticket.title,
            body=ticket.body,
            discussion=[*map(_quoted, discussion)],
            feedback=[*map(_quoted, comments)] if pull else [],
            commit_message=f"{subject}\n\nFor #{self._number}.",
            pull_request=pull.number if pull else None,
            comment_ids=[comment.id for comment in (comments if pull else discussion)],
        )

    def _to_answer(
        self, thread: TicketThread, pull: PullRequest | None
    ) -> list[ForgeComment] | None:
        """The comments that are open, or None if there is nothing to do."""
        outcome = notes.last_outcome(thread.notes)
        if thread.unanswered or not (pull or outcome):
            return thread.unanswered
        # No poll starts a run on a failure that stands, so a person has asked for it with `redo`.
        if outcome and outcome.data.kind == "failed" and outcome.data.loop == self._survey.loop:
            return [comment for comment in thread.comments if comment.id in outcome.data.answers]
        return None


def _quoted(comment: ForgeComment) -> str:
    line = f":{comment.line}" if comment.line else ""
    where = f", on {comment.path}{line}" if comment.path else ""
    return f"{comment.author}{where}:\n{comment.body}"
