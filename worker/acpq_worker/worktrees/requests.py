"""What `ctx.apply`, `ctx.diff`, `ctx.push`, `ctx.pull` and `ctx.backlog` ask of the worker."""

from pathlib import Path

from acpq.bus.records.worktrees import read_worktrees
from acpq.bus.store import Store
from acpq.errors import AcpqError, BrokerError, ConflictError, FinalError, UsageError
from acpq.flows.backlog import BeginCheck, EndCheck
from acpq.git.changes import apply_to, patch_of, with_items
from acpq.git.later_edits import LaterEdits
from acpq.git.leftovers import begin_check
from acpq.git.pushing import pull_into_worktree, push_worktree
from acpq.git.snapshots import in_thread
from acpq.git.unfinished import describe_redacted
from acpq.wire.worktrees import Worktree
from acpq_worker.hosts.protocol import (
    ApplyWorktrees,
    DiffWorktrees,
    PullBranch,
    PushWorktree,
    WorktreeReply,
    WorktreeRequest,
)
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.steps.tickets import act_on_ticket
from acpq_worker.worktrees.capture import WorktreeCapture


async def answer_request(
    store: Store,
    run: str,
    job_env: JobEnvironment,
    capture: WorktreeCapture | None,
    request: WorktreeRequest,
) -> WorktreeReply:
    home, cwd = job_env.home, Path(job_env.cwd)
    variables = capture.git_variables() if capture else job_env.variables

    async def chosen(items: list[str], action: str | None = None) -> list[Worktree]:
        if items:
            found = with_items(await read_worktrees(store, run), items)
            if action:  # A person may have edited them while the run waited at a checkpoint.
                await LaterEdits(store, home, variables, joined_by=run).refuse(found, action)
            return found
        if capture and (own := await capture.save()):
            return [own]
        raise UsageError(
            "this step has no worktree; submit with --worktree, or name a branch's item"
        )

    try:
        match request:
            case ApplyWorktrees(items):
                found = await chosen(items, "applied")
                _, files = await apply_to(store, home, found, cwd, variables)
                return WorktreeReply(files=files)
            case DiffWorktrees(items):
                found = await chosen(items)
                redacted = [file for each in found for file in each.redacted]
                # No check or reviewer need be paid for a ticket's work that cannot be pushed.
                if redacted and capture and capture.job.options.backlog:
                    raise FinalError(f"{describe_redacted(redacted)}; have that taken out")
                patches = [await patch_of(store, home, each, cwd, variables) for each in found]
                return WorktreeReply(patch=b"".join(patches).decode(errors="replace"))
            case PushWorktree(item, branch, message, is_local):
                (worktree,) = await chosen([] if item is None else [item], "pushed")
                pushed = await push_worktree(
                    store,
                    home,
                    run,
                    worktree,
                    variables,
                    branch=branch,
                    message=message,
                    run_variables=job_env.variables | job_env.withheld,
                    include=capture.job.options.include if capture else (),
                    is_local=is_local,
                )
                return WorktreeReply(pushed=pushed)
            case PullBranch(branch):
                (worktree,) = await chosen([])
                assert capture is not None
                repository = await in_thread(capture.repository)
                pulled = await pull_into_worktree(store, home, run, worktree, repository, branch)
                return WorktreeReply(pulled=pulled)
            case BeginCheck():
                (worktree,) = await chosen([])
                assert capture is not None
                if capture.job.shares_worktree:  # Their new files would pass for the check's.
                    raise FinalError("other branches work in this worktree; check after their join")
                latest = worktree.latest
                assert latest is not None
                await in_thread(lambda: begin_check(capture.repository(), latest))
                return WorktreeReply()
            case EndCheck(keeps_edits):
                assert capture is not None
                return WorktreeReply(about_ticket=await capture.end_check(keeps_edits=keeps_edits))
            case _:
                answer = await act_on_ticket(store, capture, job_env, request)
                return WorktreeReply(about_ticket=answer)
    except ConflictError as error:
        return WorktreeReply(conflicts=error.files)
    except BrokerError:
        raise
    except AcpqError as error:
        return WorktreeReply(error=str(error), is_final=isinstance(error, FinalError))
