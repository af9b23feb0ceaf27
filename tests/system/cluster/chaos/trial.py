"""Three brokers, three coordinators and four workers, each on a host of its own."""

import os
from contextlib import AsyncExitStack
from unittest import mock

import anyio

from acpq.bus.store import open_store
from tests.rig import tools
from tests.rig.network import Network
from tests.rig.secured import SecuredCluster
from tests.system.cluster.chaos.disks import give_disks
from tests.system.cluster.chaos.faults import BROKER_FAULTS, POWER_CUT, ROLE_FAULTS, Faults
from tests.system.cluster.chaos.workload import CLIENTS, Workload

TOOLS = ("iproute2", "nftables", "node", "esbuild")
_TICK_SECONDS = 4
_STALL_SECONDS = 150
_PROGRESS_SECONDS = 15


def run_trial(directory, binary, *, seed, runs, seconds, lease, power_cuts=True, sync=True):
    """Leaves its logs in the directory, and gives a count of the faults by kind."""
    programs = {
        "PATH": f"{tools.install('node')}{os.pathsep}{os.environ['PATH']}",
        "ACPQ_ESBUILD": str(tools.esbuild()),
    }
    with mock.patch.dict(os.environ, programs), Network(directory) as network:
        hosts = [network.host(f"broker-{n}") for n in (1, 2, 3)]
        cluster = SecuredCluster(directory, binary, hosts=hosts, sync=sync, ACPQ_LEASE=f"{lease}s")
        disks = give_disks(cluster) if power_cuts else []
        work = Workload(cluster.user, directory, seed, runs, seconds)
        with cluster:
            roles = {
                name: [start(host=network.host(f"{name}-{n}")) for n in range(1, count + 1)]
                for name, start, count in (
                    ("coordinator", cluster.coordinator, 3),
                    ("worker", cluster.worker, 4),
                )
            }
            for role in cluster.roles:
                role.ready()
            done = anyio.run(_play, cluster, roles, disks, work, seed, lease)
            for service in (*cluster.roles, *cluster.brokers):
                assert service.process.poll() is None, service.said()[-3000:]
    return done


async def _play(cluster, roles, disks, work, seed, lease):
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(cluster.user.client()) for _ in range(CLIENTS)]
        store = await stack.enter_async_context(open_store(cluster.address("client"), "faults"))
        faults = Faults(cluster, store, roles, disks, lease)
        async with anyio.create_task_group() as watching:
            working = anyio.CancelScope()
            watching.start_soon(_watch_progress, work, faults, working)
            async with anyio.create_task_group() as dealing:
                with working:
                    async with anyio.create_task_group() as tasks:
                        await tasks.start(work.run, clients, _TICK_SECONDS)
                        for deck in (BROKER_FAULTS + [POWER_CUT] * bool(disks), ROLE_FAULTS):
                            dealing.start_soon(faults.deal, deck, seed, work)
                work.all_accepted.set()
                dealing.cancel_scope.deadline = anyio.current_time() + _STALL_SECONDS
            with anyio.move_on_after(_STALL_SECONDS):
                await work.wait_for_notifications()
            async with cluster.user.client() as latecomer:
                await work.read_again(latecomer)
            watching.cancel_scope.cancel()
    return faults.done


async def _watch_progress(work, faults, working):
    """End the work once only ticks have ended for long. The checker reports what is left open."""
    began, left = anyio.current_time(), None
    while True:
        if work.left != left:
            left, working.deadline = work.left, anyio.current_time() + _STALL_SECONDS
        await anyio.sleep(_PROGRESS_SECONDS)
        print(
            f"{anyio.current_time() - began:4.0f} s: {len(work.accepted)} accepted,",
            f"{work.ended} ended, {work.read_back} read again, {faults.done.total()} faults",
            flush=True,
        )
