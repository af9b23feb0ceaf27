"""Where a step runs, if not where its run was submitted."""

from typing import Literal

from msgspec import field

from acpq.wire import Wire


class Placement(Wire, frozen=True):
    """Where a node, or each branch of a fork, asks to run."""

    pool: str | None = None
    workspace: str | None = None
    repo: str | None = None
    is_computed: bool = False  # a function of the flow's has yet to supply the values


class WorkdirRef(Wire, frozen=True):
    """One of a run's directories, away from the submitter's host."""

    branch: str  # the branch that owns the directory
    key: str = ""  # "" for the branch's own directory; otherwise a node's placement
    item: str = ""
    placement: Placement | None = field(default=None, name="spot")  # None: the run's place


class PlacementQuery(Wire, frozen=True):
    """What a job does instead of its step: compute the placement of a node or of a fork's branch,
    or volunteer its worker to hold a directory that several branches will share."""

    kind: Literal["locate_node", "locate_branch", "volunteer"]
    branch: str = ""
    graph: str = ""
    node: str = ""  # the node, or the forking node, whose placement is computed


class Redirect(Wire, frozen=True):
    """Why a worker returned a job to be sent elsewhere."""

    placement_query: PlacementQuery | None = field(default=None, name="errand")
    placement: Placement | None = field(default=None, name="spot")
    agent: str | None = None  # the agent that the worker lacks
    worker: str | None = None  # a worker whose login is not at its limit
