"""Who may work on a job, and what happens when that worker falls silent."""

import signal

import anyio
import pytest

from acpq.bus.layout import CLAIMS, JOBS
from acpq.bus.records.claims import write_claim
from acpq.bus.records.leases import read_lease
from acpq.config.home import Home
from acpq.wire.jobs import ActiveClaim, Claim
from acpq.wire.messages import WatchJob
from acpq.wire.options import Place
from acpq.wire.queues import QueueName
from acpq_coordinator.watchdog import watch_job
from tests.rig.user import script
from tests.rig.waiting import eventually, is_alive, is_frozen
from tests.system.facts import outcomes, replay, said, store_of, turns

pytestmark = pytest.mark.anyio

GATED = script("before ", {"wait_for": "gate"}, "after")


async def test_a_renewed_job_is_delivered_once_and_a_frozen_owner_is_fenced(cluster):
    user = cluster.user
    cluster.coordinator()
    owner = cluster.worker()
    async with user.client() as client, store_of(cluster) as store:
        handle = await client.exec(GATED, **user.options())
        (first,) = await eventually(lambda: turns(user))
        cluster.worker(wait=False)

        def claim():
            return store.read(CLAIMS, f"{handle.run_id}.1", Claim)

        async def has_lasted_five_leases():
            lease = await read_lease(store, (await claim()).value.worker)
            return lease and lease.time > first["time"] + 5 * 3

        await eventually(has_lasted_five_leases)
        queue = str(QueueName.of_place(Place("host", Home(user.home).host_id), bulk=False))
        consumer = await store.js.call(f"CONSUMER.INFO.{JOBS.name}.{queue}")
        assert consumer["delivered"]["consumer_seq"] == 1
        assert len(turns(user)) == 1

        owner.send_signal(signal.SIGSTOP)
        await eventually(lambda: len(turns(user)) == 2, "the takeover")
        assert not is_alive(first["pid"])
        taken = await claim()
        owner.send_signal(signal.SIGCONT)
        owner.terminate()
        await eventually(lambda: owner.poll() is not None, "the stale owner's end")
        assert await claim() == taken

        user.write("gate", "")
        run = await handle.result()
        assert (run.text, outcomes(run)) == ("before after", ["lost", "ok"])
        assert [end["pid"] for end in user.agent_events("turn_end")] == [turns(user)[1]["pid"]]


async def test_a_worker_that_thaws_with_a_result_in_hand_records_nothing(cluster):
    user = cluster.user
    cluster.coordinator()
    # Its reply is long enough to be stored apart, just ahead of the result.
    owner = cluster.worker(ACPQ_CRASH_AT="object.chunked:1:STOP")
    prompt = script({"first": 1, "then": [{"bytes": 5000}], "else": "fresh"})
    async with user.client() as client, store_of(cluster) as store:
        handle = await client.exec(prompt, **user.options())
        await eventually(lambda: is_frozen(owner.pid))
        cluster.worker(wait=False)
        run, events = await handle.result(), await replay(handle)
        assert (run.text, outcomes(run)) == ("fresh", ["lost", "ok"])

        owner.send_signal(signal.SIGCONT)
        owner.terminate()
        await eventually(lambda: owner.poll() is not None)
        assert (await store.read(CLAIMS, f"{run.run_id}.1", Claim)).value.outcome == "lost"
        assert "was taken over" in owner.log.read_text()
        assert (await handle.show(), await replay(handle)) == (run, events)


async def test_one_attempt_is_at_most_once_even_for_a_worker_that_thaws_after_its_claim(cluster):
    user = cluster.user
    flow = user.write(
        "flow.py",
        """
        from acpq import Flow
        flow = Flow("once")

        @flow.compute
        def pay(ctx):
            with open("paid", "a") as file:
                file.write(ctx.input + " ")
        """,
    )
    cluster.coordinator()
    late = cluster.worker(ACPQ_CRASH_AT="worker.claimed:2:STOP")
    async with user.client() as client:
        # The first run leaves a warm host, which would start on the second at once.
        assert (await (await client.submit(flow, "first", **user.options())).wait()).ok
        frozen = await client.submit(flow, "second", attempts=1, **user.options())
        await eventually(lambda: is_frozen(late.pid))
        killed = cluster.worker(wait=False)
        assert (await frozen.wait()).failure.code == "lost"

        handle = await client.exec(GATED, attempts=1, **user.options())
        await eventually(lambda: turns(user))
        killed.kill()
        late.send_signal(signal.SIGCONT)
        run = await handle.result()
    assert (run.status, run.exit_code, len(turns(user))) == ("failed", 1, 1)
    assert "attempt 1 of 1" in run.error
    assert (user.cwd / "paid").read_text() == "first "


async def test_a_broker_outage_under_half_a_lease_disturbs_nothing(cluster):
    user = cluster.user
    cluster.coordinator(wait=False, ACPQ_LEASE="8s")
    cluster.worker(wait=False, ACPQ_LEASE="8s")
    prompt = script({"say": "{n} ", "repeat": 100, "delay": 0.05})
    async with user.client() as client:
        handle, events = await client.exec(prompt, **user.options()), []
        async for event in handle.events():
            events.append(event)
            if said([event]) == ["5 "]:
                cluster.broker.kill()
                await anyio.sleep(3)
                cluster.broker.start()
        run = await handle.result()
    assert said(events) == [f"{n} " for n in range(100)]
    assert (outcomes(run), len(turns(user))) == (["ok"], 1)


async def test_a_jump_of_the_clock_does_not_cost_a_live_worker_its_claim(cluster, monkeypatch):
    held = ActiveClaim("holder", "worker", since=0, takeover=12)
    async with store_of(cluster) as store, anyio.create_task_group() as tasks:
        sequence = await write_claim(store, "run.1", held, 0)

        async def renew_in_due_course():
            await anyio.sleep(0.3)
            await write_claim(store, "run.1", held, sequence)

        async def an_hour_later():
            monkeypatch.undo()
            tasks.start_soon(renew_in_due_course)
            return await store.now() + 3600

        monkeypatch.setattr(store, "now", an_hour_later)
        assert isinstance(await watch_job(store, WatchJob("run.1", "", "queue"), None), float)
