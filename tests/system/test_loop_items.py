"""A loop's items are each done once through crashes, and the loop leaves nothing behind."""

import math
import re

import anyio
import pytest

from acpq.bus.layout import ENDINGS, JOURNAL, NOTIFICATIONS, OBJECTS, STATE
from acpq.bus.records.cleaning import POLL_TOMBSTONES
from acpq.client.client import reader_of
from acpq.wire.notifications import Notification
from acpq_coordinator.loops.retention import clean_loops
from acpq_coordinator.retention import remove_tombstones
from tests.coordinator.loops.facts import eventually, prompts

pytestmark = pytest.mark.anyio

QUICK = {"ACPQ_LEASE": "1s", "ACPQ_KILL_GRACE": "0.1s"}


@pytest.mark.timeout(180)
async def test_each_item_is_done_once_whichever_role_dies(cluster):
    user = cluster.user
    each = """for n in 1 2 3 4; do echo '{"acpq": {}, "id": '$n'}'; done"""
    options = {"interval": "50ms", "max_active": 2, "detach": True, **user.options()}
    async with user.client() as client:
        store = client._link.store
        doomed = cluster.coordinator(wait=False, ACPQ_CRASH_AT="items.written:2", **QUICK)
        poller = cluster.worker(ACPQ_CRASH_AT="items.polled", **QUICK)
        handle = await client.loop("work", each=each, **options)
        assert await anyio.to_thread.run_sync(poller.wait, 60) == -9
        cluster.worker(ACPQ_LEASE="15s")
        assert await anyio.to_thread.run_sync(doomed.wait, 60) == -9
        for point in ("items.written:3", "coordinator.journalled:4"):
            doomed = cluster.coordinator(wait=False, ACPQ_CRASH_AT=point, **QUICK)
            assert await anyio.to_thread.run_sync(doomed.wait, 60) == -9
        for _ in range(2):
            cluster.coordinator(wait=False, **QUICK)
        done = await eventually(handle.show, lambda loop: loop.completed == 4)
        assert len((await client.clean()).cleaned) >= 4
        await eventually(handle.show, lambda loop: loop.ticks > done.ticks + 3)
        await handle.pause()
        loop = await eventually(handle.show, lambda loop: not loop.under_way)
        assert sorted(re.findall(r'"id": (\d)', "".join(prompts(user)))) == list("1234")
        assert (loop.runs, len(loop.history)) == (4, 4)

        await eventually(lambda: client.runs(kind="check"), lambda runs: not runs)
        poll = (await store.js.first(STATE, POLL_TOMBSTONES)).key.partition(".")[2]
        await remove_tombstones(store, POLL_TOMBSTONES, math.inf)
        await handle.remove()
        await clean_loops(store, math.inf)
        for stream, key in (
            (JOURNAL, f"run.{poll}"),
            (ENDINGS, poll),
            (STATE, f"*.{handle.loop_id}.*"),
            (OBJECTS, f"{handle.loop_id}.>"),
        ):
            assert await store.js.first(stream, key) is None


async def test_a_loop_takes_its_notifications_with_it(cluster):
    cluster.coordinator()
    cluster.worker()
    async with cluster.user.client() as client:
        store = reader_of(client).store
        options = {"interval": "50ms", "max": 1, "detach": True, **cluster.user.options()}
        handle = await client.loop("hello", **options)

        async def of_the_loop():
            posted = await store.read_all(NOTIFICATIONS, ">", Notification)
            return [
                each for each in posted if each.value.loop == handle.loop_id and not each.value.run
            ]

        await eventually(of_the_loop, bool)
        assert len((await client.clean()).cleaned) == 1
        await clean_loops(store, math.inf)
        assert await of_the_loop() == []
