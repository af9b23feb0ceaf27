"""A turn that waits for a person's permission leaves its slot and its fork's place to others."""

import pytest

from tests.acpq.flows.author import Author
from tests.rig.waiting import eventually

pytestmark = pytest.mark.anyio

FLOW = """
    @flow.compute
    def items(ctx): return list(range(4))
    @flow.acp
    def work(ctx):
        alone = "mkdir working || touch overlapped; sleep 0.3; rmdir working"
        return script({"permission": "edit"}, {"shell": alone}, "done")
    @flow.compute
    def join(ctx): return ctx.branches
    flow.fan_out(items, over="$", to=work, join=join, limit=ctx_limit)
"""


@pytest.mark.parametrize(("slots", "limit"), [(8, 1), (1, None)])
async def test_all_branches_get_to_ask_and_then_work_one_at_a_time(cluster, slots, limit):
    cluster.coordinator()
    cluster.worker("--slots", slots)
    user = cluster.user
    async with user.client() as client:
        author = Author(user, client)
        body = FLOW.replace("ctx_limit", str(limit))
        handle = await author.start(body, non_interactive_permissions="wait")
        questions = await author.checkpoints(handle, 4)

        async def is_idle():
            return not any(worker.busy for worker in await client.workers())

        await eventually(is_idle, "the slots to be given up")
        for question in questions:
            await client.approvals.allow(question)
        run = await handle.result()
    assert run.outputs["join"] == ["allow_oncedone"] * 4
    assert not (user.cwd / "overlapped").exists()
