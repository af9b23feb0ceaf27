"""Three brokers, three coordinators and four workers, each on a host of its own."""

from contextlib import AsyncExitStack

import anyio

from acpq.bus.store import open_store
from tests.rig.network import Network
from tests.rig.schema import read_log
from tests.rig.secured import SecuredCluster
from tests.system.cluster.chaos.checker import History
from tests.system.cluster.chaos.faults import BROKER_FAULTS, ROLE_FAULTS, Faults
from tests.system.cluster.chaos.workload import CLIENTS, Workload

_TICK_SECONDS = 4
_RECOVERY_SECONDS = 150


def run_trial(directory, binary, *, seed, runs, seconds, lease):
    """Gives the history, and a count of the faults by kind."""
    told = directory / "clients.log"
    with Network(directory) as network:
        hosts = [network.host(f"broker-{n}") for n in (1, 2, 3)]
        with SecuredCluster(directory, binary, hosts=hosts, ACPQ_LEASE=f"{lease}s") as cluster:
            roles = {
                name: [start(host=network.host(f"{name}-{n}")) for n in range(1, count + 1)]
                for name, start, count in (
                    ("coordinator", cluster.coordinator, 3),
                    ("worker", cluster.worker, 4),
                )
            }
            for role in cluster.roles:
                role.ready()
            work = Workload(cluster.user, told, seed)
            done = anyio.run(_play, cluster, roles, work, seed, runs, seconds, lease)
            for service in (*cluster.roles, *cluster.brokers):
                assert service.process.poll() is None, service.said()[-3000:]
    return History(read_log(told), read_log(cluster.user.agent_log)), done


async def _play(cluster, roles, work, seed, runs, seconds, lease):
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(cluster.user.client()) for _ in range(CLIENTS)]
        store = await stack.enter_async_context(open_store(cluster.address("client"), "faults"))
        faults = Faults(cluster, store, roles, lease, cluster.directory / "faults.log")
        async with anyio.create_task_group() as working:
            # What has not ended by then is reported by the checker.
            working.cancel_scope.deadline = anyio.current_time() + 2 * seconds + _RECOVERY_SECONDS
            await working.start(work.run_loop, clients[0], _TICK_SECONDS)
            working.start_soon(work.start_runs, clients, runs, seconds)
            for deck in (BROKER_FAULTS, ROLE_FAULTS):
                working.start_soon(faults.deal, deck, seed, work.all_accepted)
        async with cluster.user.client() as latecomer:
            await work.read_again(latecomer)
    return faults.done
