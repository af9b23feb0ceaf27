"""Where a step's job goes: its place, its directory, and the agent that its worker needs."""

from typing import NamedTuple

from msgspec.structs import replace

from acpq.config.places import DEFAULT_POOL, WORKSPACE_ORIGIN
from acpq.wire.graph import ForkEdge, Graph, targets
from acpq.wire.options import Place, ResolvedOptions
from acpq.wire.placement import Placement, PlacementQuery
from acpq.wire.runs import Forked, StepState
from acpq.wire.worktrees import CheckoutSource, RemoteSource, WorktreeOrigin
from acpq_coordinator.runs import workdirs
from acpq_coordinator.runs.draft import RunDraft
from acpq_coordinator.runs.state import BranchState
from acpq_coordinator.runs.workdirs import Workdir


class ResolvedPlacement(NamedTuple):
    workdir: Workdir
    options: ResolvedOptions
    is_away: bool  # not on the submitter's host, so the directory stays with its first worker
    is_shared: bool
    placement_query: PlacementQuery | None


def place_step(draft: RunDraft, branch: BranchState, step: StepState) -> ResolvedPlacement:
    workdir, is_shared, placement_query = _workdir_of(draft, branch), branch.dirs.is_shared, None
    # A function that computes a branch's placement is called where the branch's parent works.
    while workdir.workdir_ref.placement and workdir.workdir_ref.placement.is_computed:
        owner = draft.branch(workdir.workdir_ref.branch)
        parent = draft.branch(owner.parent or "")
        assert isinstance(parent.at, Forked)
        placement_query = PlacementQuery(
            "locate_branch", owner.id, owner.graph, parent.at.step.node
        )
        workdir, is_shared = _workdir_of(draft, parent), True
    placement = step.placement or draft.node(branch.id, step).placement
    if placement_query is None and placement and placement.is_computed:
        placement_query = PlacementQuery("locate_node", branch.id, branch.graph, step.node)
    elif placement_query is None and placement and placement != Placement():
        keeper = draft.branch(branch.dirs.keeper)
        workdir, is_shared = workdirs.of_node(keeper.id, keeper.dirs, step.node, placement), False
    own, placement = draft.spec.options, workdir.workdir_ref.placement
    forks = _forks_above(draft, workdir.workdir_ref.branch)
    for fork in forks:
        own = _with_choices_of(fork, own)
    if workdir.worktree is None and (origin := _origin_of(workdir, forks)):
        workdir = replace(
            workdir,
            worktree=workdirs.new_worktree(
                draft.run.id, draft.spec, workdir.workdir_ref.item, origin
            ),
        )
    is_away = placement is not None or own.place.kind != "host"
    # Choose one worker first, or each branch might create the directory on a different worker.
    if is_away and is_shared and workdir.worker is None:
        placement_query = PlacementQuery("volunteer")
    return ResolvedPlacement(
        workdir, _options_in(own, workdir) if is_away else own, is_away, is_shared, placement_query
    )


def needed_agent(graph: Graph, step: StepState, usual: str, *, or_later: bool) -> str | None:
    """The agent that the step needs. With `or_later`, later steps there count too."""
    reached = [step.node]
    for name in reached:
        node = graph.nodes[name]
        if node.traits.needs_agent and (name == step.node or not node.placement):
            return usual if node.agent is None else node.agent or None
        if not or_later or graph.nodes[step.node].placement:
            break
        edge = node.edge
        leaves_directory = isinstance(edge, ForkEdge) and (edge.placement or edge.worktree)
        following = targets(edge)[-1:] if leaves_directory else targets(edge)
        reached += [each for each in following if each not in reached]
    return None


def _workdir_of(draft: RunDraft, branch: BranchState) -> Workdir:
    return draft.branch(branch.dirs.owner).dirs.workdirs[branch.dirs.key]


def _forks_above(draft: RunDraft, branch_id: str) -> list[ForkEdge]:
    """The forks that led to the branch, outermost first."""
    if (parent_id := draft.branch(branch_id).parent) is None:
        return []
    forks, at = _forks_above(draft, parent_id), draft.branch(parent_id).at
    edge = draft.node(parent_id, at.step).edge if isinstance(at, Forked) else None
    return [*forks, edge] if isinstance(edge, ForkEdge) else forks


def _with_choices_of(fork: ForkEdge, options: ResolvedOptions) -> ResolvedOptions:
    if fork.worktrees.setup is not None:
        options = replace(options, setup_command=fork.worktrees.setup)
    if fork.worktrees.include is not None:
        options = replace(options, include=fork.worktrees.include)
    if fork.worktrees.base is not None:
        options = replace(options, base=fork.worktrees.base)
    return options


def _origin_of(workdir: Workdir, forks: list[ForkEdge]) -> WorktreeOrigin | None:
    """What the worktree of a placed node or branch starts from, if it is to have one."""
    if (placement := workdir.workdir_ref.placement) is None:
        return None
    if placement.repo:
        url, _, ref = placement.repo.partition("#")
        return WorktreeOrigin(RemoteSource(url, ref or None))
    is_forks_own = bool(forks) and not workdir.workdir_ref.key
    return WORKSPACE_ORIGIN if placement.workspace and is_forks_own and forks[-1].worktree else None


def _options_in(own: ResolvedOptions, workdir: Workdir) -> ResolvedOptions:
    origin, placement = workdir.worktree and workdir.worktree.origin, workdir.workdir_ref.placement
    if origin and origin != WORKSPACE_ORIGIN and isinstance(origin.source, CheckoutSource):
        cwd = f"{origin.source.root}/{origin.subdirectory}".removesuffix("/")
        return replace(own, place=Place("host", origin.source.host), cwd=cwd)
    if placement is None:
        return own
    if placement.workspace:
        return replace(own, place=Place("workspace", placement.workspace), cwd="")
    pool = placement.pool or (own.place.name if own.place.kind == "pool" else DEFAULT_POOL)
    return replace(own, place=Place("pool", pool), cwd=placement.repo or "")
