"""A run whose worker has died says so, and no other worker gets the dead one's id."""

import anyio
import pytest

from acpq import Client
from tests.rig.user import script
from tests.rig.waiting import eventually

pytestmark = pytest.mark.anyio


async def test_a_run_says_that_its_worker_is_gone_and_the_next_has_another_id(cluster):
    user, notices = cluster.user, []
    coordinator = cluster.coordinator(wait=False)
    worker = cluster.worker()
    async with Client(cluster.broker.url, home=user.home, on_notice=notices.append) as client:
        prompt = script({"first": 1, "then": [{"hang": True}]}, "done")
        handle = await client.exec(prompt, **user.options())
        await eventually(lambda: user.agent_events("turn_start"))
        (dead,) = await client.workers()
        assert (await handle.summary()).status == "running"
        coordinator.terminate()  # It would record the attempt as lost after the kill grace.
        worker.kill()
        gone = f"the worker {dead.id} is gone"
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(handle.wait)
            await eventually(lambda: any(gone in notice for notice in notices))
            tasks.cancel_scope.cancel()

        run = await handle.show()
        assert (run.status, [step.outcome for step in run.steps]) == ("queued", ["queued"])
        assert gone in run.waiting[0]
        assert "no worker serves this host" in run.waiting[1]
        listed = user("runs", "list")
        assert "queued" in listed.stdout
        assert gone in listed.stderr

        cluster.coordinator(wait=False)
        cluster.worker(wait=False)
        lost, repeated = (await handle.result()).steps
        assert (lost.outcome, lost.worker, repeated.outcome) == ("lost", dead.id, "ok")
        assert repeated.worker != dead.id
