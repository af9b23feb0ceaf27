"""Queues' names are stored in journals and name the broker's consumers, so they cannot change."""

import pytest

from acpq.util.ids import derived_id
from acpq.wire.options import Place
from acpq.wire.queues import AgentQueue, QueueName

GPU = Place("pool", "gpu")


def test_names_are_spelled_as_they_are_stored():
    assert str(QueueName.of_place(GPU)) == "pool-gpu-main"
    assert str(QueueName.of_place(GPU, bulk=True)) == "pool-gpu-bulk"
    assert str(QueueName.of_worker("host-1-random")) == "worker-host-1"
    assert str(QueueName.of_worker("host-1-random", bulk=True)) == "worker-host-1-bulk"
    assert AgentQueue(GPU, "codex", bulk=False).queue == f"pool-gpu-main-{derived_id('codex')}"


@pytest.mark.parametrize("bulk", [False, True])
@pytest.mark.parametrize("name", ["gpu", "main", "a-bulk", "a-main-abcdefghijkl", "worker-1"])
def test_a_name_is_read_back_whatever_its_place_is_called(name, bulk):
    for queue in (
        QueueName("pool", name, bulk),
        QueueName("workspace", name, bulk, derived_id("codex")),
        QueueName.of_worker("host-1-random", bulk=bulk),
    ):
        assert QueueName.parse(str(queue)) == queue
