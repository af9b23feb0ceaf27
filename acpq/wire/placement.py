"""Where a step runs, if not where its run was submitted."""

from typing import Literal

from msgspec import field

from acpq.wire import Wire


class Placement(Wire, frozen=True):
    """The place that a node, or each branch of a fork, has for itself."""

    pool: str | None = None
    workspace: str | None = None
    repo: str | None = None
    is_computed: bool = False  # a function has yet to give it


class WorkdirRef(Wire, frozen=True):
    """One of a run's directories, away from the submitter's host."""

    branch: str  # the one that it belongs to
    key: str = ""  # "" for that branch's own, and else for a node's
    item: str = ""
    placement: Placement | None = field(default=None, name="spot")  # without it, the run's place


class PlacementQuery(Wire, frozen=True):
    """What a job does in place of its step: work out the spot of a node or of a fork's branch,
    or offer its worker for a directory that several branches are to share."""

    kind: Literal["locate_node", "locate_branch", "volunteer"]
    branch: str = ""
    graph: str = ""
    node: str = ""  # the one that has the functions, or whose fork has


class Redirect(Wire, frozen=True):
    """Why a worker sent a job on."""

    placement_query: PlacementQuery | None = field(default=None, name="errand")
    placement: Placement | None = field(default=None, name="spot")
    agent: str | None = None  # which it lacks
