"""Each run is counted once, whoever counts and whatever is repeated."""

from contextlib import AsyncExitStack

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acpq.bus.access import BrokerAddress
from acpq.bus.layout import ENDINGS
from acpq.bus.records import totals
from acpq.bus.store import open_store
from acpq.wire.runs import RunHead
from acpq_coordinator.monitoring.cluster_stats import QueueDepth
from acpq_coordinator.monitoring.metrics import MOST_NAMED_QUEUES, by_label
from tests.coordinator.monitoring.scraping import free_port, is_ready, scrape, shows
from tests.rig.waiting import eventually

pytestmark = pytest.mark.anyio


def connected(cluster):
    return open_store(BrokerAddress.parse(cluster.broker.url), "test")


def ended(status):
    return RunHead(status, "exec", "", "", "", 0)


async def test_rivals_that_repeat_each_other_count_each_run_once(cluster, monkeypatch):
    async def count(store):
        for number in range(60):
            status = "completed" if number % 3 else "failed"
            await totals.record_ending(store, f"run{number}", ended(status))
            await totals.advance(store)

    async with AsyncExitStack() as stack:
        stores = [await stack.enter_async_context(connected(cluster)) for _ in range(3)]
        async with anyio.create_task_group() as rivals:
            for store in stores:
                rivals.start_soon(count, store)
        await totals.record_ending(store, "last", ended("cancelled"))
        await totals.forget_ending(store, "last", until=await store.now())
        await totals.record_ending(store, "last", ended("cancelled"))  # Its key is used again.
        await totals.forget_ending(store, "last", until=0)

        asked, request = [], store.connection.request
        monkeypatch.setattr(store.connection, "request", lambda *a: asked.append(a) or request(*a))
        runs = (await totals.read_totals(store)).runs
        assert runs == {"completed": 40, "failed": 20, "cancelled": 2}
        assert len(asked) == 3, "the totals, the stream's end, and the one ending between"


async def test_crashes_around_an_ending_and_cleaning_leave_the_total_right(cluster):
    user, port = cluster.user, free_port()
    async with user.client() as client, connected(cluster) as store:
        # With no worker, a cancel gives a run three entries. The last one ends it.
        doomed = cluster.coordinator(ACPQ_CRASH_AT="coordinator.journalled:3")
        handle = await client.exec("hello", **user.options())
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(handle.cancel)
            await eventually(lambda: doomed.poll() is not None)
            tasks.cancel_scope.cancel()
        assert (await handle.summary()).status == "cancelled"
        assert (await totals.read_totals(store)).runs == {}
        # The next one dies just after it has recorded the ending, which so comes a second time.
        successor = cluster.coordinator(ACPQ_CRASH_AT="coordinator.evented", wait=False)
        await eventually(lambda: successor.poll() is not None)
        assert [event.type async for event in handle.events()][-1] == "run_finished"
        cluster.coordinator("--metrics-port", port)
        counted = {"acpq_runs_total cancelled": 1, "acpq_runs_total completed": 0}
        await eventually(lambda: shows(port, counted))
        assert (await client.clean()).cleaned == [handle.run_id]
        other = free_port()
        cluster.coordinator("--metrics-port", other)
        await eventually(lambda: is_ready(other))
        await eventually(lambda: shows(other, counted) and shows(port, counted))
        assert (await store.js.state(ENDINGS))["last_seq"] == 1
    assert not [name for name in scrape(port) if name.startswith("acpq_jobs_total")]


@settings(max_examples=25)
@given(st.integers(0, 200), st.integers(0, 100), st.integers(0, 100))
def test_queue_labels_are_bounded_and_lose_no_job(pools, hosts, workers):
    counts = {"pool": pools, "host": hosts, "worker": workers}
    queues = {f"{k}-{n}": QueueDepth(2, 2, n) for k, count in counts.items() for n in range(count)}
    summed = by_label({**queues, "workspace-served": QueueDepth(1, 0, 0)})
    assert len(summed) <= MOST_NAMED_QUEUES + 4
    assert sum(backlog.waiting for backlog in summed.values()) == 2 * len(queues) + 1
    assert summed["hosts"] == (2 * hosts, 2 * hosts, max(hosts - 1, 0))
    assert summed["workspace-served"].waiting == 1
