"""Continuing a run when the worker that ran it is gone."""

import pytest

from tests.rig.user import script
from tests.system.places.fleet import notices
from tests.worker.worktrees.repos import make_repository

pytestmark = pytest.mark.anyio


async def test_another_worker_rebuilds_the_worktree_and_the_conversation(fleet):
    user = fleet.user
    make_repository(user.cwd)
    old = fleet.add("old", "--pool", "default", agents=["coder"])
    fleet.ready()
    async with user.client() as client:
        prompt = script({"shell": "echo 1 > one"}, {"cost": 1}, "the first reply")
        first = await (await client.exec(prompt, agent="coder", ship=True, cwd=user.cwd)).result()
        old.process.terminate()
        new = fleet.add("new", "--pool", "default", agents=["coder"])
        fleet.ready()
        prompt = script({"shell": "cp one two"}, {"cost": 2}, "done")
        handle = await client.continue_run(first.run_id, prompt)
        run = await handle.result()
        assert (run.ok, run.usage.cost, fleet.having(run.steps[-1])) == (True, 2, new)
        assert "context_rebuilt" in await notices(handle)
        assert "<assistant>\\nthe first reply" in user.agent_log.read_text()
        assert (await handle.apply()).files == ["one", "two"]
