"""The short chaos test, and proof that its power cut loses what was not synced."""

import anyio
import pytest

from acpq import NotFoundError
from tests.rig.namespace import rerun_isolated
from tests.rig.network import Network
from tests.rig.secured import SecuredCluster
from tests.rig.tools import ToolMissing
from tests.system.cluster.chaos.checker import violations
from tests.system.cluster.chaos.disks import cut_power, give_disks, require_disks
from tests.system.cluster.chaos.faults import BROKER_FAULTS, POWER_CUT, ROLE_FAULTS
from tests.system.cluster.chaos.history import read_history
from tests.system.cluster.chaos.trial import TOOLS, run_trial
from tests.system.cluster.chaos.workload import MIX

RUNS = 36


@pytest.fixture(autouse=True)
def _disks():
    try:
        require_disks()
    except ToolMissing as missing:
        pytest.skip(str(missing))


@pytest.mark.timeout(420)
def test_the_promises_hold_through_every_kind_of_fault(request, tmp_path, nats_server):
    if rerun_isolated(request, *TOOLS):
        return
    faults = run_trial(tmp_path, nats_server, seed=1, runs=RUNS, seconds=30, lease=5)
    history = read_history(tmp_path)
    assert violations(history) == []
    assert set(faults) == {*BROKER_FAULTS, POWER_CUT, *ROLE_FAULTS}
    kinds = history.kinds()
    assert set(kinds) == {*MIX, "tick"}
    assert kinds.total() - kinds["tick"] == RUNS


def test_a_power_cut_loses_an_accepted_run_only_without_syncing(request, tmp_path, nats_server):
    if rerun_isolated(request, "iproute2"):
        return

    async def submit(user):
        async with user.client() as client:
            return (await client.exec("hello", **user.options())).run_id

    async def is_stored(user, run):
        async with user.client() as client:
            try:
                await client.run(run)
            except NotFoundError:
                return False
            return True

    with Network(tmp_path) as network:
        for sync in (True, False):
            (directory := tmp_path / f"sync-{sync}").mkdir()
            hosts = [network.host(directory.name)]
            cluster = SecuredCluster(directory, nats_server, hosts=hosts, sync=sync)
            disks, (broker,) = give_disks(cluster), cluster.brokers
            with cluster:
                coordinator = cluster.coordinator().ready()
                run = anyio.run(submit, cluster.user)
                coordinator.kill()
                # A kill alone loses nothing, since the kernel still has the data.
                broker.kill()
                broker.start().ready()
                assert anyio.run(is_stored, cluster.user, run)

                cut_power(cluster.brokers, disks)
                broker.start().ready()
                coordinator.start().ready()
                assert anyio.run(is_stored, cluster.user, run) == sync
