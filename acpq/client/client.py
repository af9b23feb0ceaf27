"""The client: starts runs, and finds them again."""

import logging
import os
from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from contextlib import AsyncExitStack, aclosing
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

import anyio.to_thread

from acpq.acp.content import Prompt
from acpq.bus.access import BrokerAddress
from acpq.bus.records import index
from acpq.bus.store import open_store
from acpq.client.connection import ClientConnection, Directory
from acpq.client.owners import owner_filter
from acpq.client.runs import starting
from acpq.client.runs.handle import RunHandle
from acpq.cluster import local
from acpq.cluster.address import address_of, configured_address, read_cluster_file
from acpq.config.home import Home
from acpq.config.options import RunOptions
from acpq.config.timing import Timing
from acpq.errors import UsageError
from acpq.history.journal import no_such_run
from acpq.history.reader import ClusterReader
from acpq.history.reports import summarize
from acpq.history.views import Condition, RunSummary, WorkerView
from acpq.util.durations import Duration, parse_duration
from acpq.util.ids import LENGTH, could_start_id
from acpq.wire.kinds import LISTED_RUN_KINDS
from acpq.wire.outcomes import RunStatus

if TYPE_CHECKING:
    from acpq.client.approvals import Approvals
    from acpq.client.backlog.handle import BacklogHandle
    from acpq.client.backlog.options import BacklogOptions
    from acpq.client.budget import Budget
    from acpq.client.costs import CostGrouping, CostReport
    from acpq.client.health import Health
    from acpq.client.loops.handle import LoopHandle
    from acpq.client.loops.options import LoopOptions
    from acpq.client.loops.registry import Loops
    from acpq.client.notifications import Notifications
    from acpq.client.presets.registry import Presets
    from acpq.client.runs.cleaning import CleanResult
    from acpq.client.sessions.registry import Sessions
    from acpq.flows.flow import Flow
    from acpq.history.changes import Change, ChangeFinder

_LEAST_RETRY_SECONDS = 15.0

log = logging.getLogger("acpq")


