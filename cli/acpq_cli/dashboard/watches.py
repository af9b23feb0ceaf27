"""Following the runs that pages show. Pages on one run share one reader."""

import logging
import time
from contextlib import aclosing
from typing import Any

import anyio
from anyio.abc import TaskGroup

from acpq.bus.records.presets import read_messages
from acpq.client.client import Client, reader_of
from acpq.client.runs.handle import RunHandle
from acpq.errors import AcpqError, NotFoundError, UsageError
from acpq.util.ids import retry_id
from acpq.wire.presets import GiveGuidance, OperatorMessage
from acpq_cli.dashboard.questions import shown_approvals
from acpq_cli.dashboard.reconnecting import ReconnectingClient
from acpq_cli.dashboard.role_loops import GuidanceRow
from acpq_cli.dashboard.timeline import RunTimeline

_KEPT_SECONDS = 60.0
_LOOK_SECONDS = 0.5
_QUIET_SECONDS = 2.0
_SHOWN_ROLE_LOOPS = 20

log = logging.getLogger("acpq.dashboard")


class RunWatch:
    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.timeline = RunTimeline()
        self.facts: dict[str, Any] = {}  # empty until the events so far are read
        self.missing: str | None = None  # why the run cannot be shown
        self.wanted = time.monotonic()
        # why the run waits, keyed by the cursor at the time
        self._reasons: dict[int, list[str]] = {}
        self._origin = ""  # the run that names a role loop's messages
        self._messages: list[OperatorMessage] = []

    async def follow(self, client: Client) -> None:
        handle = await client.run(self.run_id)
        graphs = await handle.graphs()
        await self._read(handle, False)
        async with anyio.create_task_group() as tasks:
            if not self.timeline.is_over:
                tasks.start_soon(self._read, handle, True)
                tasks.start_soon(self._explain, handle)
            while True:
                run = await handle.summary()
                guidance = await self._guidance(client) if run.kind == "preset" else []
                role_loops = list(self.timeline.role_loops.values())[-_SHOWN_ROLE_LOOPS:]
                approvals = [] if run.is_final else await client.approvals.list(run.run_id)
                self.facts = {
                    "run": run,
                    "graphs": graphs,
                    "approvals": shown_approvals(approvals),
                    "retriedAs": await _retry_of(client, run.run_id) if run.is_final else None,
                    "roleLoops": [loop.shown() for loop in role_loops],
                    "guidance": guidance,
                    "files": self.timeline.files,
                    "waiting": run.waiting or self._reasons.get(self.timeline.cursor, []),
                }
                await anyio.sleep(_LOOK_SECONDS * (4 if run.is_final else 1))

    async def _guidance(self, client: Client) -> list[GuidanceRow]:
        if (loop := self.timeline.role_loops.get("")) is None:
            return []
        if not self._origin:
            status = await (await client.presets.get(await client.run(self.run_id))).current_state()
            self._origin = status.state.origin
        store = reader_of(client).store
        self._messages += await read_messages(store, self._origin, len(self._messages))
        numbered = enumerate(self._messages, 1)
        return loop.deliveries(
            {at: each.text for at, each in numbered if isinstance(each, GiveGuidance) and each.text}
        )

    async def _explain(self, handle: RunHandle) -> None:
        """Find out why a run waits.

        That reads the whole journal, so wait until the run is quiet.
        """
        while not self.timeline.is_over:
            cursor, steps = self.timeline.cursor, self.timeline.steps
            await anyio.sleep(_QUIET_SECONDS)
            is_queued = not steps or any(step.state == "queued" for step in steps)
            if is_queued and cursor == self.timeline.cursor:
                self._reasons = {cursor: (await handle.show(steps=False)).waiting}

    async def _read(self, handle: RunHandle, follow: bool) -> None:
        async with aclosing(handle.batches(self.timeline.cursor, follow=follow)) as batches:
            async for batch in batches:
                for event in batch:
                    self.timeline.see(event)


class RunWatches:
    def __init__(self, connection: ReconnectingClient, tasks: TaskGroup) -> None:
        self._connection = connection
        self._tasks = tasks
        self._watches: dict[str, RunWatch] = {}

    def want(self, run_id: str) -> RunWatch:
        """Call repeatedly while a page shows the run, to keep following it."""
        if (watch := self._watches.get(run_id)) is None:
            watch = self._watches[run_id] = RunWatch(run_id)
            self._tasks.start_soon(self._keep, watch)
        watch.wanted = time.monotonic()
        return watch

    async def _keep(self, watch: RunWatch) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._follow, watch)
            while (left := watch.wanted + _KEPT_SECONDS - time.monotonic()) > 0:  # noqa: ASYNC110
                await anyio.sleep(left)
            del self._watches[watch.run_id]
            tasks.cancel_scope.cancel()

    async def _follow(self, watch: RunWatch) -> None:
        while True:
            try:
                await watch.follow(self._connection.client)
            except* (NotFoundError, UsageError) as errors:
                # A loop announces a run just before it is accepted, so keep trying.
                watch.facts, watch.missing = {}, str(errors.exceptions[0])
            except* AcpqError as errors:
                log.info("cannot follow %r just now: %s", watch.run_id, errors.exceptions[0])
            except* Exception as errors:
                log.exception("cannot show %r", watch.run_id)
                fault = f"a fault in acpq: {errors.exceptions[0]!r}; use `acpq runs show`"
                watch.facts, watch.missing = {}, fault
            await anyio.sleep(2 * _LOOK_SECONDS)


async def _retry_of(client: Client, run_id: str) -> str | None:
    try:
        return (await client.run(retry_id(run_id))).run_id
    except NotFoundError:
        return None
