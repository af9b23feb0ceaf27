"""A run's journal, read back."""

from typing import NamedTuple

from msgspec import Struct

from acpq.bus.layout import JOURNAL
from acpq.bus.records.heads import read_head
from acpq.bus.store import Store
from acpq.errors import NotFoundError
from acpq.wire.graph import Node
from acpq.wire.messages import run_journal
from acpq.wire.runs import (
    AttemptFinished,
    BranchMoved,
    BranchOpened,
    BranchPosition,
    RunAccepted,
    RunHead,
    RunRecord,
    RunSpec,
)
from acpq.wire.values import Value


class _HistoryEntry(Struct):
    time: float
    head: RunHead
    records: list[RunRecord] = []


class RunHistory(NamedTuple):
    spec: RunSpec
    head: RunHead
    updated: float
    finished: list[AttemptFinished]
    branches: dict[str, BranchOpened]
    positions: dict[str, BranchPosition]

    def node(self, branch: str, name: str) -> Node:
        return self.spec.program.graphs[self.branches[branch].graph].nodes[name]

    def is_in_subflow(self, branch: str) -> bool:
        opened = self.branches[branch]
        return opened.parent is not None and (not opened.join or self.is_in_subflow(opened.parent))

    def outputs(self) -> dict[str, Value]:
        """Each node's latest output. Among parallel branches, the last item's output wins."""
        latest = sorted(self.finished, key=lambda f: walking_order(f.step.branch, f.step.ordinal))
        return {
            finished.step.node: finished.result.output
            for finished in latest
            if finished.final and finished.result.output is not None
            if not self.is_in_subflow(finished.step.branch)
        }


def walking_order(branch: str, ordinal: int) -> tuple[int, ...]:
    """A key by which steps sort as they would run one at a time."""
    return (*map(int, branch.replace("/", ".").split(".") if branch else ()), ordinal)


async def read_history(store: Store, run: str) -> RunHistory:
    entries = [
        found.value for found in await store.read_all(JOURNAL, run_journal(run), _HistoryEntry)
    ]
    spec, finished = None, []
    branches: dict[str, BranchOpened] = {}
    positions: dict[str, BranchPosition] = {}
    for record in (record for entry in entries for record in entry.records):
        match record:
            case BranchMoved():
                positions[record.branch] = record.to
            case AttemptFinished():
                finished.append(record)
            case BranchOpened():
                branches[record.branch] = record
            case RunAccepted():
                spec = record.spec
    if spec is None or entries[-1].head.cleaned:
        raise no_such_run(run, is_cleaned=bool(entries) and entries[-1].head.cleaned)
    return RunHistory(spec, entries[-1].head, entries[-1].time, finished, branches, positions)


async def existing_head(store: Store, run: str) -> tuple[RunHead, float]:
    """Like `read_head`, but raises unless the run was accepted and has not been cleaned."""
    found = await read_head(store, run)
    if found is None or found[0].cleaned or not found[0].kind:
        raise no_such_run(run, is_cleaned=found is not None and found[0].cleaned)
    return found


async def read_spec(store: Store, run: str) -> RunSpec:
    """The run's spec, read without the rest of the journal."""
    after = 0
    while stored := await store.js.first(JOURNAL, run_journal(run), after):
        after = stored.sequence
        for record in (await store.decode(stored, _HistoryEntry)).records:
            if isinstance(record, RunAccepted):
                return record.spec
    raise no_such_run(run, is_cleaned=after > 0)


def no_such_run(run: str, *, is_cleaned: bool = False) -> NotFoundError:
    if is_cleaned:
        return NotFoundError(f"the run {run} has ended and been cleaned; start another")
    return NotFoundError(f"there is no run {run!r}; see `acpq runs list`")
