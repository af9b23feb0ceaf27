"""A limit belongs to one login on one worker."""

import json

import pytest

from tests.acpq.flows.author import write_flow
from tests.rig.waiting import eventually

pytestmark = pytest.mark.anyio

FLOW = """
    @flow.compute
    def items(ctx): return list(range(6))
    @flow.acp
    def ask(ctx): return "work"
    @flow.compute
    def join(ctx): return 0
    flow.fan_out(items, to=ask, join=join, pool="logins")
"""


def play(worker, *steps):
    """Give the worker's own copy of the agent a script."""
    rules, settings = worker.home / "rules.json", worker.home / "config.json"
    rules.write_text(json.dumps([{"match": "work", "steps": steps}]))
    content = json.loads(settings.read_text())
    content["agents"]["coder"]["argv"] += ["--rules", str(rules)]
    settings.write_text(json.dumps(content))


async def test_the_other_worker_takes_over_and_a_client_may_answer_for_the_login(fleet):
    user, gate = fleet.user, fleet.user.cwd / "gate"
    expired, good = (fleet.add(n, "--pool", "logins", "--slots", 1, agents=["coder"]) for n in "ab")
    play(expired, {"error": -32603, "message": "OAuth token has expired"})
    play(good, {"wait_for": str(gate)}, "done")
    fleet.ready()
    async with user.client() as client:
        handle = await client.submit(write_flow(user, FLOW), agent="coder", pool="logins")
        (approval,) = await eventually(lambda: client.approvals.list(handle.run_id))
        assert f"the worker a ({expired.id})" in approval.summary
        await client.approvals.allow(approval)
        gate.touch()
        run = await handle.result()
    turns = [(step.outcome, step.worker) for step in run.steps if step.node == "ask"]
    assert turns.count(("ok", good.id)) == 6
    assert set(turns) == {("ok", good.id), ("held", expired.id)}
    assert len(turns) <= 8  # One turn found the login expired, and one tried after the answer.
