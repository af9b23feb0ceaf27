"""Where a backlog's tickets come from."""

from typing import Literal

from acpq.wire import Wire

# With this argument, the command of a poll only renews the claims of the runs under way.
RENEW = "--renew"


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
    renewal: float | None = None  # the seconds between renewals of its claims on the forge
