"""Fair turns: a run has only a few of its branches' jobs waiting in a queue, and defers the rest.

The last job of each batch is *awaited*: the worker that pulls it says so, and the run then adds its
next batch at the back of the queue. Runs therefore take turns, and a run that is alone gets as many
slots as are free. Nobody needs to know how many slots or other runs there are.
"""

from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from acpq.wire.runs import AttemptFinished, BranchPosition, Working

# Larger batches cost fewer messages, and make a run that comes later wait longer.
BATCH = 4
# These follow the awaited job at once, so that the queue is not empty until the next batch comes.
_SPARE_JOBS = 1
# Small batches slow very quick steps down, and a large batch of such steps delays nobody for long.
_QUICK_BATCH = 32
_QUICK_SECONDS = 0.1
_QUICK_IN_A_ROW = 8


class QueuePacing(Struct, frozen=True):
    sent: dict[str, int] = {}  # by queue, the jobs that were sent since its last awaited job
    awaiting: frozenset[str] = frozenset()  # the queues that hold an awaited job
    deferred: dict[str, tuple[str, ...]] = {}  # by queue, the branches that wait, oldest first
    last_node: str = ""
    quick_in_a_row: int = 0  # the run's latest attempts, if all were quick and of that node

    def has_room(self, queue: str) -> bool:
        return queue not in self.awaiting or self.sent[queue] < _SPARE_JOBS

    def for_next_job(
        self, queue: str, node: str, other_busy_branches: int, *, was_deferred: bool
    ) -> Literal["deferred", "awaited"] | None:
        if not self.has_room(queue) or (queue in self.deferred and not was_deferred):
            return "deferred"
        is_quick = node == self.last_node and self.quick_in_a_row >= _QUICK_IN_A_ROW
        batch = _QUICK_BATCH if is_quick else BATCH
        # A run with fewer branches than a batch cannot crowd a queue.
        is_last = min(self.sent.get(queue, 0), other_busy_branches) >= batch - 1
        return "awaited" if is_last else None

    def after_attempt(self, finished: AttemptFinished) -> Self:
        node, started, ended = finished.step.node, finished.result.started, finished.result.ended
        is_quick = started is not None and ended is not None and ended - started < _QUICK_SECONDS
        earlier = self.quick_in_a_row if node == self.last_node else 0
        return replace(self, last_node=node, quick_in_a_row=earlier + 1 if is_quick else 0)

    def after_move(
        self, branch: str, was: BranchPosition | None, to: BranchPosition | None
    ) -> Self:
        old, new = (at if isinstance(at, Working) else None for at in (was, to))
        if old and new and (old.queue, old.pacing) == (new.queue, new.pacing):
            return self
        sent, awaiting, deferred = self.sent, self.awaiting, self.deferred
        if old and old.pacing == "awaited":
            awaiting -= {old.queue}
        elif old and old.pacing == "deferred":
            waiting = deferred[old.queue]
            position = waiting.index(branch)
            deferred = deferred | {old.queue: waiting[:position] + waiting[position + 1 :]}
            if not deferred[old.queue]:
                del deferred[old.queue]
        if new and new.pacing == "deferred":
            deferred = deferred | {new.queue: (*deferred.get(new.queue, ()), branch)}
        elif new and new.pacing == "awaited":
            sent, awaiting = sent | {new.queue: 0}, awaiting | {new.queue}
        elif new and (old is None or old.pacing == "deferred"):
            sent = sent | {new.queue: sent.get(new.queue, 0) + 1}
        return replace(self, sent=sent, awaiting=awaiting, deferred=deferred)
