"""Coordinators and workers as processes of their own: starting, sharing the work, stopping."""

import signal

import anyio
import pytest

from acpq.bus.jetstream import FORMAT_HEADER
from acpq.bus.layout import DESCRIPTION_PREFIX, INBOX, JOBS, JOURNAL, STREAMS
from acpq.config.home import Home
from acpq.errors import DeadlineError, NewerFormatError
from acpq.util.ids import new_id
from acpq.wire import FORMAT
from acpq.wire.messages import run_journal
from acpq.wire.options import Place
from acpq.wire.queues import QueueName
from tests.rig.user import script
from tests.rig.waiting import eventually, is_alive, is_frozen, wait_until
from tests.system.facts import outcomes, store_of, turns

pytestmark = pytest.mark.anyio

# No test here may need a lease to run out.
LONG_LEASE = {"ACPQ_LEASE": "5m"}


async def test_several_of_each_start_before_the_broker_and_share_the_work(cluster):
    user = cluster.user
    cluster.broker.kill()
    for _ in range(2):
        cluster.worker("--slots", 3, wait=False, **LONG_LEASE)
        cluster.coordinator(wait=False, **LONG_LEASE)
    wait_until(lambda: all("waiting for it" in role.log.read_text() for role in cluster.roles))
    cluster.broker.start()
    async with user.client() as client:
        handles = []

        async def submit(key):
            prompt = script({"wait_for": "gate"}, key)
            handles.append(await client.exec(prompt, key=key, **user.options()))

        async with anyio.create_task_group() as tasks:
            for number in range(60):
                tasks.start_soon(submit, str(number % 20))
        await eventually(lambda: len(turns(user)) == 6, "both workers to be full")
        user.write("gate", "")
        runs = [await handle.result() for handle in handles]
    assert sum(handle.is_new for handle in handles) <= len({run.run_id for run in runs}) == 20
    assert sorted(int(end["reply"]) for end in user.agent_events("turn_end")) == list(range(20))
    assert len({step.worker for run in runs for step in run.steps}) == 2
    assert all(cluster.broker.token not in role.log.read_text() for role in cluster.roles)


async def test_sigterm_drains_a_worker_and_a_second_one_hands_its_steps_back(cluster):
    user = cluster.user
    cluster.coordinator(wait=False, **LONG_LEASE)
    worker = cluster.worker(wait=False, **LONG_LEASE)
    async with user.client() as client:
        short = await client.exec(script({"wait_for": "gate"}, "done"), **user.options())
        long = await client.exec(
            script({"first": 1, "then": [{"hang": True}]}, "a"), **user.options()
        )
        await eventually(lambda: len(turns(user)) == 2)
        worker.terminate()
        await eventually(lambda: "finishing 2" in worker.log.read_text())
        later = await client.exec("later", **user.options())
        user.write("gate", "")
        assert outcomes(await short.result()) == ["ok"]
        assert (worker.poll(), (await later.summary()).status) == (None, "queued")

        worker.terminate()
        await eventually(lambda: worker.poll() is not None)
        assert worker.returncode == 0
        assert not is_alive(turns(user)[0]["pid"])
        cluster.worker(wait=False, **LONG_LEASE)
        assert outcomes(await long.result()) == ["lost", "ok"]
        assert outcomes(await later.result()) == ["ok"]


async def test_a_coordinator_that_is_stopped_hands_its_messages_back(cluster):
    user = cluster.user
    # It freezes on the first result, with the others in hand or on their way to it.
    first = cluster.coordinator(ACPQ_CRASH_AT="coordinator.journalled:9:STOP", **LONG_LEASE)
    cluster.worker(wait=False, **LONG_LEASE)
    async with user.client() as client:
        prompt = script({"wait_for": "gate"}, "done")
        handles = [await client.exec(prompt, **user.options()) for _ in range(8)]
        await eventually(lambda: len(turns(user)) == 8)
        user.write("gate", "")
        await eventually(lambda: is_frozen(first.pid))
        cluster.coordinator(**LONG_LEASE)
        first.terminate()
        first.send_signal(signal.SIGCONT)
        with anyio.fail_after(60):
            for handle in handles:
                assert (await handle.wait()).ok


async def test_a_timeout_holds_with_no_coordinator(cluster, monkeypatch):
    user = cluster.user
    monkeypatch.setenv("ACPQ_LEASE", "1s")
    monkeypatch.setenv("ACPQ_KILL_GRACE", "100ms")
    async with user.client() as client:
        with pytest.raises(DeadlineError, match="no coordinator accepted"):
            await client.exec("unwanted", timeout="200ms", **user.options())
        coordinator = cluster.coordinator(**LONG_LEASE)
        wanted = await client.exec("wanted", key="k", **user.options())
        late = await client.exec("late", timeout="3s", **user.options())
        coordinator.terminate()
        with anyio.fail_after(60), pytest.raises(DeadlineError, match=late.run_id):
            await late.wait()

        # Giving up on a repeat of a key must not cancel the run that the key has.
        with pytest.raises(DeadlineError):
            await client.exec("wanted", key="k", timeout="200ms", **user.options())
        cluster.coordinator(**LONG_LEASE)
        assert (await late.wait()).status == "timed_out"
        cluster.worker(wait=False)
        assert (await wanted.wait()).ok
    assert [turn["prompt"] for turn in turns(user)] == ["wanted"]


async def test_a_newer_format_is_refused_and_left_untouched(cluster):
    user, newer, run = cluster.user, {FORMAT_HEADER: str(FORMAT + 1)}, new_id()
    queue = str(QueueName.of_place(Place("host", Home(user.home).host_id), bulk=False))
    places = [(INBOX, "command"), (JOBS, f"{queue}.{run}.1"), (JOURNAL, run_journal(run))]
    async with user.client() as client, store_of(cluster) as store:
        sequences = [await store.js.append(*place, b"{}", headers=newer) for place in places]
        roles = cluster.coordinator(wait=False), cluster.worker(wait=False)
        await eventually(lambda: all("upgrade acpq" in role.log.read_text() for role in roles))
        with pytest.raises(NewerFormatError):
            await client.run(run)
        assert (await (await client.exec("others go on", **user.options())).wait()).ok
        for (stream, _), sequence in zip(places, sequences, strict=True):
            assert (await store.js.at(stream, sequence)).body == b"{}"

        description = f"{DESCRIPTION_PREFIX}{FORMAT + 1}"
        config = JOURNAL.config() | {"description": description}
        await store.js.call(f"STREAM.UPDATE.{JOURNAL.name}", config)
        await store.js.call(f"STREAM.DELETE.{STREAMS[-2].name}")
        assert "upgrade acpq" in user("coordinator", code=1).error
        assert (await store.js.call("STREAM.NAMES"))["total"] == len(STREAMS) - 1
