"""Noticing edits that were made in a worktree after its last step, and that no bundle has."""

from collections.abc import Callable, Mapping, Sequence

from acpq.bus.records.heads import read_head
from acpq.bus.store import Store
from acpq.config.home import Home
from acpq.errors import AcpqError, BrokerError
from acpq.git.local_worktree import LocalWorktree
from acpq.git.snapshots import in_thread
from acpq.util.text import one_line
from acpq.wire.outcomes import FINAL
from acpq.wire.worktrees import Worktree


class LaterEdits:
    """Sees only the worktrees on this host.

    What differs in the worktree of a run that is under way may be a step's work, and is passed
    over. `joined_by` is a run that asks about its own branches, whose steps have ended.
    """

    def __init__(
        self,
        store: Store,
        home: Home,
        variables: Mapping[str, str],
        notify: Callable[[str], None] | None = None,
        joined_by: str | None = None,
    ) -> None:
        self._store = store
        self._home = home
        self._variables = variables
        self._notify = notify
        self._joined_by = joined_by

    async def describe(self, worktrees: Sequence[Worktree]) -> str | None:
        edited = [each.directory or "" for each in worktrees if await self._is_edited(each)]
        names = one_line(", ".join(edited), 1000)
        return f"{names} changed after the run's last step" if edited else None

    async def refuse(self, worktrees: Sequence[Worktree], action: str) -> None:
        if edited := await self.describe(worktrees):
            raise AcpqError(
                f"nothing was {action}, for {edited}; have `acpq runs continue` store the edits, "
                "or take them out of the worktree, as with `git stash -u`"
            )

    async def _is_edited(self, worktree: Worktree) -> bool:
        if worktree.host not in (None, self._home.host_id):  # A copy here is stale.
            return False
        local = LocalWorktree(self._home, worktree.name, self._variables)
        try:
            if (record := await in_thread(local.read)) is None:
                return False
            if record.run != self._joined_by:
                found = await read_head(self._store, record.run)
                if found and found[0].status not in FINAL:
                    return False
            return await in_thread(lambda: local.was_edited_after(record.run))
        except BrokerError:
            raise
        except AcpqError:  # The stored changes must stay within reach when a worktree is damaged.
            if self._notify:
                self._notify(f"{local.directory} could not be checked for later edits")
            return False
