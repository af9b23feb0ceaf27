"""What a lost attempt costs, in money and in the attempts of the steps beside it."""

import pytest

from tests.acpq.flows.author import write_flow
from tests.rig.user import script
from tests.rig.waiting import eventually, is_alive
from tests.system.facts import outcomes, turns
from tests.worker.agents.talk import first_event

pytestmark = pytest.mark.anyio


async def test_a_step_that_kills_its_worker_leaves_the_others_an_attempt(cluster):
    user = cluster.user
    cluster.coordinator()
    worker = cluster.worker()
    killer = """
        @flow.action
        def kill(ctx):
            time.sleep(1)  # Long enough for every other job to be taken, if it may be.
            os.kill(int(Path("worker.pid").read_text()), 9)
            time.sleep(60)
    """
    user.write("worker.pid", str(worker.pid))
    async with user.client() as client:
        prompt = script(
            {"first": 1, "key": "KEY", "then": [{"hang": True}], "else": [{"sleep": 2}]}, "ok"
        )
        options = user.options() | {"attempts": 2}
        healthy = [await client.exec(prompt.replace("KEY", key), **options) for key in "ab"]
        await eventually(lambda: len(turns(user)) == 2)
        culprit = await client.submit(write_flow(user, killer), **options)
        for _ in range(2):
            await eventually(lambda w=worker: w.poll() is not None, "the worker's death")
            worker = cluster.worker()
            user.write("worker.pid", str(worker.pid))
        assert (await culprit.result()).failure.code == "lost"
        for handle in healthy:
            assert outcomes(await handle.result()) == ["lost", "ok"]


async def test_a_repeated_turn_is_not_charged_for_the_lost_attempt_again(cluster):
    user = cluster.user
    cluster.coordinator()
    worker = cluster.worker()
    options = user.options("--hide-cost")
    second = {"first": 1, "then": [{"cost": 0.5}, {"hang": True}], "else": [{"cost": 4}]}
    async with user.client() as client:
        await (await client.session(script({"cost": 2}, "a"), **options)).result()
        handle = await client.session(script(second, "b"), **options)
        await first_event(handle, "spent")
        worker.kill()
        (_, lost) = turns(user)
        await eventually(lambda: not is_alive(lost["pid"]))
        cluster.worker()
        run = await handle.result()
        assert (outcomes(run), run.usage.cost) == (["lost", "ok"], 4.5)
