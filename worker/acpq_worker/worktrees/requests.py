"""What `ctx.apply`, `ctx.diff` and `ctx.push` ask of the worker."""

from pathlib import Path

from acpq.bus.records.worktrees import read_worktrees
from acpq.bus.store import Store
from acpq.errors import AcpqError, BrokerError, ConflictError, UsageError
from acpq.git.changes import apply_to, patch_of, with_items
from acpq.git.pushing import push_worktree
from acpq.wire.worktrees import Worktree
from acpq_worker.hosts.protocol import (
    ApplyWorktrees,
    DiffWorktrees,
    PushWorktree,
    WorktreeReply,
    WorktreeRequest,
)
from acpq_worker.jobs.environment import JobEnvironment
from acpq_worker.worktrees.capture import WorktreeCapture


async def answer_request(
    store: Store,
    run: str,
    job_env: JobEnvironment,
    capture: WorktreeCapture | None,
    request: WorktreeRequest,
) -> WorktreeReply:
    home, cwd, variables = job_env.home, Path(job_env.cwd), job_env.variables

    async def chosen(items: list[str]) -> list[Worktree]:
        if items:
            return with_items(await read_worktrees(store, run), items)
        if capture and (own := await capture.save()):
            return [own]
        raise UsageError(
            "this step has no worktree; submit with --worktree, or name a branch's item"
        )

    try:
        match request:
            case ApplyWorktrees(items):
                _, files = await apply_to(store, home, await chosen(items), cwd, variables)
                return WorktreeReply(files=files)
            case DiffWorktrees(items):
                found = await chosen(items)
                patches = [await patch_of(store, home, each, cwd, variables) for each in found]
                return WorktreeReply(patch=b"".join(patches).decode(errors="replace"))
            case PushWorktree(item, branch, message):
                (worktree,) = await chosen([] if item is None else [item])
                pushed = await push_worktree(
                    store, home, run, worktree, variables, branch=branch, message=message
                )
                return WorktreeReply(pushed=pushed)
    except ConflictError as error:
        return WorktreeReply(conflicts=error.files)
    except BrokerError:
        raise
    except AcpqError as error:
        return WorktreeReply(error=str(error))
