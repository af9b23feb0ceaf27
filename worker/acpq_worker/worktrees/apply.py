"""What `ctx.apply` asks of the worker."""

from pathlib import Path

from acpq.bus.records.worktrees import read_worktrees
from acpq.bus.store import Store
from acpq.errors import AcpqError, BrokerError, ConflictError
from acpq.git.changes import apply_to, with_items
from acpq_worker.hosts.protocol import ApplyReply
from acpq_worker.jobs.environment import JobEnvironment


async def apply_items(
    store: Store, run: str, items: list[str], job_env: JobEnvironment
) -> ApplyReply:
    try:
        chosen = with_items(await read_worktrees(store, run), items)
        _, files = await apply_to(store, job_env.home, chosen, Path(job_env.cwd), job_env.variables)
    except ConflictError as error:
        return ApplyReply(conflicts=error.files)
    except BrokerError:
        raise
    except AcpqError as error:
        return ApplyReply(error=str(error))
    return ApplyReply(files)
