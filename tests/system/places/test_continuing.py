"""Continuing a run when the worker that ran it is gone."""

import pytest

from tests.acpq.presets.cast import PAIR, cast, emit, prompts
from tests.rig.user import script
from tests.rig.waiting import eventually
from tests.system.places.fleet import notices
from tests.worker.steps.presets.test_protections import LEAK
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


async def test_a_screen_on_another_worker_blames_only_the_loops_own_changes(fleet):
    user = fleet.user
    make_repository(user.cwd)
    user.write("mes notes é.txt", "TODO mine")
    user.write("pair.toml", PAIR)
    settings = {
        "acceptance.assert_no_secrets": True,
        "acceptance.assert_no_todo": True,
        "hooks.pre_run": "echo TODO staged > hook; git add hook; echo TODO later >> hook",
    }
    done = emit("task.complete")
    options = cast(
        user,
        maker=[[LEAK, emit("human.ask", "may I?")], emit("work.ready")],
        judge=[done, [{"shell": "rm key.txt"}, done]],
    )
    options |= {"ship": True, "pool": "screens", "setup": "echo TODO set up > made"}
    agent = {"agents": {"cast": {"command": options["agent"]}}}
    old = fleet.add("old", "--pool", "screens", settings=agent)
    fleet.ready()
    async with user.client() as client:
        options |= {"agent": "cast", "env": None}
        handle = await client.presets.run("pair.toml", "x", settings=settings, **options)
        (question,) = await eventually(lambda: client.approvals.list(handle.run_id))
        await client.drain("old", wait=True)
        new = fleet.add("new", "--pool", "screens", settings=agent)
        await client.approvals.answer(question, "yes")
        run = await handle.result()
    assert run.ok, run.error
    turns = [fleet.having(step) for step in run.steps if step.node in ("maker", "judge")]
    assert turns == [old, new, new, new]
    assert "key.txt:1: AWS Access Key" in prompts(user)[3]
    assert "HACK is added` does not hold" not in prompts(user)[3]
