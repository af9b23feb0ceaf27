"""A ceiling binds every kind of run, and lets flows go on once it is raised."""

import json

import pytest

from acpq.bus.layout import NOTIFICATIONS
from acpq.errors import NotFoundError, UsageError
from acpq.wire.notifications import Notification
from tests.acpq.flows.author import Author
from tests.rig.user import script
from tests.rig.waiting import eventually
from tests.system.facts import store_of

pytestmark = pytest.mark.anyio

FORK = """
    @flow.compute
    def items(ctx): return list(range(8))
    @flow.acp
    def work(ctx): return script({"wait_for": "go"}, {"cost": 1}, "done")
    @flow.compute
    def join(ctx): return ran("join")
    flow.fan_out(items, over="$", to=work, join=join)
"""
SLOTS = 2


async def test_a_spent_ceiling_stops_turns_until_it_is_raised(cluster):
    user, coordinator = cluster.user, cluster.coordinator()
    cluster.worker("--slots", SLOTS)
    user("budget", "set", "--monthly", "3", "--tz", "Asia/Kathmandu")

    def turns():
        return len(user.agent_events("turn_start"))

    async def is_waiting():
        return (await handle.summary()).status == "waiting"

    async def has_spent(dollars):
        return (await client.cost()).total.cost >= dollars

    async def told():
        posted = await store.read_all(NOTIFICATIONS, "cluster.*", Notification)
        return [each.value.summary.partition(";")[0] for each in posted]

    async with user.client() as client, store_of(cluster) as store:
        author = Author(user, client)
        handle = await author.start(FORK)
        await eventually(lambda: turns() == SLOTS)
        # The queued jobs must stop at the ceiling even with no coordinator to tell them.
        coordinator.terminate()
        await eventually(lambda: coordinator.poll() is not None)
        author.touch("go")
        await eventually(lambda: has_spent(3))
        cluster.coordinator()
        await eventually(is_waiting)
        assert 3 <= (spent := turns()) < 3 + SLOTS
        (ceiling,) = await client.budget.show()
        assert (ceiling.usage.cost, ceiling.left, ceiling.resets_at.minute) == (spent, 0, 15)
        (held,) = (await handle.summary()).holds
        assert (held.reason, held.until) == ("budget", ceiling.resets_at)
        assert await eventually(told) == ["The monthly ceiling of $3 is spent"]

        prompt = await (await client.exec("hello", **user.options())).result()
        assert (prompt.status, prompt.failure.code) == ("failed", "budget")
        assert "acpq budget set --monthly USD" in prompt.failure.message
        refused = await author.run(FORK, on_limit="fail")
        assert (refused.status, refused.failure.code) == ("failed", "budget")
        task = script({"cost": 0.5}, "done")
        loop = await client.loop(task, interval="1h", name="nightly", detach=True, **user.options())
        assert (await loop.show()).history[-1].reason == "ceiling"
        assert turns() == spent

        (raised,) = await client.budget.set(monthly=10)
        assert raised.time_zone == "Asia/Kathmandu"
        run = await handle.result()
        assert (run.status, run.usage.cost, turns()) == ("completed", 8, 8)
        assert {step.attempt for step in run.steps} == {1}

        async def told_later():
            return (await told())[1:]

        (near,) = await eventually(told_later)
        assert near == "The monthly ceiling of $10 is 80% used, with $8.00 spent."
        await loop.trigger()
        await eventually(lambda: has_spent(8.5))
        by_loop = (await client.cost(by="loop")).rows
        assert [(row.key, row.usage.cost) for row in by_loop] == [("", 8), ("nightly", 0.5)]
    row = user("budget", "show").stdout.splitlines()[1].split()
    assert row[:6] == ["monthly", "all", "runs", "$10.00", "$8.50", "$1.50"]
    user("budget", "rm", "monthly")
    assert user("budget", "--json").json == []


async def test_a_ceiling_binds_only_its_owner_and_unknown_cost_is_not_zero(talk, monkeypatch):
    budget, owner = talk.client.budget, f"ada@{talk.user.cwd.parent.name}"
    tokens = {"usage": {"inputTokens": 1_000_000}}
    await budget.set(monthly=1.5, owner=owner)
    with monkeypatch.context() as patch:
        patch.setenv("ACPQ_OWNER", owner)
        assert (await talk.exec(tokens, "a")).ok
        refused = (await talk.exec(tokens, "b")).failure
        assert (refused.code, '"prices": {"small"' in refused.message) == ("budget", True)
        talk.user.write(
            ".acpqrc.json", json.dumps({"prices": {"small": {"input": 2, "output": 0}}})
        )
        talk.user("config", "trust")
        assert (await talk.exec(tokens, "c")).usage.cost == 2
        assert f"$1.5 for {owner} is spent" in (await talk.exec("d")).failure.message
    assert (await talk.exec("somebody else's")).ok
    assert len(talk.user.agent_events("turn_start")) == 3
    (removed,) = await budget.remove(owner=owner)
    assert (removed.usage.estimated_cost, removed.usage.turns_without_cost) == (2, 1)
    with pytest.raises(NotFoundError, match="no such ceiling"):
        await budget.remove(owner=owner)
    for wrong, cause in [
        ({}, "needs an amount"),
        ({"daily": -1}, "--daily cannot be -1"),
        ({"monthly": float("nan")}, "--monthly cannot be nan"),
        ({"daily": 1, "agent": "demo", "owner": "ada"}, "keep one"),
        ({"daily": 1, "tz": "Mars/Olympus"}, "no time zone"),
    ]:
        with pytest.raises(UsageError, match=cause):
            await budget.set(**wrong)


MISSHAPEN = """
    @flow.acp(output=list[int], session=None)
    def ask(ctx): return script({"cost": 2}, "bad")
"""


async def test_a_step_held_before_its_second_try_does_not_repeat_its_first(talk, monkeypatch):
    budget, owner = talk.client.budget, f"bea@{talk.user.cwd.parent.name}"
    await budget.set(monthly=1, owner=owner)
    monkeypatch.setenv("ACPQ_OWNER", owner)
    rules = [{"match": "cannot be used", "steps": [{"cost": 1}, "[7]"]}]
    agent = talk.user.agent("--rules", talk.user.write("rules.json", json.dumps(rules)))
    handle = await Author(talk.user, talk.client).start(MISSHAPEN, agent=agent)

    async def is_held():
        return (await handle.summary()).holds

    await eventually(is_held)
    await budget.set(monthly=10, owner=owner)
    run = await handle.result()
    assert (run.outputs.get("ask"), run.usage.cost) == ([7], 3), run.error
    assert len(talk.user.agent_events("turn_start")) == 2
