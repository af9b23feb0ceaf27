"""The steps that a run has finished, which a job does not carry and acpx's callbacks can read."""

from msgspec import Struct

from acpq.bus.layout import JOURNAL
from acpq.bus.store import Store
from acpq.wire.jobs import Job, JobResult
from acpq.wire.messages import run_journal
from acpq.wire.runs import AttemptFinished, RunAccepted, RunRecord
from acpq.wire.values import Value
from acpq_worker.hosts.protocol import EarlierStep
from acpq_worker.jobs.attempt import Attempt, LostError


class _JournalRecords(Struct):
    time: float
    records: list[RunRecord] = []


class EarlierSteps:
    """Such a flow has no branches, so a step's ordinal is its place in the list.

    The journal is read only for steps that ran elsewhere, and only from where the last read ended.
    """

    def __init__(self, store: Store, run: str) -> None:
        self.steps: list[EarlierStep] = []
        self.saved: Value | None = None  # the module's state after the last step
        self.paused: JobResult | None = None  # the first half of the latest checkpoint
        self._all_saved: set[Value] = set()
        self._paused_at = -1
        self._store = store
        self._run = run
        self._read_to = 0
        self._kept: dict[int, AttemptFinished] = {}

    def was_saved(self, state: Value | None) -> bool:
        """Whether a finished step left the module in this state."""
        return state is None or state in self._all_saved

    async def catch_up(self, job: Job, previous: Attempt | None) -> None:
        """Learn of all steps before the job's. `previous` is this worker's last attempt."""
        if previous and previous.result and _directly_precedes(previous, job):
            self._add(previous.job.step.ordinal, previous.job.node.name, previous.result, 0)
        if not self._has_all_before(job):
            await self._read_journal()
        if not self._has_all_before(job) or len(self.steps) > job.step.ordinal:
            raise LostError("the run's journal does not end at this step")

    def _has_all_before(self, job: Job) -> bool:
        has_question = job.step_input is None or self._paused_at == job.step.ordinal
        return len(self.steps) >= job.step.ordinal and has_question

    async def _read_journal(self) -> None:
        journal = run_journal(self._run)
        for entry in await self._store.read_all(JOURNAL, journal, _JournalRecords, self._read_to):
            self._read_to = entry.sequence
            for record in entry.value.records:
                if isinstance(record, RunAccepted):
                    self._kept = {k.step.ordinal: k for k in record.spec.kept if k.final}
                elif isinstance(record, AttemptFinished) and record.halfway:
                    self.paused, self._paused_at = record.result, record.step.ordinal
                elif isinstance(record, AttemptFinished) and record.final:
                    step, result = record.step, record.result
                    # A kept step whose edge has changed gets a new result, with only its output.
                    if (kept := self._kept.get(step.ordinal)) and kept.step.node == step.node:
                        result = kept.result
                    else:
                        self._kept = {}
                    self._add(step.ordinal, step.node, result, entry.value.time)

    def _add(self, ordinal: int, node: str, result: JobResult, journalled: float) -> None:
        if ordinal != len(self.steps):
            return
        self.steps.append(
            EarlierStep(
                node,
                result.outcome,
                result.started or journalled,
                result.ended or journalled,
                result.output,
                result.failure.message if result.failure else None,
                result.prompt,
                result.reply,
                result.agent_use.agent if result.agent_use else None,
            )
        )
        if result.module_state is not None:
            self.saved = result.module_state
            self._all_saved.add(result.module_state)


def _directly_precedes(previous: Attempt, job: Job) -> bool:
    """Whether the attempt's result is the one that the run went on from."""
    step, result = previous.job.step, previous.result
    summary = job.results.get(step.node)
    if result is None or summary is None or step.ordinal + 1 != job.step.ordinal:
        return False
    is_halfway = previous.job.node.traits.waits and previous.job.step_input is None
    is_same = (summary.attempt, summary.outcome) == (step.attempt, result.outcome)
    is_same &= result.outcome != "ok" or result.output == job.outputs.get(step.node)
    return is_same and not (is_halfway and result.outcome == "ok")
