"""What a fleet asks of the broker, counted in messages, and that its thrift strands no job."""

import signal
import time
from collections import Counter
from contextlib import asynccontextmanager

import anyio
import pytest

from acpq.bus.layout import CLAIMS, JOBS, STATE
from acpq.bus.records import heartbeats, leases, signals
from acpq.bus.records.claims import lost_result, read_claim, write_claim
from acpq.config.timing import Timing
from acpq.history import waiting
from acpq.wire.options import Place
from acpq.wire.workers import WorkerHeartbeat
from acpq_coordinator.lost_workers import revoke_expired_leases
from acpq_worker.jobs.runner import JobRunner
from tests.rig.simulated_workers import WAITING_AGENT, simulated_fleet
from tests.rig.traffic import traffic
from tests.rig.user import script
from tests.rig.waiting import eventually
from tests.system.facts import outcomes, store_of

pytestmark = pytest.mark.anyio

TIMING = Timing(lease=3, kill_grace=1)
POOL_QUEUE = "pool-default-main"
LONG = "600"


@asynccontextmanager
async def fleet_on(cluster, timing=TIMING):
    async with (
        cluster.user.client() as client,
        store_of(cluster) as store,
        simulated_fleet(cluster.broker.url, cluster.directory / "fleet", timing) as fleet,
    ):
        yield client, store, fleet


async def heartbeats_pass(seen, workers, rounds):
    """Returns what was sent while each worker wrote that many heartbeats."""
    start = len(seen)

    def have_passed():
        beats = [message for message in seen[start:] if message.is_heartbeat]
        return all(sum(beat.is_from(worker) for beat in beats) >= rounds for worker in workers)

    await eventually(have_passed)
    return seen[start:]


def askers(messages, workers):
    return [w for w in workers if any(m.is_from(w) and not m.is_heartbeat for m in messages)]


async def all_are_listed(store):
    return not (await store.js.state(JOBS))["messages"]


async def test_idle_workers_only_beat_and_a_busy_worker_renews_all_its_steps_at_once(cluster):
    cluster.coordinator()
    async with fleet_on(cluster) as (client, store, fleet), traffic(store) as seen:
        (busy,) = await fleet.add(slots=6)
        runs = [await client.exec(LONG, **WAITING_AGENT) for _ in range(6)]
        await eventually(lambda: len(fleet.turn_starts) == 6)
        await eventually(lambda: all_are_listed(store))
        idle = await fleet.add(20)
        await heartbeats_pass(seen, idle, 2)

        steady = await heartbeats_pass(seen, fleet.workers, 5)
        assert askers(steady, idle) == []
        sent = Counter(message.subject for message in steady if message.is_from(busy))
        beats = sum(message.is_heartbeat and message.is_from(busy) for message in steady)
        renewals = sent[STATE.subject(f"lease.{busy.id}")]
        assert 0 < renewals == sent.total() - beats <= 2 * beats
        per_step = (CLAIMS.subject(""), f"$JS.ACK.{JOBS.name}", "acpq.bell")
        assert [message for message in steady if message.subject.startswith(per_step)] == []
        assert (await store.js.state(JOBS))["consumer_count"] == 1  # the pool's

        # A coordinator's round may come while the job is stored, and wake one more worker.
        start = len(seen)
        assert (await (await client.exec("0", **WAITING_AGENT)).result()).text == "done"
        rounds = sum(m.subject == f"$JS.API.STREAM.INFO.{JOBS.name}" for m in seen[start:])
        assert 1 <= len(askers(seen[start:], idle)) <= 1 + rounds

        for run in runs:
            await run.cancel()
        for run in runs:
            assert (await run.wait()).status == "cancelled"

        async def has_no_lease():
            return await leases.read_lease(store, busy.id) is None

        await eventually(has_no_lease)


async def queue_without_notice(cluster, coordinator, client, store, count):
    """Put jobs in the pool's queue, and leave no coordinator to remind anybody of them."""
    for _ in range(count):
        await client.exec(LONG, **WAITING_AGENT | {"pool": "unserved"})

    async def all_are_queued():
        return len(await store.js.keys(JOBS, "pool-unserved-main.>")) == count

    await eventually(all_are_queued)
    coordinator.kill()
    for key in await store.js.keys(JOBS, "pool-unserved-main.>"):
        body = (await store.js.last(JOBS, key)).body.replace(b"unserved", b"default")
        await store.js.append(JOBS, key.replace("unserved", "default"), body)


