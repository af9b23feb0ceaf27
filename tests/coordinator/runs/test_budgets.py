"""What a stop and a budget do to a flow's turns, and to the steps that cost nothing."""

import json

import pytest

from tests.acpq.flows.author import until
from tests.rig.user import script
from tests.rig.waiting import eventually

pytestmark = pytest.mark.anyio

WIDE = """
    @flow.compute
    def items(ctx): return list(range(500))
    @flow.acp
    def work(ctx):
        return script(*ctx.input.get(str(ctx.item), ctx.input["all"]))
    @flow.compute
    def join(ctx): return ran("join")
    flow.fan_out(items, over="$", to=work, join=join)
"""
SLOTS = 8


@pytest.mark.parametrize("cause", ["cancel", "sibling", "budget"])
async def test_no_turn_starts_once_a_stop_is_recorded(author, cause):
    user, fault = author.user, {"sibling": {"error": -32603}, "budget": {"cost": 5}}.get(cause)
    steps = {"all": [{"cost": 0}, {"hang": True}], "0": [{"wait_for": "go"}, fault or "", "x"]}
    handle = await author.start(WIDE, steps, budget=5)
    await until(lambda: len(user.agent_events("turn_start")) == SLOTS)
    await handle.cancel() if cause == "cancel" else author.touch("go")
    run = await handle.result()
    codes = {"cancel": "cancelled", "sibling": "agent_error", "budget": "budget"}
    assert (run.failure.code, author.ran) == (codes[cause], [])
    # A failed turn frees its slot before any coordinator has heard of the failure.
    assert len(user.agent_events("turn_start")) <= SLOTS + (cause == "sibling")


async def test_a_spent_budget_stops_turns_only_and_a_retry_goes_on(author):
    body = """
        @flow.compute
        def items(ctx): return [0, 1]
        @flow.action
        def prepare(ctx): ctx.item and wait_for("go")
        @flow.acp
        def work(ctx): return script({"cost": 2}, "done")
        @flow.checkpoint
        def approve(ctx): return "Good?"
        @flow.action
        def land(ctx): return ran(f"land {ctx.item}")
        @flow.compute
        def join(ctx): return ran("join")
        flow.fan_out(items, over="$", to=prepare, join=join, on_error="collect")
        flow.edge(prepare, work, approve, land, join)
    """
    handle = await author.start(body, budget=1)
    (question,) = await author.checkpoints(handle)
    author.touch("go")
    await _once(handle.summary, lambda run: run.status == "waiting")
    await author.client.approvals.answer(question.id, "yes")
    run = await handle.result()
    assert (run.status, run.failure.code, author.ran) == ("failed", "budget", ["land 0"])
    again = await author.client.retry(run.run_id, budget=5, env=author.user.env)
    (question,) = await author.checkpoints(again)
    await author.client.approvals.answer(question.id, "yes")
    assert (await again.result()).ok
    assert author.ran == ["land 0", "land 1", "join"]
    assert len(author.user.agent_events("turn_start")) == 2


TWO_TURNS = """
    @flow.acp(session="s")
    def one(ctx): return script(*ctx.input[0])
    @flow.acp(session="s")
    def two(ctx): return script(*ctx.input[1])
    flow.edge(one, two)
"""


async def test_no_turn_follows_one_of_unknown_cost_under_a_budget(author):
    turn = [{"usage": {"inputTokens": 1_000_000}}, "done"]
    run = await author.run(TWO_TURNS, [turn, turn], budget=5)
    assert (run.failure.code, len(author.user.agent_events("turn_start"))) == ("budget", 1)
    assert '"prices": {"small": {"input": USD' in run.error
    author.user.write(".acpqrc.json", json.dumps({"prices": {"small": {"input": 2, "output": 1}}}))
    author.user("config", "trust")
    assert (await author.retry(run)).usage.estimated_cost == 2


async def test_a_retry_is_not_charged_for_the_failed_step_again(author):
    second = {"first": 1, "then": [{"cost": 0.5}, {"error": -32603}], "else": [{"cost": 4}, "b"]}
    agent = author.user.agent("--hide-cost")
    run = await author.run(TWO_TURNS, [[{"cost": 2}, "a"], [second]], agent=agent)
    again = await author.retry(run)
    assert (run.usage.cost, again.ok, again.usage.cost) == (2.5, True, 4)


async def test_a_retry_of_a_loops_run_spends_from_the_loop(author):
    user, client = author.user, author.client
    prompt = script({"cost": 2}, {"error": -32603})
    loop = await client.loop(prompt, interval="1h", detach=True, budget=3, **user.options())
    try:
        first = (await _once(loop.show, lambda view: view.last_run)).last_run
        again = await (await client.retry(first.run_id, env=user.env)).result()
        assert (await _once(loop.show, lambda view: view.ended_at)).cost == 4
        assert "budget of the run's loop" in user("runs", "retry", again.run_id, code=2).error
    finally:
        await loop.remove()


async def _once(look, holds):
    async def summary():
        return view if holds(view := await look()) else None

    return await eventually(summary)
