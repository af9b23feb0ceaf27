"""Work that must take few requests, since each request costs the broker and a role CPU time."""

from types import SimpleNamespace

import anyio
import pytest

from acpq.bus.layout import ENDINGS, EVENTS, OBJECTS
from acpq.bus.records import totals
from acpq.bus.shared_objects import delete_unheld, put_shared
from acpq.wire.events import EventBatch
from acpq.wire.run_events import LogEvent
from acpq.wire.sessions import Conversation
from acpq.wire.totals import RunEnding
from acpq_worker.agents.session import AgentSession
from acpq_worker.agents.terminals import Terminals
from acpq_worker.jobs import event_writer
from tests.rig.traffic import traffic
from tests.rig.waiting import eventually
from tests.system.facts import store_of

pytestmark = pytest.mark.anyio


async def test_many_endings_are_counted_in_a_few_requests_and_only_as_far_as_asked(cluster):
    async with store_of(cluster) as store:
        for number in range(40):
            await store.write(ENDINGS, f"r{number}", RunEnding("completed", "flow"), "r")
        async with traffic(store) as seen:
            await totals.advance(store, 30)
        assert len([message for message in seen if ENDINGS.name in message.subject]) <= 4
        assert (await totals.read_totals(store)).runs == {"completed": 40}


async def test_an_event_shares_the_next_ones_write_but_does_not_wait_for_ever(cluster):
    async def batch_sizes():
        return [len(each.value.events) for each in await store.read_all(EVENTS, "r", EventBatch)]

    async with store_of(cluster) as store, anyio.create_task_group() as tasks:
        writer = event_writer.EventWriter(store, "r", "r.1")
        tasks.start_soon(writer.write_forever)
        writer.emit(LogEvent("first"), within=600)
        assert await batch_sizes() == []
        writer.emit(LogEvent("second"))
        writer.emit(LogEvent("third"), within=600)
        assert await eventually(batch_sizes) == [3]
        writer.emit(LogEvent("flushed"), within=600)
        await writer.flush()
        assert await batch_sizes() == [3, 1]
        tasks.cancel_scope.cancel()


async def test_a_sweep_reads_nothing_of_the_shared_files_that_are_in_use(cluster):
    async with store_of(cluster) as store:
        blobs = [await put_shared(store.objects, "holder", b"file %d" % n) for n in range(5)]
        async with traffic(store) as seen:
            await delete_unheld(store.js)
        asked = {message.subject for message in seen if OBJECTS.name in message.subject}
        assert asked == {f"$JS.API.STREAM.INFO.{OBJECTS.name}"}
        assert await store.objects.get(blobs[0]) == b"file 0"


async def test_a_handler_that_raises_does_not_end_the_connection(cluster):
    numbers = []
    async with (
        store_of(cluster) as store,
        store.connection.subscribed("numbers", lambda message: numbers.append(int(message.data))),
    ):
        for body in (b"1", b"no number", b"2"):
            await store.connection.publish("numbers", body)
        await eventually(lambda: numbers == [1, 2])


async def test_what_an_agent_says_just_before_its_session_ends_is_stored(cluster):
    async with store_of(cluster) as store, anyio.create_task_group() as tasks:
        process, terminals = SimpleNamespace(keys=()), Terminals(None, tasks, "/", {})
        session = AgentSession(process, "theirs", Conversation("ours"), terminals, ())
        session.is_in_use = False
        session.keep_strays(store, "ours", tasks)
        await session.on_update({"update": {"sessionUpdate": "plan", "entries": []}})
        await session.end()
        (batch,) = await store.read_all(EVENTS, "ours", EventBatch)
        assert [event.type for event in batch.value.events] == ["stray_update"]