async def test_full_workers_pass_a_notice_on_until_every_job_is_taken(cluster):
    coordinator = cluster.coordinator()
    async with fleet_on(cluster) as (client, store, fleet):
        for _ in await fleet.add(8):
            await client.exec(LONG, **WAITING_AGENT)
        await eventually(lambda: len(fleet.turn_starts) == 8)
        await fleet.add(6)
        await eventually(lambda: all_are_listed(store))
        await queue_without_notice(cluster, coordinator, client, store, 6)
        await signals.notify_queue(store, POOL_QUEUE)
        await eventually(lambda: len(fleet.turn_starts) == 14)
        assert [worker.attempts for worker in fleet.workers] == [1] * 14


async def test_no_job_is_stranded_by_a_lost_notice_or_a_restart_of_the_broker(cluster, monkeypatch):
    coordinator = cluster.coordinator()
    on_queue_notice, lost = signals.on_queue_notice, []

    def losing_each_queues_first(store, queue, handle):
        return on_queue_notice(store, queue, lambda q: handle(q) if q in lost else lost.append(q))

    monkeypatch.setattr(signals, "on_queue_notice", losing_each_queues_first)
    async with fleet_on(cluster) as (client, store, fleet):
        (worker,) = await fleet.add()
        assert (await (await client.exec("0", priority="low", **WAITING_AGENT)).result()).ok
        for _ in range(2):  # The second turn goes to the worker's own queue.
            turn = await client.session("0", **WAITING_AGENT)
            assert (await turn.result()).ok
        assert [queue.partition("-")[0] for queue in lost] == ["pool", "pool", "worker"]
        assert (await store.js.state(JOBS))["consumer_count"] == 2

        await queue_without_notice(cluster, coordinator, client, store, 1)
        cluster.broker.kill()
        cluster.broker.start()
        await eventually(lambda: len(fleet.turn_starts) == 4)
        assert worker.is_taking


async def test_joining_and_checking_leases_cost_the_same_in_a_larger_fleet(cluster):
    cluster.coordinator()
    timing = Timing(lease=8, kill_grace=1)  # Starting many workers holds up those that run.
    async with fleet_on(cluster, timing) as (client, store, fleet), traffic(store) as seen:
        costs = []
        for count in (2, 12):
            for _ in await fleet.add(count):
                await client.exec(LONG, **WAITING_AGENT)
            await eventually(lambda: all(worker.attempts for worker in fleet.workers))
            await eventually(lambda: all_are_listed(store))
            (newcomer,) = await fleet.add()
            await heartbeats_pass(seen, [newcomer], 2)
            newcomer.drain()
            await newcomer.ended.wait()
            fleet.workers.remove(newcomer)
            start = len(seen)
            assert await revoke_expired_leases(store, timing) > 0
            await store.js.state(STATE)  # Its answer follows the copies of the requests.
            await anyio.wait_all_tasks_blocked()
            check = [m for m in seen[start:] if m.reply.startswith(store.connection.inbox)]
            visit = [m for m in seen if m.is_from(newcomer) and not m.is_heartbeat]
            costs.append((len(visit), len(check)))
        assert costs[0] == costs[1]


async def test_every_step_comes_back_after_a_whole_fleet_was_frozen(cluster):
    cluster.coordinator()
    async with fleet_on(cluster) as (client, store, fleet):
        await fleet.add(3, slots=6)  # A repeat may have to go back to the same worker.
        runs = [await client.exec(LONG, attempts=100, **WAITING_AGENT) for _ in range(4)]
        await eventually(lambda: len(fleet.turn_starts) >= 4)
        await eventually(lambda: all_are_listed(store))
        # These two are frozen before a lease lists them.
        runs += [await client.exec(LONG, attempts=100, **WAITING_AGENT) for _ in range(2)]
        await eventually(lambda: sum(worker.attempts for worker in fleet.workers) == 6)
        time.sleep(TIMING.takeover + TIMING.renewal)

        async def are_all_repeated():
            return all([outcomes(await run.show())[-2:] == ["lost", "running"] for run in runs])

        await eventually(are_all_repeated)


