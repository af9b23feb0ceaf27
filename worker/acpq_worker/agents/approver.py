"""Deciding an agent's requests during one turn, by rule or by asking a person."""

import time

import anyio

from acpq import faults
from acpq.bus import presence
from acpq.bus.store import Store
from acpq.text import one_line
from acpq.wire.presence import Question, Verdict
from acpq_worker.agents.permissions import Deed, rule_on
from acpq_worker.attempt import Attempt

_POLL_SECONDS = 1.0
_WITHDRAW_SECONDS = 2.0
_PREVIEW_LINES = 16
_PREVIEW_CHARACTERS = 2000


class Approver:
    def __init__(self, store: Store, attempt: Attempt) -> None:
        self.granted = 0
        self.refused: list[str] = []
        self.could_not_ask = False
        self._store = store
        self._attempt = attempt
        self._permissions = attempt.job.options.permissions
        self._approved: list[Deed] = []
        self._one_at_a_time = anyio.Lock()

    async def permits(self, deed: Deed) -> bool:
        """Answer `session/request_permission`."""
        verdict = await self._decide(deed)
        self.record(deed, verdict)
        if verdict.allowed:
            self.granted += 1
            self._attempt.granted += 1
            self._approved.append(deed)
        return verdict.allowed

    async def permits_service(self, deed: Deed) -> bool:
        """Decide on a use of our fs or terminals. What was just approved is not asked again."""
        covering = next((earlier for earlier in self._approved if _covers(earlier, deed)), None)
        if covering:
            if not covering.paths:
                self._approved.remove(covering)
            verdict = Verdict(True, f"the approval of {one_line(covering.title, 60)!r}")
        else:
            verdict = await self._decide(deed)
        self.record(deed, verdict)
        return verdict.allowed

    def record(self, deed: Deed, verdict: Verdict) -> None:
        title = one_line(deed.title)
        self._attempt.notes.add(
            "permission", title=title, kind=deed.kind, allowed=verdict.allowed, by=verdict.by
        )
        if not verdict.allowed:
            self.refused.append(title)
            self._attempt.refused += 1

    async def _decide(self, deed: Deed) -> Verdict:
        ruling, permissions = rule_on(deed, self._permissions), self._permissions
        if ruling.action != "escalate":
            return Verdict(ruling.action == "approve", ruling.by)
        if permissions.attended or permissions.unattended == "wait":
            async with self._one_at_a_time:
                return await self._ask(deed)
        self.could_not_ask |= permissions.unattended == "fail"
        return Verdict(False, f"{ruling.by}, with nobody to ask")

    async def _ask(self, deed: Deed) -> Verdict:
        attempt, job, timeout = self._attempt, self._attempt.job, self._permissions.timeout
        attempt.questions += 1
        preview = "\n".join(deed.preview[:_PREVIEW_CHARACTERS].splitlines()[:_PREVIEW_LINES])
        lines = [f"{one_line(deed.title, 500)} ({deed.kind})", *deed.paths[:5], preview]
        question = Question(
            id=f"{job.id.replace('.', '-')}p{attempt.questions}",
            kind="permission",
            node=job.step.node,
            branch=job.step.branch,
            asked=time.time(),
            summary=await self._store.objects.put_value(job.run, "\n".join(filter(None, lines))),
            job=job.id,
            deadline=time.time() + timeout if timeout else None,
        )
        try:
            await presence.ask(self._store, question)
            faults.passed("worker.asked")
            attempt.notes.add("permission_asked", approval=question.id, title=one_line(deed.title))
            with anyio.move_on_after(timeout or None):
                while (verdict := await presence.read_verdict(self._store, question.id)) is None:
                    with anyio.move_on_after(_POLL_SECONDS):
                        await attempt.nudged.wait()
                return verdict
            return await presence.give_verdict(
                self._store, question.id, Verdict(False, "the deadline")
            )
        finally:
            with anyio.move_on_after(_WITHDRAW_SECONDS, shield=True):
                await presence.withdraw(self._store, question.id)


def _covers(approved: Deed, use: Deed) -> bool:
    if approved.kind != use.kind:
        return False
    return not approved.paths or not use.paths or use.paths[0] in approved.paths
