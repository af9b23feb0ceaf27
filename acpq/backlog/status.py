"""How a ticket stands, and the rules for what a poll then tells the loop."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct

from acpq.util.ids import derived_id, new_id

# How a ticket stands on the forge, or in the repository, whatever this cluster knows of it.
TicketStanding = Literal[
    "new",
    "feedback",  # its pull request has comments that no run has answered
    "under_way",  # in this loop
    "elsewhere",  # another machine has claimed it
    "ready",
    "completed",  # a file whose branch has been deleted since
    "failed",
    "edited",  # by a stranger, since it was labelled
    "merged",
    "closed",  # its pull request, without a merge
    "unwanted",  # the ticket is closed, unlabelled or gone
]

UNDER_WAY = ("waiting", "running")
ENDED_BADLY = ("failed", "timed_out", "cancelled")
_SETUP_CODES = (
    "setup",
    "sandbox",
    "spawn",
    "agent_startup",
    "startup_timeout",
    "auth_required",
    "setting",
)


class KnownItem(Struct, frozen=True, rename="camel"):
    """What the loop knows of a ticket."""

    key: str
    state: str
    revision: str | None = None
    run_id: str | None = None
    message: str | None = None  # why that run failed
    code: str | None = None

    @property
    def accepted_text(self) -> str:
        """The digest of the ticket's text when the loop last took the ticket in."""
        return f"{self.revision}::".split(":")[2]

    @property
    def has_verdict(self) -> bool:
        """Whether the run failed at the ticket, and not at what this machine is set up with."""
        return self.state in ("failed", "timed_out") and self.code not in _SETUP_CODES


class TicketStatus(NamedTuple):
    key: str
    title: str
    standing: TicketStanding
    branch: str
    url: str | None = None
    pull_request: str | None = None
    version: str = ""  # changes when there is something new to act on
    text: str = ""  # a digest of its title and body
    message: str | None = None
    body: str | None = None  # of a file, which the flow does not read itself


def revision_for(status: TicketStatus, known: KnownItem | None, submission: str) -> str | None:
    """A new revision for the loop's item, if a run is to start. Otherwise None."""
    if status.standing not in ("new", "feedback"):
        return None
    version = derived_id(status.version)
    revision = f"{version}:{submission}:{status.text}"
    if known is None:
        # The loop may remember the ticket as withdrawn, and then needs a revision that is new.
        return f"{revision}:{new_id()}"
    if known.state == "running":  # The poll after the run's end sees whatever is left to do.
        return None
    earlier_version, earlier_submission, *_ = f"{known.revision}:".split(":")
    if earlier_version != version:
        return revision
    # On a forge, a run that reached a verdict has left a note, so this one was cut short or never
    # began. A file has no notes, so there a verdict is final until the file changes.
    is_unfinished = known.state in ENDED_BADLY and (status.url or not known.has_verdict)
    return revision if is_unfinished and earlier_submission != submission else None


def item_for(
    status: TicketStatus, known: KnownItem | None, submission: str
) -> dict[str, Any] | None:
    """The line that a poll prints for the ticket, if any."""
    revision = revision_for(status, known, submission)
    if known is None and revision is None:
        return None
    state = "open"
    if status.standing in ("merged", "closed"):
        state = "finished"
    elif status.standing == "unwanted" and known:
        # An idle pull request stays watched, so that its worktree is freed once it is merged.
        state = "open" if status.pull_request and known.state not in UNDER_WAY else "withdrawn"
    links = {"ticket": status.url, "pull_request": status.pull_request}
    facts = {"title": status.title, "links": links, "revision": revision, "state": state}
    file = {"title": status.title, "body": status.body, "branch": status.branch}
    return {
        "id": status.key,
        **({"text": status.text} if status.body is None else file),
        "acpq": facts,
    }
