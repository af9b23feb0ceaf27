"""Counting what a loop's runs and their retries cost, and holding them to its budgets."""

from msgspec.structs import replace

from acpq.rules.budgets import BUDGET, unpriced_message
from acpq.rules.ceilings import binds
from acpq.rules.loop_budgets import budget_for_run
from acpq.wire.ceilings import Ceiling
from acpq.wire.effects import SendMessage
from acpq.wire.kinds import run_traits
from acpq.wire.loops import RetriedRun, RunProgress, Tick
from acpq.wire.messages import StopTurns, run_journal
from acpq.wire.outcomes import Failure
from acpq_coordinator.loops.draft import LoopDraft

_REMEMBERED_RETRIES = 100
_SPENT = StopTurns(Failure(BUDGET, "the budget of the run's loop is spent; raise it"))


def count_tick(draft: LoopDraft, tick: Tick, progress: RunProgress) -> Tick:
    _count(draft, tick.cost, progress)
    return draft.put(replace(tick, cost=max(tick.cost, progress.cost)))


def count_retry(draft: LoopDraft, progress: RunProgress) -> None:
    known = {each.run: each for each in draft.loop.retried}
    retried = known.pop(progress.run, RetriedRun(progress.run))
    if not retried.has_ended:
        _count(draft, retried.cost, progress)
        cost, has_ended = max(retried.cost, progress.cost), progress.status is not None
        latest = (*known.values(), replace(retried, cost=cost, has_ended=has_ended))
        draft.change(retried=latest[-_REMEMBERED_RETRIES:])


def enforce_budgets(draft: LoopDraft) -> None:
    """Stop turns once the budget is spent. Overlapping runs were each given all that was left."""
    if (left := budget_for_run(draft.loop, None, draft.now)) is None or left > 0:
        return
    for tick in draft.loop.ticks:
        if tick.phase == "running" and not tick.has_turns_stopped:
            draft.put(replace(tick, has_turns_stopped=True))
            draft.effects.append(SendMessage(run_journal(tick.run), _SPENT))
    for retried in draft.loop.retried:
        if not (retried.has_ended or retried.has_turns_stopped):
            draft.effects.append(SendMessage(run_journal(retried.run), _SPENT))
    draft.change(retried=tuple(replace(r, has_turns_stopped=True) for r in draft.loop.retried))


def blocking_ceiling(draft: LoopDraft) -> Ceiling | None:
    """A spent ceiling of the cluster under which the loop's run could take no turn."""
    if not draft.spent_ceilings:
        return None
    spec = draft.plan.spec
    graphs = spec.program.graphs.values()
    if not any(node.traits.is_paid for graph in graphs for node in graph.nodes.values()):
        return None
    # A flow's steps and a preset's roles can choose other agents, which only their workers learn.
    agent = spec.options.agent if run_traits(spec.kind).is_turn else None
    return next((c for c in draft.spent_ceilings if binds(c, agent, spec.options.owner)), None)


def _count(draft: LoopDraft, counted: float, progress: RunProgress) -> None:
    if progress.cost > counted:
        draft.spend(progress.cost - counted)
    if progress.status:
        usage = progress.usage
        draft.count(
            estimated_cost=usage.estimated_cost or 0, turns_without_cost=usage.turns_without_cost
        )
        if usage.unpriced:
            _stop_for_unknown_cost(draft, unpriced_message(usage.unpriced))


def _stop_for_unknown_cost(draft: LoopDraft, message: str) -> None:
    loop = draft.loop
    has_budget = budget_for_run(loop, draft.plan.spec.options.budget, draft.now) is not None
    if not has_budget or loop.paused or draft.reason_to_end():
        return
    draft.pause_or_end("budget", message)
