"""The permission requests and checkpoints that wait for a person."""

from acpq.bus.records import questions
from acpq.bus.records.claims import read_claim, seconds_to_takeover
from acpq.bus.records.cleaning import read_head
from acpq.bus.store import Store
from acpq.history.views import Approval, moment, optional_moment
from acpq.wire.jobs import ActiveClaim
from acpq.wire.outcomes import FINAL
from acpq.wire.questions import Question


async def pending_approvals(store: Store, run: str, kind: str | None = None) -> list[Approval]:
    approvals = []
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


async def _is_open(store: Store, question: Question) -> bool:
    if question.job is None:
        found = await read_head(store, question.id.partition("-")[0])
        return found is not None and found[0].status not in FINAL
    claim = await read_claim(store, question.job)
    if (
        not claim
        or not isinstance(claim.value, ActiveClaim)
        or await questions.read_answer(store, question.id)
    ):
        return False
    return await seconds_to_takeover(store, claim.value, claim.time) > 0
