"""Where a backlog's tickets come from, and what its flow is told about a ticket."""

from typing import Literal

from msgspec import Struct

from acpq.wire import Wire


class ForgeLabel(Wire, frozen=True):
    """The tickets with one label, in one repository on a forge."""

    kind: Literal["github", "gitea"]
    server: str
    owner: str
    name: str
    label: str
    base: str  # the branch that pull requests are for


class BacklogSpec(Wire, frozen=True):
    """It has either `forge` or `folder`, and never a credential."""

    loop: str  # the loop's id, which tells this backlog's notes on the forge from others'
    submission: str  # new each time that the command is given
    forge: ForgeLabel | None = None
    folder: str | None = None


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
