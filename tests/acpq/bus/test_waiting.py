"""Waits end neither too early nor never. Only lower bounds are timed, which load cannot break."""

import time

import anyio
import pytest

from acpq.bus import connection, consumers
from acpq.bus.layout import EVENTS
from tests.system.facts import store_of

pytestmark = pytest.mark.anyio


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
