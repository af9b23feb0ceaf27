"""A connection leaves a broker that is of no more use, with no help from the broker."""

import signal

import anyio
import pytest

from acpq.bus.consumers import open_reader
from acpq.bus.layout import EVENTS
from acpq.bus.store import open_store
from tests.rig.namespace import rerun_isolated
from tests.rig.network import Network
from tests.rig.secured import SecuredCluster
from tests.rig.waiting import eventually, is_frozen


@pytest.mark.parametrize("fault", ["split from the others", "frozen"])
def test_a_reader_and_a_writer_go_on_without_their_broker(fault, request, tmp_path, nats_server):
    if rerun_isolated(request, "iproute2", "nftables"):
        return
    with Network(tmp_path) as network:
        hosts = [network.host(f"broker-{n}") for n in (1, 2, 3)]
        with SecuredCluster(tmp_path, nats_server, hosts=hosts) as cluster:
            anyio.run(_write_and_read, cluster, fault)


async def _write_and_read(cluster, fault):
    async with (
        open_store(cluster.address("coordinator"), "test", retry_for=90),
        open_store(cluster.address("worker"), "test", retry_for=90) as store,
        open_reader(store.js, EVENTS, "log") as reader,
    ):
        sequence = await store.js.append(EVENTS, "log", b"before")
        assert (await reader.next(follow=True)).body == b"before"
        ours = store.connection._client.connected_url.hostname
        (broker,) = [broker for broker in cluster.brokers if broker.host.address == ours]
        if fault == "frozen":
            broker.process.send_signal(signal.SIGSTOP)
            # Its threads go on serving until one of them is scheduled to take the signal.
            await eventually(lambda: is_frozen(broker.process.pid))
        else:
            broker.host.cut_off(*(other.host for other in cluster.brokers if other is not broker))
        await store.js.append(EVENTS, "log", b"after", expected=sequence)
        while (stored := await reader.next(follow=True)) is None:
            pass
        assert stored.body == b"after"
        assert await reader.next(follow=False) is None
        assert store.connection._client.connected_url.hostname != ours
