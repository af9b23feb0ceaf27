"""The cluster at a glance, kept up to date while a page is open."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from zoneinfo import ZoneInfo

import anyio
import msgspec

from acpq.client.client import reader_of
from acpq.errors import AcpqError
from acpq.history.conditions import STOPS_ALL_WORK
from acpq.history.cost_history import CostHistory
from acpq.history.survey import ceiling_uses, cluster_condition
from acpq.history.views import Approval, Condition, WorkerView
from acpq.rules.schedules import check_zone
from acpq_cli.dashboard.questions import shown_approvals
from acpq_cli.dashboard.reconnecting import ReconnectingClient
from acpq_cli.dashboard.run_index import RunIndex
from acpq_cli.dashboard.spending import SUMMED_SECONDS, buckets, spending

_POLL_SECONDS = 1.0
_WANTED_SECONDS = 3.0
_STALE_SECONDS = 10.0
_STALE = "the cluster is slow to answer"


class Fleet:
    def __init__(self, connection: ReconnectingClient) -> None:
        self.json = b""  # the latest picture
        self.runs = RunIndex()
        self._connection = connection
        self._costs = CostHistory()
        self._workers: list[WorkerView] = []
        self._error: str | None = None
        self._polling_since = math.inf
        self._wanted = -math.inf
        self._woken = anyio.Event()

    @property
    def problem(self) -> str | None:
        """Why the picture may be out of date. A frozen broker keeps its connections open."""
        is_stale = time.monotonic() - self._polling_since > _STALE_SECONDS
        return self._error or (_STALE if is_stale else None)

    def want(self) -> None:
        """Call repeatedly while a page is open, to keep the polling going."""
        if not self._is_wanted:
            self.refresh()
        self._wanted = time.monotonic()

    def refresh(self) -> None:
        self._woken.set()

    def find_workers(self, words: str, limit: int) -> dict[str, Any]:
        """Those that are not well come first, and those that have left in order come last."""
        words = words.casefold().strip()
        found = [
            worker
            for worker in self._workers
            if words
            in f"{worker.id} {worker.name} {worker.condition.label} {worker.places}".casefold()
        ]
        found.sort(key=lambda each: (each.condition.level == "ok", each.state == "gone", each.name))
        return {"workers": found[:limit], "total": len(found)}

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._read_for_searches)
            while True:
                self._woken = anyio.Event()
                self._polling_since = time.monotonic()
                try:
                    await self._poll()
                    self._error = None
                except AcpqError as error:
                    self._error = str(error)
                took, self._polling_since = time.monotonic() - self._polling_since, math.inf
                if not (self.runs.is_counted or self._error):
                    continue
                # Pause longer after a slow poll, to limit the load on the broker.
                pause = min(max(_POLL_SECONDS, 3 * took), 5.0)
                with anyio.move_on_after(_POLL_SECONDS if self._error else pause):
                    await self._woken.wait()
                if not self._is_wanted:
                    self.json = b""
                    await self._woken.wait()

    @property
    def _is_wanted(self) -> bool:
        return time.monotonic() - self._wanted < _WANTED_SECONDS

    async def _read_for_searches(self) -> None:
        while True:
            await self.runs.search_wanted.wait()
            with suppress(AcpqError):
                await self.runs.read_rest(reader_of(self._connection.client))
            self.runs.search_wanted = anyio.Event()

    async def _poll(self) -> None:
        client, now = self._connection.client, time.time()
        reader, since = reader_of(client), now - SUMMED_SECONDS
        await self.runs.poll(reader)
        intervals = await self._costs.read(reader.store, since)
        uses = await ceiling_uses(reader.store, self._costs, now)
        approvals, loops = await client.approvals.list(), await client.loops.list()
        self._workers = await client.workers()
        condition = await cluster_condition(
            reader,
            self._costs,
            workers=self._workers,
            approvals=approvals,
            loop_conditions=[(loop.condition, loop.ended_at) for loop in loops],
        )
        self.json = msgspec.json.encode(
            {
                **self.runs.digest(),
                "condition": condition,
                "outages": [each for each in condition.findings if each.code in STOPS_ALL_WORK],
                "waiting": waiting_count(approvals, condition),
                "buckets": buckets(intervals, self.runs.completed, self.runs.failed, since),
                "spending": spending(intervals, uses, ZoneInfo(check_zone(None)), now),
                "approvals": shown_approvals(approvals),
                "names": {each.run_id: self.runs.name_of(each.run_id) for each in approvals},
                "loops": loops,
                # A thousand workers would be too much to send every second.
                "workers": {
                    "counts": Counter(worker.condition.label for worker in self._workers),
                    "busy": sum(worker.busy for worker in self._workers),
                    "slots": sum(each.slots for each in self._workers if each.state != "gone"),
                },
            }
        )


def waiting_count(approvals: Sequence[Approval], condition: Condition) -> int:
    """How many things need a person. A login is both an approval and a problem, and counts once."""
    problems = (each for each in condition.findings if each.level == "problem")
    logins = ("needs_login", "needs_credits")
    return len(approvals) + sum(each.code not in logins for each in problems)
