"""The permission requests, checkpoints and logins that wait for a person."""

from acpq.bus.records import holds, logins, questions
from acpq.bus.records.claims import is_held, read_claim
from acpq.bus.records.heads import read_head
from acpq.bus.store import Store
from acpq.history.views import Approval, moment, optional_moment
from acpq.wire.jobs import ActiveClaim
from acpq.wire.outcomes import FINAL
from acpq.wire.questions import Question


async def pending_approvals(store: Store, run: str, kind: str | None = None) -> list[Approval]:
    approvals = await _logins(store, run) if kind in (None, "login") else []
    for question in await questions.read_questions(store, run):
        if kind in (None, question.kind) and await _is_open(store, question):
            approval = Approval(
                id=question.id,
                kind=question.kind,
                run_id=question.id.partition("-")[0],
                node=question.node,
                branch=question.branch,
                label=question.label,
                summary=await store.objects.get_value(question.summary),
                choices=question.choices,
                asked_at=moment(question.asked),
                deadline=optional_moment(question.deadline),
            )
            approvals.append(approval)
    return sorted(approvals, key=lambda approval: approval.asked_at)


async def _logins(store: Store, run: str) -> list[Approval]:
    """One for each login that needs a person, while a run that has met its limit goes on."""
    limits = await logins.read_needing_people(store)
    held = await holds.read_holds(store, run) if limits else {}
    approvals = []
    for limit in (stored.value for stored in limits.values()):
        runs = [r for r in held if any(each.hold.approval == limit.approval for each in held[r])]
        # The run whose turn was refused may be going on with a fallback, or on another worker.
        if not runs and run in ("*", limit.run) and await _is_going(store, limit.run):
            runs = [limit.run]
        if runs and limit.approval:
            approval = Approval(
                id=limit.approval,
                kind="login",
                run_id=runs[0],
                node=limit.node,
                branch="",
                summary=limit.message,
                choices=["resume"],
                asked_at=moment(limit.since),
                deadline=None,
            )
            approvals.append(approval)
    return approvals


async def _is_going(store: Store, run: str) -> bool:
    found = await read_head(store, run)
    return found is not None and found[0].status not in FINAL


async def _is_open(store: Store, question: Question) -> bool:
    if question.job is None:
        return await _is_going(store, question.id.partition("-")[0])
    claim = await read_claim(store, question.job)
    if (
        not claim
        or not isinstance(claim.value, ActiveClaim)
        or await questions.read_answer(store, question.id)
    ):
        return False
    return await is_held(store, claim.value, claim.time)
