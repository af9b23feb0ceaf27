"""Taking workers out of service."""

from collections.abc import Sequence

import anyio

from acpq.bus.records import heartbeats, signals
from acpq.client.connection import ClientConnection
from acpq.errors import NotFoundError, UsageError, suggest
from acpq.wire.workers import WorkerSignal

_POLL_SECONDS = 0.25


async def drain(link: ClientConnection, names: Sequence[str], *, wait: bool) -> list[str]:
    if link.local_secret:
        raise UsageError("the local cluster would start its worker again; use `acpq down`")
    store = link.store
    alive = await heartbeats.live_workers(store)
    known = {word for worker in alive for word in (worker.id, worker.name)}
    for name in names:
        if name not in known:
            advice = suggest(name, known) if known else "see `acpq workers`"
            raise NotFoundError(f"no worker {name!r} is running; {advice}")
    chosen = left = [worker for worker in alive if {worker.id, worker.name} & set(names)]
    while left:
        for worker in left:
            await signals.signal_worker(store, worker.id, WorkerSignal(drain=True))
        await anyio.sleep(_POLL_SECONDS)
        # A worker that its service manager has restarted has a new id, and is left alone.
        left = [
            report
            for worker in left
            if (report := await heartbeats.read_worker(store, worker.id))
            if report.id == worker.id and (wait or report.state == "serving")
        ]
    return [worker.id for worker in chosen]
