"""Loops outlast coordinators, the broker and the local cluster, and leave nothing behind."""

import time
from collections import Counter

import anyio
import pytest

from acpq.bus.layout import EVENTS, OBJECTS, SNAPSHOTS, STATE
from acpq.bus.records import loops
from acpq.cluster import local
from acpq.config.home import Home
from acpq.errors import NotFoundError
from acpq_coordinator.loops.retention import trim_log
from tests.coordinator.loops.facts import eventually, prompts
from tests.rig.waiting import wait_until

pytestmark = pytest.mark.anyio


@pytest.mark.timeout(360)
async def test_200_ticks_through_killed_coordinators_and_a_broker_restart(cluster):
    def coordinator(**env):
        return cluster.coordinator(wait=False, ACPQ_LEASE="1s", **env)

    user, coordinators = cluster.user, [coordinator() for _ in range(3)]
    cluster.worker(ACPQ_LEASE="15s")
    async with user.client() as client:
        options = {"detach": True, "max_failures": 0, **user.options()}
        fast = await client.loop("fast", interval="5ms", max=200, **options)
        timed = await client.loop("timed", cron="* * * * * *", **options)
        for turn in range(6):
            await eventually(fast.show, lambda loop, goal=25 * (turn + 1): loop.runs >= goal)
            if turn == 2:
                cluster.broker.kill()
                cluster.broker.start()
            coordinators[turn % 3].kill()
            coordinators[turn % 3] = coordinator()
        assert (await fast.result()).reason == "max"
        await timed.pause()
        await eventually(timed.show, lambda loop: not loop.under_way)
        fast_ticks, timed_ticks = await fast.history(), await timed.history()
        accepted = await client.runs(limit=None)
    assert [tick.tick for tick in fast_ticks] == list(range(1, 201))
    slots = sorted(tick.due_at.timestamp() + n for tick in timed_ticks for n in range(tick.count))
    assert slots == [slots[0] + second for second in range(len(slots))]
    ran = [tick for tick in fast_ticks + timed_ticks if tick.outcome != "skipped"]
    assert {tick.outcome for tick in ran} == {"completed"}
    assert sorted(tick.run_id for tick in ran) == sorted(run.run_id for run in accepted)
    assert Counter(prompts(user)) == {"fast": 200, "timed": len(ran) - 200}


async def test_a_death_between_saving_a_tick_and_starting_its_run(cluster):
    user = cluster.user
    cluster.worker(ACPQ_LEASE="15s")
    async with user.client() as client, anyio.create_task_group() as tasks:
        options = {"interval": "5ms", "max": 3, "detach": True, "name": "n", **user.options()}
        tasks.start_soon(lambda: client.loop("tick", **options))
        for point in ("journalled", "evented", "carried"):
            doomed = cluster.coordinator(
                wait=False, ACPQ_LEASE="1s", ACPQ_CRASH_AT=f"coordinator.{point}"
            )
            assert await anyio.to_thread.run_sync(doomed.wait, 60) == -9
        cluster.coordinator(wait=False, ACPQ_LEASE="1s")
        loop = await (await client.loops.get("n")).result()
    assert ([tick.tick for tick in loop.history], len(prompts(user))) == ([1, 2, 3], 3)


async def test_the_local_cluster_stays_up_for_a_loop_and_has_it_after_a_restart(sole_user):
    user, home = sole_user, Home(sole_user.home)
    user.env = user.env | {"ACPQ_IDLE_STOP": "0.5"}
    user("--interval", "600h", "--detach", "--name", "slow", "--agent", user.agent(), "hi")
    wait_until(lambda: prompts(user) and local.status(home).activity == "scheduled")
    watched_until = time.monotonic() + 2
    while time.monotonic() < watched_until:
        assert local.status(home).activity in ("scheduled", "busy")
        await anyio.sleep(0.1)
    user("down")
    loop = user("loops", "show", "slow", "--format", "json").json
    assert (loop["status"], loop["runs"], len(prompts(user))) == ("active", 1, 1)


async def test_cleaning_spares_what_a_loop_needs_and_takes_all_once_it_is_gone(sole_user):
    user = sole_user
    user("up", env={"ACPQ_RETENTION": "1s", "ACPQ_LEASE": "3s"})
    prompt, environments = "long " * 2000, user.home / "environments"
    async with user.client() as client:
        store = client._link.store
        handle = await client.loop(prompt, interval="1h", detach=True, name="n", **user.options())
        (needed,) = environments.iterdir()
        await client.exec("other", **user.options() | {"env": user.env | {"OTHER": "1"}})
        await eventually(handle.show, lambda loop: loop.completed == 1)
        await eventually(client.runs, lambda runs: not runs)
        wait_until(lambda: list(environments.iterdir()) == [needed])
        with pytest.raises(NotFoundError):
            await handle.run((await handle.show()).last_run.run_id)
        await handle.trigger()
        await eventually(handle.show, lambda loop: loop.completed == 2)
        assert prompts(user).count(prompt) == 2
        await handle.remove()
        await eventually(lambda: store.js.first(SNAPSHOTS, "loop.*"), lambda found: not found)
        for stream, key in ((EVENTS, handle.loop_id), (OBJECTS, ">"), (STATE, loops.name_key("n"))):
            assert await store.js.first(stream, key) is None
        wait_until(lambda: not list(environments.iterdir()))


async def test_trimming_keeps_the_latest_ticks_and_their_cursors(user):
    async with user.client() as client:
        handle = await client.loop("hi", interval="1ms", max=5, **user.options())
        events = [event async for event in handle.events()]
        await trim_log(client._link.store, handle.loop_id, 3)
        assert [tick.tick for tick in await handle.history()] == [4, 5]
        assert [event async for event in handle.events()] == events[-5:]
