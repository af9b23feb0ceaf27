"""Inline steps: compute steps that a worker runs in one job, with no coordinator between them.

The worker saves each result in the job's claim before it starts the next step, so a crash or a
cancel loses none.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from acpq.rules.routing import route
from acpq.wire.events import EventBatch, StoredEvent
from acpq.wire.graph import ForkEdge, Graph, Node, targets
from acpq.wire.jobs import InlineStep, Job, JobResult, StepRef, StepSummary
from acpq.wire.run_events import StepQueuedEvent, StepStartedEvent
from acpq.wire.runs import AttemptFinished

# Each write of the claim repeats the results so far, so their number and size are limited.
MOST_STEPS = 32
_MOST_CHARACTERS = 16_000


def inline_nodes(graph: Graph, first: str, join: str | None) -> dict[str, Node]:
    """The nodes that a job which begins at `first` may run inline."""
    nodes: dict[str, Node] = {}
    reached = [graph.nodes[first]] if _may_run_inline(graph.nodes[first]) else []
    for node in reached:
        for name in [] if isinstance(node.edge, ForkEdge) else targets(node.edge):
            is_new = name not in nodes and name != join and len(nodes) < MOST_STEPS
            if is_new and _may_run_inline(graph.nodes[name]):
                reached.append(nodes.setdefault(name, graph.nodes[name]))
    return nodes


def _may_run_inline(node: Node) -> bool:
    return node.traits.is_pure and not (node.limit or node.placement or node.forks_worktrees)


def next_job(job: Job, result: JobResult, done: Sequence[InlineStep]) -> Job | None:
    """The job at its next step, unless a coordinator must decide what follows this result."""
    if len(done) >= MOST_STEPS or result.outcome != "ok" or result.output is None:
        return None
    values = (f"{each.result.output}{each.result.module_state or ''}" for each in done)
    if sum(map(len, values)) > _MOST_CHARACTERS:
        return None
    step = job.step
    following = route(job.node, result, step.attempt)
    if not isinstance(following, str) or (node := job.inline_nodes.get(following)) is None:
        return None
    return replace(
        job,
        key=f"{job.key.rpartition(':')[0]}:{step.ordinal + 1}",
        step=StepRef(step.branch, step.ordinal + 1, following, 1, step.label),
        node=node,
        timeout=job.options.step_timeout if node.timeout is None else node.timeout,
        attempts=node.attempts or job.options.attempts,
        outputs=job.outputs | {step.node: result.output},
        results=job.results | {step.node: StepSummary("ok", attempt=step.attempt)},
        visits=job.visits | {step.node: job.visits.get(step.node, 0) + 1},
        branches=None,
    )


def events_of(job: str, queue: str, done: Sequence[InlineStep]) -> EventBatch:
    """The job's first batch of events. A worker and a coordinator may both write it."""
    events: list[StoredEvent] = []
    for each in done:
        result = each.result
        assert result.start is not None
        assert result.started
        assert result.ended
        events += [
            StepStartedEvent.from_data(result.start).at(result.started, each.step),
            AttemptFinished(each.step, result, final=True).event().at(result.ended, each.step),
            StepQueuedEvent("compute", queue).at(result.ended, each.next),
        ]
    return EventBatch(job, 0, events)