async def test_a_waiting_client_reads_only_a_few_of_many_workers(cluster):
    place = Place("pool", "default")
    async with cluster.user.client() as client:
        for number in range(100):
            full = WorkerHeartbeat(f"host-{number}-id", "w", "", 0, (place,), 1, 1, 300, 0)
            await heartbeats.write_heartbeat(client._link.store, full)
        assert len(await waiting.workers_for(client._link, [POOL_QUEUE, "worker-host-99"])) == 9
        assert await waiting.reasons(client._link, [(POOL_QUEUE, None)]) == [waiting.NO_SLOT]
        (reason,) = await waiting.reasons(client._link, [("pool-gpu-main", None)])
        assert reason.startswith("no worker serves the pool gpu")


async def test_a_lost_workers_steps_come_back_though_the_coordinator_dies_at_it(cluster):
    doomed = cluster.coordinator(ACPQ_CRASH_AT="lease.revoked")
    async with fleet_on(cluster) as (client, store, fleet):
        (lost,) = await fleet.add(slots=2)
        runs = [await client.exec(LONG, **WAITING_AGENT) for _ in range(2)]
        await eventually(lambda: len(fleet.turn_starts) == 2)
        await eventually(lambda: all_are_listed(store))
        lost.scope.cancel()
        await lost.ended.wait()
        last_renewal = (await leases.read_lease(store, lost.id)).time
        await fleet.add(2)
        assert await eventually(doomed.poll) == -signal.SIGKILL
        cluster.coordinator(wait=False)
        await eventually(lambda: len(fleet.turn_starts) == 4)
        assert min(fleet.turn_starts[2:]) > last_renewal + TIMING.takeover
        for run in runs:
            assert outcomes(await run.show())[0] == "lost"
        assert await leases.read_lease(store, lost.id) is None


async def test_a_worker_may_die_between_listing_a_job_and_taking_it_from_its_queue(cluster):
    cluster.coordinator(wait=False)
    doomed = cluster.worker(ACPQ_CRASH_AT="lease.listed")
    async with fleet_on(cluster) as (client, store, fleet):
        prompt, agent = script({"hang": True}), cluster.user.agent()
        run = await client.exec(prompt, agent=agent, pool="default", attempts=1)
        assert await eventually(doomed.poll) == -signal.SIGKILL
        await fleet.add()
        assert (await run.wait()).failure.code == "lost"
        await eventually(lambda: all_are_listed(store))
        assert fleet.turn_starts == []


async def test_after_a_clock_jump_a_live_worker_keeps_its_step_or_stops(cluster, monkeypatch):
    coordinator = cluster.coordinator()
    async with fleet_on(cluster) as (client, store, fleet):
        (worker,) = await fleet.add()
        run = await client.exec(LONG, **WAITING_AGENT)
        await eventually(lambda: fleet.turn_starts)
        await eventually(lambda: all_are_listed(store))
        coordinator.kill()
        job, now = f"{run.run_id}.1", store.now
        before = await read_claim(store, job)

        async def look_after_a_jump(seconds):
            async def later():
                return await now() + seconds

            monkeypatch.setattr(store, "now", later)
            await revoke_expired_leases(store, TIMING)

        await look_after_a_jump(3600)
        assert await read_claim(store, job) == before

        # After a small jump the lease is revoked at once, and the claim then decides.
        async def has_revoked():
            await look_after_a_jump(TIMING.takeover)
            return await leases.read_lease(store, worker.id) is None

        async def rewritten_claim():
            return (found := await read_claim(store, job)) != before and found

        await eventually(has_revoked)
        kept = await eventually(rewritten_claim)
        assert (kept.value, worker.attempts) == (before.value, 1)

        assert await write_claim(store, job, lost_result(job, "", kept.value), kept.sequence)
        await eventually(has_revoked)
        await eventually(lambda: not worker.attempts)


async def test_a_fault_in_a_job_that_has_left_its_queue_does_not_strand_it(cluster, monkeypatch):
    cluster.coordinator()

    async def fail_once_listed(runner, attempt, lease, delivery):
        monkeypatch.undo()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lease.keep, attempt, delivery)
            await eventually(lambda: all_are_listed(runner._store))
            raise RuntimeError("a fault in acpq")

    monkeypatch.setattr(JobRunner, "_attempt", fail_once_listed)
    async with fleet_on(cluster) as (client, _, fleet):
        await fleet.add()
        run = await (await client.exec("0", **WAITING_AGENT)).result()
        assert outcomes(run) == ["lost", "ok"]
