"""Everything that waits for a person: permission requests, checkpoints and logins."""

from acpq.bus.records import holds, logins, questions, signals
from acpq.bus.records.claims import read_claim
from acpq.bus.records.events import open_events
from acpq.client.connection import ClientConnection, user_at_host
from acpq.errors import NotFoundError, UsageError
from acpq.history.approvals import pending_approvals
from acpq.history.views import Approval
from acpq.util.ids import new_id
from acpq.util.jsontext import to_json
from acpq.util.limits import OUTPUT_BYTES
from acpq.wire.messages import AnswerCheckpoint, run_journal
from acpq.wire.questions import PermissionAnswer
from acpq.wire.run_events import AnswerGivenEvent, AnswerRefusedEvent, StepFinishedEvent
from acpq.wire.workers import WorkerSignal

# The choices that `allow` and `deny` stand for at a checkpoint.
_YES = ("allow", "approve", "yes", "accept")
_NO = ("deny", "reject", "no")


class Approvals:
    def __init__(self, link: ClientConnection) -> None:
        self._link = link

    async def list(self, run_id: str | None = None) -> list[Approval]:
        """What waits now, oldest first."""
        return await pending_approvals(self._link.store, run_id or "*")

    async def get(self, approval_id: str) -> Approval:
        """The approval with this id or unique prefix, or the only one that this run waits for."""
        waiting = await self.list()
        found = [a for a in waiting if a.id == approval_id]
        if approval_id and not found:
            # A login's approval has the id of one run, and other runs wait for it too.
            has_login = any(a.kind == "login" for a in waiting)
            held = await holds.read_holds(self._link.store) if has_login else {}
            runs = [run for run in held if run.startswith(approval_id)]
            awaited = {each.hold.approval for run in runs for each in held[run]}
            found = [a for a in waiting if a.id.startswith(approval_id) or a.id in awaited]
        if not found:
            raise _not_waiting(approval_id)
        if len(found) > 1:
            ids = ", ".join(approval.id for approval in found[:5])
            raise UsageError(f"{len(found)} approvals start with {approval_id} ({ids}); name one")
        return found[0]

    async def allow(self, approval: Approval | str, *, option: str | None = None) -> None:
        """`option` is the id of an option that the agent offered, such as "always allow"."""
        await self._decide(approval, allowed=True, option=option)

    async def deny(self, approval: Approval | str, *, option: str | None = None) -> None:
        await self._decide(approval, allowed=False, option=option)

    async def answer(self, approval: Approval | str, value: object) -> None:
        """Return once the answer is accepted. An invalid one raises, and the run still waits."""
        approval = await self.get(approval) if isinstance(approval, str) else approval
        if approval.kind == "checkpoint":
            await self._resume(approval, value)
        elif approval.kind == "login":
            await self._decide(approval, allowed=value is True or value in ("resume", *_YES))
        elif value is True or value is False or value in _YES + _NO:
            await self._decide(approval, allowed=value is True or value in _YES)
        else:
            raise UsageError(f"{approval.id} asks for permission; answer allow or deny")

    async def answer_text(self, approval: Approval | str, text: str) -> None:
        """Answer with what a person typed. Only a checkpoint that takes no text reads JSON."""
        approval = await self.get(approval) if isinstance(approval, str) else approval
        if approval.kind == "checkpoint":
            await self._resume(approval, text, is_text=True)
        else:
            await self.answer(approval, {"true": True, "false": False}.get(text, text))

    async def _decide(
        self, approval: Approval | str, *, allowed: bool, option: str | None = None
    ) -> None:
        approval = await self.get(approval) if isinstance(approval, str) else approval
        store = self._link.store
        if approval.kind == "checkpoint":
            meant = [c for c in approval.choices or () if c.lower() in (_YES if allowed else _NO)]
            # Without choices, a flow that does not look at the answer would go on after a "no".
            if not meant and (approval.choices or not allowed):
                wanted = " or ".join(approval.choices or ["a value"])
                raise UsageError(
                    f"{approval.id} is a checkpoint; give {wanted} with `acpq approvals answer`, "
                    "or end its run with `acpq runs cancel`"
                )
            return await self._resume(approval, meant[0] if meant else True)
        if approval.kind == "login":
            return await self._resume_login(approval, allowed=allowed)
        ours = PermissionAnswer(allowed, user_at_host(), option)
        first_answer = await questions.give_answer(store, approval.id, ours)
        job = approval.id.rpartition("p")[0].replace("-", ".")
        if (claim := await read_claim(store, job)) and claim.value.worker:
            await signals.signal_worker(store, claim.value.worker, WorkerSignal(job=job))
        if first_answer.allowed != allowed:
            how = "allowed" if first_answer.allowed else "denied"
            raise NotFoundError(f"{approval.id} was already {how} by {first_answer.by}")
        return None

    async def _resume_login(self, approval: Approval, *, allowed: bool) -> None:
        if not allowed:
            raise UsageError(
                f"{approval.id} waits for a login to be mended; then use `acpq approvals allow`, "
                "or end the runs that wait with `acpq runs cancel`"
            )
        if not await logins.answer(self._link.store, approval.id):
            raise _not_waiting(approval.id)

    async def _resume(self, approval: Approval, value: object, *, is_text: bool = False) -> None:
        link, run, ours = self._link, approval.run_id, new_id()
        answer = await link.store.objects.put_json(run, to_json(value, "the answer", OUTPUT_BYTES))
        await link.command(
            run_journal(run),
            AnswerCheckpoint(approval.id, approval.branch, answer, ours, user_at_host(), is_text),
        )
        # The flow's code validates the answer on a worker. The run's events report the result.
        is_given = False
        async with open_events(link.store, run) as log:
            while (events := await log.next(follow=is_given)) is not None or is_given:
                if events is None:
                    link.notice("the answer is stored, and waits for a worker to check it")
                for event in events or ():
                    if isinstance(body := event.body, AnswerGivenEvent | AnswerRefusedEvent):
                        is_given |= body.answer == ours
                    if not is_given or event.branch != approval.branch:
                        continue
                    if isinstance(body, AnswerRefusedEvent):
                        raise UsageError(body.error)
                    if isinstance(body, StepFinishedEvent) and body.outcome != "lost":
                        return
        raise _not_waiting(approval.id)


def _not_waiting(approval: str) -> NotFoundError:
    return NotFoundError(f"nothing waits under {approval!r}; see `acpq approvals list`")
