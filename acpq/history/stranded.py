"""The runs whose jobs no worker can take, found without reading any journal."""

import time
from collections import defaultdict

from acpq.bus.layout import JOBS
from acpq.bus.records.claims import read_claim
from acpq.history.reader import ClusterReader
from acpq.history.waiting import is_obstacle, queue_reason, workers_for
from acpq.util.ids import derived_id
from acpq.wire.queues import QueueName
from acpq.wire.workers import WorkerHeartbeat

# A listing asks about each of its runs, and one look at the queues answers for all of them.
_REUSE_SECONDS = 1.0


async def unserved_jobs(reader: ClusterReader) -> dict[str, dict[str, str]]:
    """By run and by reason, the last job that is in a queue which no worker serves."""
    if reader.unserved and time.monotonic() - reader.unserved[0] < _REUSE_SECONDS:
        return reader.unserved[1]
    keys = [key.split(".") for key in await reader.store.js.keys(JOBS)]
    # A coordinator moves the jobs in the own queue of a worker that is gone.
    queues = {queue for queue in {key[0] for key in keys} if not QueueName.parse(queue).worker}
    alive = await workers_for(reader, queues)
    reasons = {queue: _reason(reader, alive, queue) for queue in queues}
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for queue, run, serial in sorted(keys, key=lambda key: int(key[2])):
        if reason := reasons.get(queue):
            found[run][reason] = f"{run}.{serial}"
    reader.unserved = time.monotonic(), dict(found)
    return reader.unserved[1]


async def why_stranded(reader: ClusterReader, run: str) -> list[str]:
    jobs = (await unserved_jobs(reader)).get(run, {})
    # A draining worker serves no queue, but finishes the jobs that it has claimed.
    return [reason for reason, job in jobs.items() if not await read_claim(reader.store, job)]


def _reason(reader: ClusterReader, alive: list[WorkerHeartbeat], queue: str) -> str | None:
    if (reason := queue_reason(reader, alive, queue, None)) is not None:
        return reason if is_obstacle(reason) else None
    if not (digest := QueueName.parse(queue).agent_digest):
        return None
    names = {derived_id(name): name for name in {n for worker in alive for n in worker.agents}}
    reason = queue_reason(reader, alive, queue, names.get(digest, "that a step needs"))
    return reason if reason and is_obstacle(reason) else None
