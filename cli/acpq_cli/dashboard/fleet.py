"""The cluster at a glance, kept up to date while a page is open."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import aclosing, suppress
from typing import Any

import anyio
import msgspec

from acpq.errors import AcpqError, NotFoundError
from acpq.history.views import RunSummary
from acpq.wire.kinds import LISTED_RUN_KINDS
from acpq_cli.dashboard.reconnecting import ReconnectingClient

_DAYS_SUMMED = 31
_BUCKET_SECONDS = 900  # Every time zone's hours and days are made of these.
_LISTED = 50
_POLL_SECONDS = 1.0
_FIRST_READ_SECONDS = 0.2
_HEAD_START_SECONDS = 1.5  # Pause the read of older runs, so that the first page loads fast.
_WANTED_SECONDS = 3.0
_RECOUNT_SECONDS = 600.0  # Only a recount finds out which runs were cleaned.
_FAILED = ("failed", "timed_out")


class Fleet:
    def __init__(self, connection: ReconnectingClient) -> None:
        self.json = b""  # the latest picture
        self.problem: str | None = None  # why it may be out of date
        self._connection = connection
        self._runs: dict[str, RunSummary] = {}
        self._counted = -math.inf
        self._wanted = -math.inf
        self._has_begun = anyio.Event()
        self._woken = anyio.Event()

    def want(self) -> None:
        """Call repeatedly while a page is open, to keep the polling going."""
        if not self._is_wanted:
            self.refresh()
        self._wanted = time.monotonic()

    def refresh(self) -> None:
        self._woken.set()

    def forget(self, run_id: str) -> None:
        self._runs.pop(run_id, None)

    def search(self, words: str, statuses: list[str], limit: int) -> dict[str, Any]:
        words = words.casefold().strip()
        found = [
            run
            for run in self._newest_first()
            if run.status in statuses or not statuses
            if words in f"{run.run_id} {run.name} {run.agent} {run.cwd}".casefold()
        ]
        return {"runs": found[:limit], "total": len(found)}

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_counting)
            await self._has_begun.wait()
            while True:
                self._woken, began = anyio.Event(), time.monotonic()
                try:
                    await self._poll()
                    self.problem = None
                except AcpqError as error:
                    self.problem = str(error)
                # Pause longer after a slow poll, to limit the load on the broker.
                pause = min(max(_POLL_SECONDS, 3 * (time.monotonic() - began)), 5.0)
                with anyio.move_on_after(_POLL_SECONDS if self.problem else pause):
                    await self._woken.wait()
                if not self._is_wanted:
                    self.json = b""
                    await self._woken.wait()

    @property
    def _is_wanted(self) -> bool:
        return time.monotonic() - self._wanted < _WANTED_SECONDS

    async def _keep_counting(self) -> None:
        while True:
            is_due = self._is_wanted and time.monotonic() - self._counted > _RECOUNT_SECONDS
            if is_due or self._counted == -math.inf:
                with suppress(AcpqError):
                    await self._count()
                self._has_begun.set()
                self.refresh()
            await anyio.sleep(_POLL_SECONDS)

    async def _count(self) -> None:
        """Read all runs. The newest are shown meanwhile."""
        unseen, began = set(self._runs), time.monotonic()
        async with aclosing(self._connection.client.each_run()) as runs:
            async for run in runs:
                unseen.discard(run.run_id)
                self._runs.setdefault(run.run_id, run)
                if not self._has_begun.is_set() and time.monotonic() - began > _FIRST_READ_SECONDS:
                    self._has_begun.set()
                    await anyio.sleep(_HEAD_START_SECONDS)
        for run_id in unseen:
            self.forget(run_id)
        self._counted = time.monotonic()

    async def _poll(self) -> None:
        client, new = self._connection.client, {}
        unfinished = [run.run_id for run in self._runs.values() if not run.is_final]
        async with aclosing(client.each_run()) as runs:
            async for run in runs:
                if run.run_id in self._runs:
                    break
                new[run.run_id] = run
        self._runs |= new  # Add all or none, since the next poll stops at the first known run.
        for run_id in unfinished:
            try:
                self._runs[run_id] = await (await client.run(run_id)).summary()
            except NotFoundError:
                self.forget(run_id)
        approvals = await client.approvals.list()
        self.json = msgspec.json.encode(
            {
                **digest(self._newest_first(), time.time()),
                "isCounted": self._counted > -math.inf,
                "approvals": approvals,
                "names": {a.run_id: r.name for a in approvals if (r := self._runs.get(a.run_id))},
                "loops": await client.loops.list(),
                "workers": await client.workers(),
            }
        )

    def _newest_first(self) -> list[RunSummary]:
        shown = (run for run in self._runs.values() if run.kind in LISTED_RUN_KINDS)
        return sorted(shown, key=lambda run: run.created_at, reverse=True)


def digest(runs: list[RunSummary], now: float) -> dict[str, Any]:
    """What the overview shows of these runs, which come newest first."""
    active = [run for run in runs if not run.is_final]
    retried = {run.retry_of for run in runs}
    ended = sorted((r for r in runs if r.ended_at), key=lambda r: _time_of(r, now), reverse=True)
    failed = [run for run in ended if run.status in _FAILED and run.run_id not in retried]
    return {
        "total": len(runs),
        "active": sorted(active, key=lambda run: run.status == "queued")[:_LISTED],
        "counts": Counter(run.status for run in active),
        "failed": failed[:_LISTED],
        "finished": [run for run in ended if run.status not in _FAILED][:_LISTED],
        "buckets": _buckets(runs, now),
    }


def _buckets(runs: Iterable[RunSummary], now: float) -> list[list[float]]:
    """One row per quarter of an hour.

    The columns are: start, cost, completed runs, failed runs, runs whose cost is partly unknown,
    and the estimated part of the cost.
    """
    sums: dict[int, list[float]] = defaultdict(lambda: [0.0, 0, 0, 0, 0.0])
    for run in runs:
        if (when := _time_of(run, now)) > now - _DAYS_SUMMED * 86400:
            row = sums[int(when // _BUCKET_SECONDS * _BUCKET_SECONDS)]
            row[0] += run.usage.cost or 0
            row[1] += run.ok
            row[2] += run.status in _FAILED
            row[3] += run.usage.turns_without_cost > 0
            row[4] += run.usage.estimated_cost or 0
    return [[start, *row] for start, row in sorted(sums.items())]


def _time_of(run: RunSummary, now: float) -> float:
    return run.ended_at.timestamp() if run.ended_at else now
