"""A flow as data."""

from typing import Literal

from msgspec import field

from acpq.wire import Wire
from acpq.wire.kinds import NODE_KINDS, NodeKind, NodeTraits
from acpq.wire.placement import Placement
from acpq.wire.values import Blob

PermissionMode = Literal["deny-all", "approve-reads", "approve-all"]
SandboxMode = Literal["off", "auto", "strict"]  # loosest first
OnError = Literal["fail", "collect"]

RESULT_PREFIX = "$result."
# The key of a role loop's graph, whose steps are the worker's own, and the kind of its run.
PRESET = "preset"
PRESET_ROUTE = "loop.route"  # the node of that graph whose output is the role loop's state


class NextEdge(Wire, frozen=True, tag="Next"):
    to: str


class SwitchEdge(Wire, frozen=True, tag="Switch"):
    on: str
    cases: dict[str, str]
    default: str | None = None

    @property
    def reads_result(self) -> bool:
        return self.on.startswith(RESULT_PREFIX)


class ForkWorktrees(Wire, frozen=True):
    """How a fork's worktrees are made. None leaves it to the forks above, and then to the run."""

    setup: str | None = None
    base: str | None = None  # Not inherited: a fork within starts from its parent's files.
    include: tuple[str, ...] | None = None


class ForkEdge(Wire, frozen=True, tag="Fork"):
    """One branch for each item at `over`, or without it, one for each node in `to`."""

    to: list[str]
    join: str
    over: str | None = None
    limit: int | None = None
    on_error: OnError = "fail"
    worktree: bool = False
    placement: Placement | None = field(default=None, name="spot")
    min_ok: int = 1  # with fewer branches that succeed, the fork fails
    worktrees: ForkWorktrees = ForkWorktrees()
    key: str | None = None  # the path of each item's key; "" means that a function gives the key
    ends_on_success: bool = False  # the first branch whose last step succeeds stops the others


Edge = NextEdge | SwitchEdge | ForkEdge


class RetryRule(Wire, frozen=True):
    attempts: int
    backoff: float
    max_backoff: float
    codes: tuple[str, ...] = ()  # the failure codes to retry; empty means all


class LimitRule(Wire, frozen=True):
    key: str
    n: int


class Node(Wire, frozen=True):
    name: str
    kind: NodeKind
    edge: Edge | None = None
    timeout: float | None = None  # 0 is no timeout; None is the run's default
    attempts: int | None = None
    retry: RetryRule | None = None
    limit: LimitRule | None = None
    session: str | None = None
    choices: list[str] | None = None
    subflow: str | None = None
    placement: Placement | None = field(default=None, name="spot")
    agent: str | None = None  # None is the run's agent, and "" means that a function chooses
    sandbox: SandboxMode | None = None  # None is the run's mode
    preset: str | None = None  # as the flow names it; `subflow` is the graph of its role loop
    preset_settings: str = ""  # JSON

    @property
    def traits(self) -> NodeTraits:
        return NODE_KINDS[self.kind]

    @property
    def forks_worktrees(self) -> bool:
        """Whether worktrees start from this node's directory, and not from a workspace."""
        return isinstance(self.edge, ForkEdge) and self.edge.worktree and not self.edge.placement

    @property
    def output_path(self) -> str | None:
        """The part of the output that the edge needs."""
        if isinstance(self.edge, SwitchEdge) and not self.edge.reads_result:
            return self.edge.on
        return self.edge.over if isinstance(self.edge, ForkEdge) else None


class Graph(Wire, frozen=True):
    name: str
    start: str
    nodes: dict[str, Node]
    permissions: PermissionMode | None = None
    has_notify_command: bool = False  # of a role loop


class FlowCode(Wire, frozen=True):
    """A flow's frozen files."""

    bundle: Blob
    entry: str  # the flow's file, within the bundle
    variable: str  # the name that the flow has there
    origin: str  # the directory that the files came from, for tracebacks
    packages: str = ""  # the TOML of the file's `# /// script` block


class Program(Wire, frozen=True):
    """A flow's graph and the graphs of its subflows, by key."""

    main: str
    graphs: dict[str, Graph]
    code: FlowCode | None = None
    # For each graph that is a node's role loop, its `PresetPlan` as JSON, less the objective.
    plans: dict[str, str] = {}


def single_step(kind: NodeKind) -> Program:
    return Program(kind, {kind: Graph(kind, kind, {kind: Node(kind, kind)})})


def targets(edge: Edge | None) -> list[str]:
    match edge:
        case NextEdge():
            return [edge.to]
        case SwitchEdge():
            return [*edge.cases.values(), *([edge.default] if edge.default else [])]
        case ForkEdge():
            return [*edge.to, edge.join]
    return []