class Client:
    """A connection to a cluster, for use as `async with Client() as client`.

    `url` and `cluster` (a cluster file) stand in for `ACPQ_URL` and `ACPQ_CLUSTER`. With none of
    these it is the local cluster under `home`, which is started if need be.
    `on_notice` is told what a person should know, such as why a run waits.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        cluster: str | os.PathLike[str] | None = None,
        home: str | os.PathLike[str] | None = None,
        on_notice: Callable[[str], None] = log.warning,
    ) -> None:
        if url and cluster:
            raise UsageError("both url= and cluster= name a cluster; keep one")
        given = read_cluster_file(os.fspath(cluster), "cluster=") if cluster else None
        self._address = given or (
            address_of(url) if url else configured_address(has_own_home=bool(home))
        )
        self._home = Home(Path(home)) if home else Home.current()
        self._on_notice = on_notice
        self._stack = AsyncExitStack()
        self._open_link: ClientConnection | None = None
        self._change_finder: ChangeFinder | None = None

    async def __aenter__(self) -> Self:
        retry_for = max(2 * Timing.from_environment().lease, _LEAST_RETRY_SECONDS)
        async with AsyncExitStack() as stack:
            address, secret = self._address, None
            if address is None:
                attached = local.attach(self._home)
                endpoint = await anyio.to_thread.run_sync(stack.enter_context, attached)
                address, secret = BrokerAddress((endpoint.url,), endpoint.token), endpoint.token
            store = await stack.enter_async_context(open_store(address, "acpq client", retry_for))
            self._open_link = ClientConnection(store, self._home, secret, self._on_notice)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._open_link.background_tasks if self._open_link else ():
            task.cancel()
        self._open_link = self._change_finder = None
        await self._stack.aclose()

    @property
    def _link(self) -> ClientConnection:
        if self._open_link is None:
            raise UsageError("the client is not open; use `async with acpq.Client() as client`")
        return self._open_link

    @property
    def is_connected(self) -> bool:
        """Whether the broker is there just now. The client reconnects by itself."""
        return self._open_link is not None and self._open_link.store.connection.is_connected

    @property
    def sessions(self) -> "Sessions":
        from acpq.client.sessions.registry import Sessions

        return Sessions(self._link)

    @property
    def approvals(self) -> "Approvals":
        from acpq.client.approvals import Approvals

        return Approvals(self._link)

    @property
    def budget(self) -> "Budget":
        from acpq.client.budget import Budget

        return Budget(self._link)

    @property
    def loops(self) -> "Loops":
        from acpq.client.loops.registry import Loops

        return Loops(self._link)

    @property
    def notifications(self) -> "Notifications":
        from acpq.client.notifications import Notifications

        return Notifications(self._link)

    @property
    def presets(self) -> "Presets":
        from acpq.client.presets.registry import Presets

        return Presets(self._link)

    async def exec(
        self, prompt: Prompt, *, name: str | None = None, **options: Unpack[RunOptions]
    ) -> RunHandle:
        """Run one prompt in a throwaway session. Returns once the run is accepted."""
        return await starting.start_prompt(self._link, prompt, options, name=name)

    async def compare(
        self,
        agents: Sequence[str],
        prompt: Prompt,
        *,
        name: str | None = None,
        **options: Unpack[RunOptions],
    ) -> list[RunHandle]:
        """Start a run for each agent, in its own worktree and with an equal share of the budget."""
        from acpq.client.runs.comparing import start_comparison

        return await start_comparison(self._link, agents, prompt, options, name)

    async def session(
        self, prompt: Prompt, *, name: str | None = None, **options: Unpack[RunOptions]
    ) -> RunHandle:
        """Queue a turn in the saved session of this agent, directory and name, or in a new one."""
        session, _ = await self.sessions.ensure(name, **options)
        return await session.prompt(prompt, **options)

    async def submit(
        self,
        flow: "Flow | str | os.PathLike[str]",
        input: object = None,  # noqa: A002
        *,
        name: str | None = None,
        **options: Unpack[RunOptions],
    ) -> RunHandle:
        """Run a flow, given as its file or as an object that is defined at the top of one."""
        return await starting.start_flow(
            self._link, flow, {} if input is None else input, options, name
        )

    async def loop(
        self, prompt: Prompt | None = None, **options: "Unpack[LoopOptions]"
    ) -> "LoopHandle":
        """Run a prompt or a `flow` on a schedule: while this client is open, or with `detach`,
        until the loop ends. The same `name` again updates that loop."""
        return await self.loops.define(prompt, **options)

    async def backlog(self, **options: "Unpack[BacklogOptions]") -> "BacklogHandle":
        """Work through the tickets with a `label`, or in a `folder`: once, or on a schedule."""
        from acpq.client.backlog.starting import start_backlog

        return await start_backlog(self._link, options)

    async def retry(
        self,
        run_id: str,
        *,
        from_node: str | None = None,
        flow: "Flow | str | os.PathLike[str] | None" = None,
        name: str | None = None,
        **options: Unpack[RunOptions],
    ) -> RunHandle:
        """Start a run that goes on from where this one failed, and keeps what it had finished.

        The new run has the earlier run's options, except for those given here.
        """
        run = await self.run(run_id)
        return await starting.start_retry(self._link, run.run_id, from_node, flow, options, name)

    async def continue_run(
        self,
        run_id: str,
        prompt: Prompt,
        *,
        item: str | int | None = None,
        name: str | None = None,
        **options: Unpack[RunOptions],
    ) -> RunHandle:
        """Start a run that takes one more turn in this finished run's conversation and worktree.

        `item` chooses a fork's branch. The options are the earlier run's, except for those given.
        """
        from acpq.client.runs.continuing import start_continuation

        run, key = await self.run(run_id), None if item is None else str(item)
        return await start_continuation(self._link, run.run_id, prompt, key, name, options)

    async def run(self, run_id: str) -> RunHandle:
        """The run with this id, or with this unique prefix of its id."""
        if not could_start_id(run_id):
            raise no_such_run(run_id)
        found = [run_id]
        if len(run_id) < LENGTH:
            found = await index.starting_with(self._link.store, run_id, most=2)
        if len(found) > 1:
            raise UsageError(f"several runs start with {run_id}; give more of the id")
        handle = RunHandle(self._link, found[0] if found else run_id)
        await handle.summary()
        return handle

    async def runs(
        self,
        *,
        limit: int | None = 50,
        status: Collection[RunStatus] = (),
        kind: Collection[str] = LISTED_RUN_KINDS,
        name: str | None = None,
        agent: str | None = None,
        cwd: Directory = None,
        session_id: str | None = None,
        since: datetime | None = None,
        mine: bool = False,
        owner: str | None = None,
    ) -> list[RunSummary]:
        """The newest runs that pass all the filters. `name` is looked for within a run's name."""
        link, under = self._link, cwd and os.path.realpath(cwd)  # noqa: ASYNC240
        owners = owner_filter(link, mine=mine, owner=owner)
        found: list[RunSummary] = []
        async with aclosing(index.newest_first(link.store)) as runs:
            async for run in runs:
                if len(found) == limit:
                    break
                if (last := await link.head(run)) is None or (head := last[0]).cleaned:
                    continue
                if since and head.created < since.timestamp():
                    break
                if (
                    head.kind in (kind or [head.kind])
                    and (name or "").casefold() in head.name.casefold()
                    and agent in (None, head.agent)
                    and owners.matches(head.owner)
                    and session_id in (None, head.session)
                    and (not under or Path(head.cwd).is_relative_to(under))
                ):
                    summary = await summarize(link, run, *last)
                    if not status or summary.status in status:
                        found.append(summary)
        return found

    async def each_run(self) -> AsyncGenerator[RunSummary]:
        """Every stored run of every kind, newest first, read as it is asked for."""
        link = self._link
        async with aclosing(index.newest_first(link.store)) as runs:
            async for run in runs:
                if (last := await link.head(run)) and not last[0].cleaned:
                    yield await summarize(link, run, *last)

    async def changes(self, run_id: str | None = None) -> "list[Change]":
        """The changes that wait for a decision, oldest first. Or one run's, decided or not."""
        from acpq.history.changes import ChangeFinder

        finder = self._change_finder = self._change_finder or ChangeFinder(self._link.store)
        if run_id is None:
            return await finder.waiting()
        return await finder.of_run((await self.run(run_id)).run_id)

    async def clean(
        self,
        *run_ids: str,
        older_than: Duration = 0,
        dry_run: bool = False,
        force: bool = False,
        everyone: bool = False,
    ) -> "CleanResult":
        """Delete your finished runs: those named, or else all. `spared` says why any were kept.

        With `everyone`, other owners' runs are deleted too.
        """
        from acpq.client.runs.cleaning import clean_runs

        named = [(await self.run(run_id)).run_id for run_id in run_ids]
        age = parse_duration(older_than, "older_than")
        return await clean_runs(
            self._link, named, age, dry_run=dry_run, force=force, everyone=everyone
        )

    async def cost(
        self, *, since: date | None = None, by: "CostGrouping" = "day", tz: str | None = None
    ) -> "CostReport":
        """What all runs have cost, cleaned ones included. By default, in the last 30 days."""
        from acpq.client.costs import report_cost

        return await report_cost(self._link.store, since, by, tz)

    async def health(self, seconds: float = 15.0) -> "Health":
        """Which broker this is, and whether a coordinator answers in that time."""
        from acpq.client.health import check_health

        return await check_health(self._link, seconds)

    async def condition(self) -> Condition:
        """All that is not well in the cluster, the worst first. Runs that ended are left out."""
        from acpq.client.health import check_condition

        return await check_condition(self._link)

    async def drain(self, *workers: str, wait: bool = False) -> list[str]:
        """Have workers, by id or name, finish their steps and exit. Gives their ids."""
        from acpq.client.draining import drain

        return await drain(self._link, workers, wait=wait)

    async def workers(self) -> list[WorkerView]:
        """Every worker that the cluster has heard from, those that are gone included."""
        from acpq.history.survey import worker_views

        return await worker_views(self._link.store)


def reader_of(client: Client) -> ClusterReader:
    """For acpq's own front ends, which read stored totals. It is no part of the public API."""
    return client._link
