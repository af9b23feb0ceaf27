"""Counting each dollar of an attempt once, also when its worker never reported the end."""

from msgspec.structs import replace

from acpq.rules.budgets import is_budget_failure
from acpq.wire.graph import PRESET
from acpq.wire.jobs import HELD, SAVED, JobResult
from acpq.wire.kinds import run_traits
from acpq.wire.runs import RunSpec, Working
from acpq_coordinator.runs.draft import RunDraft


def cost_name(spec: RunSpec) -> str:
    """The run's name without its prompt, objective or item, which totals would keep for ever."""
    if run_traits(spec.kind).is_turn:
        return spec.kind
    return spec.name.partition(": ")[0] if spec.kind == PRESET or spec.loop_item else spec.name


def with_known_cost(draft: RunDraft, at: Working, result: JobResult) -> JobResult:
    """The result, completed with what the attempt reported while it ran."""
    usage, total = result.usage, result.session_total or at.session_total
    if at.cost > (usage.cost or 0):
        usage = replace(usage, cost=at.cost)
    is_unreported = result.outcome == "lost" and result.ended is None and usage.cost is None
    if is_unreported and draft.node(result.branch, at.step).traits.is_paid:
        usage = replace(usage, turns_without_cost=1)
    result = replace(result, usage=usage, session_total=total)
    if total and result.outcome == "lost":
        # The next attempt goes on in the agent's session, whose total includes this attempt.
        saved = at.step.grant and at.step.grant.conversation
        before = {SAVED: saved} if saved else draft.branch(result.branch).conversations
        before = {HELD: at.step.conversation} if at.step.conversation else before
        counted = {
            key: replace(conversation, reported_cost=total.amount)
            for key, conversation in before.items()
            if conversation.agent_session == total.agent_session
        }
        result = replace(result, conversations=counted)
    if is_budget_failure(result.failure) and (stopped := draft.run.turns_stopped):
        # A worker knows only its own part of what the run has spent.
        result = replace(result, failure=stopped.failure)
    return result
