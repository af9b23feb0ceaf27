"""Events of many turns are written in groups, and none is lost when a group fails."""

import anyio
import pytest

from acpq.bus.access import BrokerAddress
from acpq.bus.grouping import syncs_batches_once
from acpq.bus.layout import EVENTS
from acpq.bus.records.events import open_events
from acpq.bus.store import open_store
from acpq.errors import StoreFullError
from acpq.wire.events import EventBatch, StoredEvent
from tests.rig.brokers import Broker

pytestmark = pytest.mark.anyio

WRITERS, ROUNDS = 30, 5


@pytest.fixture
def broker(tmp_path, nats_server):
    with Broker(tmp_path, nats_server) as started:
        yield started


@pytest.fixture
async def store(broker):
    async with open_store(BrokerAddress.parse(broker.url), "test") as opened:
        if not syncs_batches_once(opened.connection):
            pytest.skip("this broker gets no batches")
        yield opened


async def write(store, log):
    for number in range(ROUNDS):
        batch = EventBatch("writer", number, [StoredEvent("update", 0, {"n": number})])
        sequence = await store.write(EVENTS, log, batch, log)
        stored = await store.js.at(EVENTS, sequence)
        assert (stored.key, await store.decode(stored, EventBatch)) == (log, batch)


async def write_all(store, name):
    """Check that each log reads whole, and give the number of messages that came in a batch."""
    logs = [f"{name}{n}" for n in range(WRITERS)]
    before = (await store.js.state(EVENTS))["last_seq"]
    async with anyio.create_task_group() as tasks:
        for log in logs:
            tasks.start_soon(write, store, log)
    for log in logs:
        numbers = []
        async with open_events(store, log) as reader:
            while (events := await reader.next(follow=False)) is not None:
                numbers += [event.data["n"] for event in events]
        assert numbers == list(range(ROUNDS))
    last = (await store.js.state(EVENTS))["last_seq"]
    stored = [await store.js.at(EVENTS, sequence + 1) for sequence in range(before, last)]
    return sum("Nats-Batch-Id" in each.headers for each in stored)


async def test_a_stream_from_before_batches_takes_single_writes_until_it_is_updated(store, broker):
    await store.js.call(f"STREAM.UPDATE.{EVENTS.name}", EVENTS.config())
    assert await write_all(store, "before") == 0
    async with open_store(BrokerAddress.parse(broker.url), "test") as later:
        assert await write_all(later, "after") >= 8


@pytest.mark.parametrize("fault", ["broker killed", "message lost", "sender cancelled"])
async def test_a_batch_that_is_cut_short_is_written_singly(store, broker, monkeypatch, fault):
    publish, faults = store.connection.publish, []
    append, scopes = store._events.append, {}

    async def repeated_if_cancelled(key, body):
        with anyio.CancelScope() as scopes[anyio.get_current_task().id]:
            return await append(key, body)
        return await append(key, body)

    async def faulty(subject, body=b"", reply="", headers=None):
        if (headers or {}).get("Nats-Batch-Sequence") == "3" and not faults:
            faults.append(fault)
            if fault == "message lost":
                return
            if fault == "sender cancelled":
                scopes[anyio.get_current_task().id].cancel()
                await anyio.sleep_forever()
            broker.kill()
            broker.start()
        await publish(subject, body, reply, headers)

    monkeypatch.setattr(store.connection, "publish", faulty)
    monkeypatch.setattr(store._events, "append", repeated_if_cancelled)
    await write_all(store, "log")
    assert faults == [fault]


async def test_a_full_store_refuses_a_batch_by_name_and_keeps_what_it_confirmed(
    tmp_path, nats_server
):
    confirmed = {}

    async def write_without_end(log):
        for number in range(1000):
            text = f"{log} {number}".ljust(8000)
            confirmed[await store.write(EVENTS, log, text, log)] = text

    async def fill(log):
        with pytest.raises(StoreFullError):
            await write_without_end(log)

    with Broker(tmp_path, nats_server, max_file_store=2 << 20) as broker:
        async with open_store(BrokerAddress.parse(broker.url), "test") as store:
            async with anyio.create_task_group() as tasks:
                for number in range(WRITERS):
                    tasks.start_soon(fill, f"full{number}")
            assert len(confirmed) > WRITERS
            for sequence, text in confirmed.items():
                assert await store.decode(await store.js.at(EVENTS, sequence), str) == text
            await store.remove(EVENTS, "*")
            await write_all(store, "later")
