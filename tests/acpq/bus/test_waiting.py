"""Waits end neither too early nor never. Only lower bounds are timed, which load cannot break."""

import time

import anyio
import pytest

from acpq import Client
from acpq.bus import connection, consumers
from acpq.bus.layout import EVENTS
from acpq.history import waiting
from tests.rig.waiting import eventually
from tests.system.facts import store_of

pytestmark = pytest.mark.anyio

BUSY_AND_STUCK = """
    import time
    from acpq import Flow
    flow = Flow("two")
    @flow.compute
    def start(ctx): return 0
    @flow.action
    def busy(ctx):
        while True:
            print("working")
            time.sleep(0.1)
    @flow.action(pool="far")
    def stuck(ctx): return 0
    @flow.compute
    def join(ctx): return 0
    flow.parallel(start, to=[busy, stuck], join=join)
"""


async def test_a_log_counts_as_quiet_from_its_last_message_and_not_from_the_pull(cluster):
    async def write_late():
        await anyio.sleep(0.75 * consumers._READ_SECONDS)
        await store.js.append(EVENTS, "busy", b"late")

    async with (
        store_of(cluster) as store,
        consumers.open_reader(store.js, EVENTS, "busy") as reader,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(write_late)
        while await reader.next(follow=True) is None:
            pass
        heard = time.monotonic()
        assert await reader.next(follow=True) is None
        assert time.monotonic() - heard > 0.75 * consumers._READ_SECONDS


async def test_a_last_message_that_is_lost_with_the_connection_is_read_again(cluster):
    async with (
        store_of(cluster) as store,
        consumers.open_reader(store.js, EVENTS, "cut") as reader,
    ):
        await store.js.append(EVENTS, "cut", b"first")
        assert (await reader.next(follow=True)).body == b"first"
        await store.js.append(EVENTS, "cut", b"last")
        await eventually(lambda: reader._puller._arrived)
        reader._puller._arrived.clear()
        store.connection._changed()
        assert (await reader.next(follow=True)).body == b"last"


async def test_a_branch_that_waits_is_explained_while_another_writes(user, monkeypatch):
    monkeypatch.setattr(waiting, "_WHILE_BUSY_SECONDS", 0.1)
    monkeypatch.setattr(consumers, "_READ_SECONDS", 600)  # The log never counts as quiet.
    flow, notices = user.write("flow.py", BUSY_AND_STUCK), []
    async with Client(home=user.home, on_notice=notices.append) as client:
        handle = await client.submit(flow, **user.options())
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(handle.wait)
            try:
                await eventually(lambda: "no worker serves the pool far" in "".join(notices))
            finally:
                await handle.cancel()


async def test_each_unanswered_request_waits_its_own_time(cluster, monkeypatch):
    waits = []

    async def ask(after):
        await anyio.sleep(after)
        began = time.monotonic()
        with pytest.raises(connection.UnavailableError):
            await store.connection.request("silent")
        waits.append(time.monotonic() - began)

    monkeypatch.setattr(connection, "REQUEST_SECONDS", 1)
    async with (
        store_of(cluster) as store,
        store.connection.subscribed("silent", lambda _: None),
        anyio.create_task_group() as tasks,
    ):
        for after in (0, 0.2, 0.4):
            tasks.start_soon(ask, after)
    assert [wait > 0.99 for wait in waits] == [True] * 3
