"""Quick compute steps that a worker goes through under one claim are steps like any other."""

import signal
from itertools import product

import pytest

from acpq.bus.layout import CLAIMS
from acpq.wire.jobs import Claim
from tests.rig.waiting import eventually
from tests.system.facts import outcomes, replay, store_of

pytestmark = pytest.mark.anyio

FLOW = """
    import time
    from pathlib import Path
    from acpq import Flow

    flow = Flow("counting")

    @flow.compute
    def count(ctx):
        number = ctx.outputs.get("count", {"number": 0})["number"] + 1
        with open("executions", "a") as file:
            file.write(f"{number}\\n")
        while number == ctx.input.get("stay_at") and not Path("gate").exists():
            time.sleep(0.01)
        return {"number": number, "more": number < ctx.input["steps"]}

    @flow.compute
    def done(ctx):
        pass

    flow.switch(count, on="$.more", cases={"true": count, "false": done})
"""


async def submit(user, client, max_steps=1000, **given):
    user.write("flow.py", FLOW)
    user.write("executions", "")
    return await client.submit(user.cwd / "flow.py", given, max_steps=max_steps, **user.options())


def executions(user):
    return [int(line) for line in (user.cwd / "executions").read_text().split()]


async def timeline(handle):
    events = [event for event in await replay(handle) if event.type.startswith("step_")]
    return [(event.step, event.type) for event in events]


async def test_steps_share_claims_and_each_is_told_of_in_order(cluster):
    user = cluster.user
    cluster.coordinator()
    cluster.worker()
    async with user.client() as client, store_of(cluster) as store:
        handle = await submit(user, client, steps=100)
        run = await handle.result()
        assert executions(user) == list(range(1, 101))
        assert outcomes(run) == ["ok"] * 101
        assert len(await store.read_all(CLAIMS, f"{run.run_id}.*", Claim)) < 101
        stages = ("step_queued", "step_started", "step_finished")
        assert await timeline(handle) == list(product([step.step for step in run.steps], stages))


async def test_a_worker_that_is_killed_between_two_steps_has_none_of_them_repeated(cluster):
    user = cluster.user
    cluster.coordinator()
    first = cluster.worker(ACPQ_CRASH_AT="worker.passed:5:KILL")
    async with user.client() as client:
        handle = await submit(user, client, steps=100)
        assert await eventually(first.poll) == -signal.SIGKILL
        cluster.worker(wait=False)
        run = await handle.result()
        assert executions(user) == list(range(1, 101))
        assert sorted(outcomes(run)) == ["lost"] + ["ok"] * 101


async def test_the_steps_before_a_slow_one_are_shown_and_outlast_its_cancel(cluster):
    user = cluster.user
    cluster.coordinator()
    cluster.worker()
    async with user.client() as client:
        handle = await submit(user, client, steps=30, stay_at=20)

        async def is_shown_at_the_slow_step():
            return outcomes(await handle.show()).count("ok") == 19 == len(executions(user)) - 1

        await eventually(is_shown_at_the_slow_step)
        await handle.cancel()
        assert outcomes(await handle.result()) == ["ok"] * 19 + ["cancelled"]

        user.write("gate", "")
        assert (await (await client.retry(handle.run_id)).result()).status == "completed"
        assert executions(user) == [*range(1, 21), *range(20, 31)]


async def test_no_step_runs_past_the_limit_of_steps(cluster):
    user = cluster.user
    cluster.coordinator()
    cluster.worker()
    async with user.client() as client:
        handle = await submit(user, client, max_steps=90, steps=1000)
        assert (await handle.result()).status == "failed"
        assert executions(user) == list(range(1, 91))
