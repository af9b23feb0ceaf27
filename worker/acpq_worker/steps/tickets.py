"""What `ctx.backlog` asks of the worker. The forge's token never leaves this process for it."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Struct

from acpq.backlog.folders import mark_finished
from acpq.backlog.texts import without_secrets
from acpq.bus.records.heads import read_head
from acpq.bus.store import Store
from acpq.errors import FinalError, ForgeRefusedError, ForgeUnreachableError, UsageError
from acpq.flows.backlog import Assignment, ClaimTicket, ConfirmTicket, PublishTicket, TicketRequest
from acpq.git.identity import check_identity
from acpq.git.repository import Repository
from acpq.git.snapshots import in_thread
from acpq.util import crashpoints
from acpq.wire.backlog import BacklogSpec
from acpq.wire.jobs import Job
from acpq.wire.outcomes import NO_USAGE
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.worktrees.capture import WorktreeCapture


class _TicketItem(Struct):
    id: int | str
    title: str = ""
    body: str = ""
    branch: str = ""
    text: str = ""  # for a forge's ticket, the digest of the text that the poll accepted


async def act_on_ticket(
    store: Store, capture: WorktreeCapture | None, job_env: JobEnvironment, request: TicketRequest
) -> object:
    job = capture.job if capture else None  # Each ticket's run has a worktree.
    if not (capture and job) or (spec := job.options.backlog) is None or job.loop_item is None:
        raise FinalError("this run has no ticket; give the flow to `acpq backlog --flow`")
    try:
        item = msgspec.json.decode(await store.objects.get_json(job.loop_item), type=_TicketItem)
        if isinstance(request, ClaimTicket):  # Without an identity the work could not be pushed.
            await in_thread(partial(_check_identity, job_env.cwd, job_env.variables))
        if spec.forge:
            return await _on_forge(store, job, job_env, spec, item, request)
    except (ForgeRefusedError, UsageError, ValueError) as error:  # Waiting would not mend these.
        raise FinalError(str(error)) from error
    if isinstance(request, ClaimTicket):
        return await in_thread(partial(_claim_file, item, job_env.cwd, job_env.variables))
    if not isinstance(request, PublishTicket):
        return None
    await in_thread(lambda: mark_finished(capture.repository(), item.branch, item.title, item.body))
    crashpoints.passed("items.finished")
    return request.work.branch


async def _on_forge(
    store: Store,
    job: Job,
    job_env: JobEnvironment,
    spec: BacklogSpec,
    item: _TicketItem,
    request: TicketRequest,
) -> object:
    from acpq.backlog.forge_work import ForgeWork
    from acpq.backlog.survey import ForgeSurvey, connect
    from acpq.forge import forge_token

    assert spec.forge is not None
    masked = partial(without_secrets, variables=job_env.variables | job_env.withheld)
    async with connect(spec.forge, forge_token(job_env.withheld)) as forge:
        work = ForgeWork(ForgeSurvey(forge, spec.forge, spec.loop), int(item.id), job.run)
        if isinstance(request, ClaimTicket):
            return await work.claim(item.text)
        if isinstance(request, ConfirmTicket):
            return await work.confirm(request.work)
        usage = head[0].usage if (head := await read_head(store, job.run)) else NO_USAGE
        if isinstance(request, PublishTicket):
            facts = [*map(masked, request.facts)]
            return await work.publish(request.work, masked(request.summary), facts, usage)
        reason, details = masked(request.reason), masked(request.details)
        # The run must fail for its own reason. A later poll finds the claim, and posts that reason.
        with suppress(ForgeUnreachableError):
            await work.give_up(request.work, reason, details, usage)
        return None


def _check_identity(cwd: str, variables: Mapping[str, str]) -> None:
    check_identity(Repository.around(cwd, variables))


def _claim_file(item: _TicketItem, cwd: str, variables: Mapping[str, str]) -> Assignment:
    is_done = Repository.around(cwd, variables).commit_at(f"refs/heads/{item.branch}") is not None
    return Assignment(
        key=str(item.id),
        branch=item.branch,
        is_mine=not is_done,
        reason=f"the branch {item.branch} exists; delete it to start afresh" if is_done else "",
        title=item.title,
        body=item.body,
        commit_message=item.title,
        is_local=True,
    )
