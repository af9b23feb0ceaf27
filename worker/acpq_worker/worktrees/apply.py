"""What `ctx.apply` asks of the worker."""

from pathlib import Path

from acpq.bus.records.worktrees import read_worktrees
from acpq.bus.store import Store
from acpq.errors import AcpqError, BrokerError, ConflictError
from acpq.git.changes import apply_to, with_items
from acpq_worker.hosts.protocol import Merged
from acpq_worker.jobs.environment import Surroundings


async def land(store: Store, run: str, items: list[str], around: Surroundings) -> Merged:
    try:
        chosen = with_items(await read_worktrees(store, run), items)
        _, files = await apply_to(store, around.home, chosen, Path(around.cwd), around.variables)
    except ConflictError as error:
        return Merged(conflicts=error.files)
    except BrokerError:
        raise
    except AcpqError as error:
        return Merged(error=str(error))
    return Merged(files)
