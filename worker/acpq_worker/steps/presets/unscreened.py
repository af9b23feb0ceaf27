"""Handing a starting point on to the next role loop in the same directory.

A loop writes its entry before its first turn and removes it on completion, so the entry stays
however else the loop ends.
"""

from acpq.bus.records import presets
from acpq.bus.records.heads import read_head
from acpq.bus.store import Store
from acpq.presets.engine.unscreened import oldest_for, screens_of, taken_over
from acpq.util import crashpoints
from acpq.util.ids import derived_id
from acpq.wire.outcomes import FINAL
from acpq.wire.preset_checks import CheckoutStart, UnscreenedWork
from acpq.wire.presets import Preset, PresetState
from acpq_worker.jobs.attempt import Attempt
from acpq_worker.jobs.environment import JobEnvironment


class UnscreenedRecord:
    """That of a worktree, or of a directory in which a schedule or a flow runs role loops."""

    def __init__(self, store: Store, attempt: Attempt, job_env: JobEnvironment) -> None:
        self._store = store
        self._attempt = attempt
        self._job = job = attempt.job
        if job.worktree:
            self._owner, self._directory = job.worktree.first_run, derived_id(job.worktree.name)
        else:
            self._owner = job.loop or job.key.partition(":")[0]
            self._directory = derived_id(job_env.home.host_id, job_env.cwd)

    async def inherited_start(self, preset: Preset) -> list[CheckoutStart]:
        entries, _ = await presets.read_unscreened(self._store, self._owner, self._directory)
        if (earlier := oldest_for(entries, preset)) is None:
            return []
        message = f"the screens also cover what an unfinished loop of the run {earlier.run} changed"
        self._attempt.notice(message, "screen")
        return list(earlier.start)

    async def update(self, preset: Preset, state: PresetState, *, has_passed: bool) -> None:
        run, where = self._job.run, (self._owner, self._directory)
        own = UnscreenedWork(run, state.origin, screens_of(preset), tuple(state.checkouts))
        while True:
            entries, sequence = await presets.read_unscreened(self._store, *where)
            if own in entries and not has_passed:
                return None
            ended = {each.name for each in entries if await self._has_ended(each)}
            wanted = taken_over(entries, own, ended) + ([] if has_passed else [own])
            if await presets.write_unscreened(self._store, *where, wanted, sequence):
                return crashpoints.passed("screens.recorded")

    async def _has_ended(self, entry: UnscreenedWork) -> bool:
        if entry.run == self._job.run:
            return not self._job.shares_worktree
        found = await read_head(self._store, entry.run)
        return found is None or found[0].status in FINAL
