"""Deciding an agent's requests during one turn, by rule or by asking a person."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio
import anyio.to_thread

from acpq.bus.records import notifications, questions
from acpq.bus.store import Store
from acpq.errors import AcpqError
from acpq.util import crashpoints
from acpq.util.text import one_line
from acpq.wire.questions import PermissionAnswer, Question
from acpq.wire.run_events import PermissionAskedEvent, PermissionEvent
from acpq_worker.agents.permissions import READING_KINDS, PermissionDecision, ToolRequest
from acpq_worker.agents.policy.rulings import rule_on
from acpq_worker.agents.questions import describe
from acpq_worker.jobs.attempt import Attempt
from acpq_worker.jobs.event_writer import EventWriter

_POLL_SECONDS = 1.0
_WITHDRAW_SECONDS = 2.0

log = logging.getLogger("acpq.worker")


class Approver:
    def __init__(
        self, store: Store, attempt: Attempt, root: str, redact: Callable[[str], str], grace: float
    ) -> None:
        self.granted = 0  # Reads are left out: they do not make up for a refused edit.
        self.refused: list[str] = []
        self.could_not_ask: str | None = None  # the first request that had nobody to ask
        self.is_asking = False
        self._store = store
        self._attempt = attempt
        self._permissions = attempt.job.options.permissions
        self._root = root
        self._grace = grace  # seconds of waiting for a person before the turn gives up its slot
        self._redact = redact
        self._approved: list[ToolRequest] = []
        self._approved_by_person: list[ToolRequest] = []
        self._one_at_a_time = anyio.Lock()

    async def judge(
        self, tool_request: ToolRequest, decision: PermissionDecision
    ) -> PermissionAnswer:
        """Answer `session/request_permission`."""
        verdict = await self._decide(tool_request, decision)
        self.record(tool_request, verdict, is_expected=decision.is_restriction)
        if verdict.allowed:
            self._count_grant(tool_request)
            if decision.action == "escalate":
                self._approved_by_person.append(tool_request)
            # A pattern's approval is not remembered, because the pattern judges each use anew.
            if decision.action == "escalate" or not decision.is_pattern:
                self._approved.append(tool_request)
        return verdict

    async def permits_service(self, tool_request: ToolRequest) -> bool:
        """Decide on a use of our fs or terminals. What was just approved is not asked again."""
        decision = await self.decision(tool_request)
        covering = next(
            (earlier for earlier in self._approved if _covers(earlier, tool_request)), None
        )
        is_forbidden = decision.action == "deny" and decision.rule not in (None, "*")
        needs_person = decision.action == "escalate" and decision.is_pattern
        if (
            covering
            and not is_forbidden
            and (not needs_person or covering in self._approved_by_person)
        ):
            if not (
                covering.paths and tool_request.paths
            ):  # Files say nothing of what a command is.
                self._approved.remove(covering)
            verdict = PermissionAnswer(True, f"the approval of {one_line(covering.title, 60)!r}")
        else:
            verdict = await self._decide(tool_request, decision)
            if verdict.allowed and decision.action == "escalate":
                self._count_grant(tool_request)
        self.record(tool_request, verdict, is_expected=decision.is_restriction)
        return verdict.allowed

    async def decision(self, tool_request: ToolRequest) -> PermissionDecision:
        if restrictions := self._attempt.restrictions:
            from acpq_worker.agents.restrictions import restricted_decision

            restrictions.asked_calls.add(tool_request.call_id)
            if decision := await anyio.to_thread.run_sync(
                restricted_decision, tool_request, restrictions, self._root, abandon_on_cancel=True
            ):
                restrictions.refusals += decision.is_restriction
                return decision
        if self._permissions.policy is None:
            return rule_on(tool_request, self._permissions)
        return await anyio.to_thread.run_sync(
            rule_on, tool_request, self._permissions, self._root, abandon_on_cancel=True
        )

    @property
    def can_ask(self) -> bool:
        return self._permissions.attended or self._permissions.unattended == "wait"

    def record(
        self, tool_request: ToolRequest, verdict: PermissionAnswer, *, is_expected: bool = False
    ) -> None:
        tool_request = tool_request._replace(title=self._redact(tool_request.title))
        emit_decision(self._attempt.events, tool_request, verdict)
        if not verdict.allowed:
            self.refused += [] if is_expected else [one_line(tool_request.title)]
            self._attempt.refused += 1

    def _count_grant(self, tool_request: ToolRequest) -> None:
        self.granted += tool_request.kind not in READING_KINDS
        self._attempt.granted += 1

    async def _decide(
        self, tool_request: ToolRequest, decision: PermissionDecision
    ) -> PermissionAnswer:
        if decision.action != "escalate":
            return PermissionAnswer(decision.action == "approve", decision.by)
        if self.can_ask:
            try:
                async with self._one_at_a_time:
                    with self._clocks_stopped():
                        return await self._ask(tool_request)
            except anyio.get_cancelled_exc_class():
                emit_decision(
                    self._attempt.events,
                    tool_request._replace(title=self._redact(tool_request.title)),
                    PermissionAnswer(False, "the end of the turn"),
                )
                raise
        if self._permissions.unattended == "fail":
            self.could_not_ask = self.could_not_ask or one_line(tool_request.title)
        return PermissionAnswer(False, f"{decision.by}, with nobody to ask")

    @contextmanager
    def _clocks_stopped(self) -> Iterator[None]:
        """A question has a deadline of its own, and the step's time is for the agent's work."""
        scope = self._attempt.scope
        left, scope.deadline = scope.deadline - anyio.current_time(), math.inf
        self.is_asking = True
        try:
            yield
        finally:
            self.is_asking = False
            scope.deadline = anyio.current_time() + left

    async def _ask(self, tool_request: ToolRequest) -> PermissionAnswer:
        attempt, job, timeout = self._attempt, self._attempt.job, self._permissions.timeout
        summary = await anyio.to_thread.run_sync(
            describe, tool_request, self._root, abandon_on_cancel=True
        )
        attempt.questions += 1
        question = Question(
            id=f"{job.id.replace('.', '-')}p{attempt.questions}",
            kind="permission",
            node=job.step.node,
            branch=job.step.branch,
            label=job.step.label,
            asked=time.time(),
            summary=await self._store.objects.put_value(job.run, self._redact(summary)),
            job=job.id,
            deadline=time.time() + timeout if timeout else None,
        )
        try:
            await questions.publish_question(self._store, question)
            crashpoints.passed("worker.asked")
            await self._announce()
            title = one_line(self._redact(tool_request.title))
            attempt.events.emit(PermissionAskedEvent(question.id, title, tool_request.call_id))
            deadline = anyio.current_time() + (timeout or math.inf)
            # A person who is there answers soon, and the turn should not then have to queue.
            with anyio.move_on_after(self._grace):
                return await self._answer_to(question, deadline)
            async with attempt.slots.given_up(job, attempt.questions):
                answer = await self._answer_to(question, deadline)
                await questions.remove_question(self._store, question.id)
                return answer
        finally:
            with anyio.move_on_after(_WITHDRAW_SECONDS, shield=True):
                await questions.remove_question(self._store, question.id)
                await self._announce()

    async def _announce(self) -> None:
        try:
            await notifications.announce_questions(self._store, self._attempt.job.run)
        except AcpqError as error:  # A turn must not fail for a notification.
            log.warning("could not post a notification: %s", error)

    async def _answer_to(self, question: Question, deadline: float) -> PermissionAnswer:
        with anyio.CancelScope(deadline=deadline):
            while (verdict := await questions.read_answer(self._store, question.id)) is None:
                with anyio.move_on_after(_POLL_SECONDS):
                    await self._attempt.signalled.wait()
            return verdict
        refusal = PermissionAnswer(False, "the deadline")
        return await questions.give_answer(self._store, question.id, refusal)


def emit_decision(
    events: EventWriter, tool_request: ToolRequest, verdict: PermissionAnswer
) -> None:
    title = one_line(tool_request.title)
    events.emit(
        PermissionEvent(title=title, kind=tool_request.kind, allowed=verdict.allowed, by=verdict.by)
    )


def _covers(approved: ToolRequest, use: ToolRequest) -> bool:
    if approved.kind != use.kind:
        return False
    return not approved.paths or not use.paths or use.paths[0] in approved.paths
