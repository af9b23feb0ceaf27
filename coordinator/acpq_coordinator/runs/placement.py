"""Where a step's job goes: its place, its directory, and the agent that its worker needs."""

from typing import NamedTuple

from msgspec.structs import replace

from acpq.config.places import DEFAULT_POOL
from acpq.wire.graph import Fork, Graph, Spot, targets
from acpq.wire.jobs import Errand
from acpq.wire.options import Options, Place
from acpq.wire.runs import Forked, Step
from acpq.wire.worktrees import Checkout, Origin, Remote
from acpq_coordinator.runs import workdirs
from acpq_coordinator.runs.draft import Draft
from acpq_coordinator.runs.state import Branch
from acpq_coordinator.runs.workdirs import Berth

_AGENT_KINDS = ("acp", "decision", "prompt", "control")


class Placing(NamedTuple):
    berth: Berth
    options: Options
    is_away: bool  # not in the submitter's own place, so it stays with the worker that takes it
    is_shared: bool
    errand: Errand | None


def place_step(draft: Draft, branch: Branch, step: Step) -> Placing:
    berth, is_shared, errand = _berth_of(draft, branch), branch.footing.is_shared, None
    # A function that gives a branch its spot is called where the branch's parent works.
    while berth.seat.spot and berth.seat.spot.is_computed:
        owner = draft.branch(berth.seat.branch)
        parent = draft.branch(owner.parent or "")
        assert isinstance(parent.at, Forked)
        errand = Errand("locate_branch", owner.id, owner.graph, parent.at.step.node)
        berth, is_shared = _berth_of(draft, parent), True
    spot = step.spot or draft.node(branch.id, step).spot
    if errand is None and spot and spot.is_computed:
        errand = Errand("locate_node", branch.id, branch.graph, step.node)
    elif errand is None and spot and spot != Spot():
        keeper = draft.branch(branch.footing.keeper)
        berth, is_shared = workdirs.of_node(keeper.id, keeper.footing, step.node, spot), False
    own, spot = draft.spec.options, berth.seat.spot
    if spot and spot.repo and berth.worktree is None:
        url, _, ref = spot.repo.partition("#")
        origin = Origin(Remote(url, ref or None))
        berth = replace(
            berth, worktree=workdirs.new_worktree(draft.run.id, draft.spec, berth.seat.item, origin)
        )
    is_away = spot is not None or own.place.kind != "host"
    # Or each of the branches might take the directory to another worker.
    if is_away and is_shared and berth.worker is None:
        errand = Errand("volunteer")
    return Placing(berth, _options_in(own, berth) if is_away else own, is_away, is_shared, errand)


def agent_ahead(graph: Graph, step: Step, usual: str, *, looks_on: bool) -> str | None:
    """The agent that the step needs. With `looks_on`, else that of a later step there."""
    ahead = [step.node]
    for name in ahead:
        node = graph.nodes[name]
        if node.kind in _AGENT_KINDS and (name == step.node or not node.spot):
            return usual if node.agent is None else node.agent or None
        if not looks_on or graph.nodes[step.node].spot:
            break
        edge = node.edge
        is_parting = isinstance(edge, Fork) and (edge.spot or edge.worktree)
        following = targets(edge)[-1:] if is_parting else targets(edge)
        ahead += [each for each in following if each not in ahead]
    return None


def _berth_of(draft: Draft, branch: Branch) -> Berth:
    return draft.branch(branch.footing.owner).footing.berths[branch.footing.key]


def _options_in(own: Options, berth: Berth) -> Options:
    source, spot = berth.worktree.origin.source if berth.worktree else None, berth.seat.spot
    if isinstance(source, Checkout):
        return replace(own, place=Place("host", source.host), cwd=source.root)
    if spot is None:
        return own
    if spot.workspace:
        return replace(own, place=Place("workspace", spot.workspace), cwd="")
    pool = spot.pool or (own.place.name if own.place.kind == "pool" else DEFAULT_POOL)
    return replace(own, place=Place("pool", pool), cwd=spot.repo or "")
