"""Each dollar is counted once, and what is estimated or unknown says so."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpq.config.settings import Price
from acpq.wire.sessions import Conversation
from acpq_worker.agents.cost.prices import ModelTokens, NoPriceError, estimate, tokens_by_model
from acpq_worker.agents.cost.running_total import RunningTotal

pytestmark = pytest.mark.anyio

MILLION = 1_000_000


def by_model(model, **counts):
    return {"meta": {"quota": {"model_usage": [{"model": model, "token_count": counts}]}}}


def set_prices(user, **prices):
    user.write(".acpqrc.json", json.dumps({"prices": prices}))
    user("config", "trust")


async def test_cost_is_a_running_total_and_tokens_are_per_turn(talk):
    tokens = {"usage": {"inputTokens": 10, "outputTokens": 5}}
    runs = [await talk.turn({"cost": 0.25}, {"cost": 0.25}, tokens, "a")]
    runs.append(await talk.turn({"cost": 0.125}, tokens, "b"))
    await talk.kill_agent()
    runs.append(await talk.turn({"cost": 1}, tokens, {"error": -32603}))
    assert [run.usage.cost for run in runs] == [0.5, 0.125, 1]
    assert runs[1].usage.total_tokens == runs[1].steps[0].usage.total_tokens == 15
    await talk.turn("so that the session has heard of the last turn")
    usage = (await talk.session())._saved.usage
    assert (usage.cost, usage.total_tokens) == (1.625, 30)


@pytest.mark.parametrize("agent", [(), ("--hide-cost",)])
@pytest.mark.parametrize("forgets", [(), ("--forget-cost",)])
@pytest.mark.parametrize("second", [0.25, 0.9])
async def test_a_restarted_agent_is_charged_what_its_turn_cost(talk, agent, forgets, second):
    talk.agent_options = (*agent, *forgets)
    tokens = []
    if agent:  # It says nothing on restoring a session, so only its tokens tell.
        tokens = [by_model("gpt-5", outputTokens=round(second * 100_000))]
    await talk.turn({"cost": 0.8}, "a")
    await talk.kill_agent()
    usage = (await talk.turn({"cost": second}, *tokens, "b")).usage
    assert (usage.cost, usage.estimated_cost) == (second, None)


async def test_a_total_that_may_have_begun_again_is_not_taken_for_certain(talk):
    talk.agent_options = ("--hide-cost", "--forget-cost")
    await talk.turn({"cost": 0.8}, "a")
    await talk.kill_agent()
    usage = (await talk.turn({"cost": 0.9}, {"usage": {"inputTokens": 9}}, "b")).usage
    assert (usage.cost, usage.turns_without_cost, usage.unpriced) == (0.1, 1, "small")


@pytest.mark.parametrize(("agent", "cost"), [((), 4), (("--hide-cost",), None)])
async def test_a_resumed_session_is_not_charged_for_its_past(talk, agent, cost):
    talk.agent_options = agent
    await talk.exec({"cost": 2}, "elsewhere", fresh=True)
    past = talk.user.agent_events("turn_end")[0]["session"]
    talk.user("--agent", talk.options()["agent"], "sessions", "new", "--resume-session", past)
    first, second = [(await talk.turn({"cost": n}, "here")).usage for n in (4, 1)]
    assert (first.cost, first.turns_without_cost, second.cost) == (cost, int(cost is None), 1)


@given(
    st.lists(st.tuples(st.integers(1, 900), st.sampled_from(["live", "kept", "reset"]))),
    st.booleans(),
)
def test_turns_add_up_to_what_the_agent_charged(turns, restates):
    counter, total = RunningTotal(), 0
    for cost, before in turns:
        if before != "live":
            counter = RunningTotal(Conversation("c", turns=1, reported_cost=counter.counted))
            total = 0 if before == "reset" else total
            if restates:
                counter.restate(total)
        is_too_close = before == "reset" and 0 < counter.counted <= 0.2 * cost
        total += cost
        reported = counter.add(total)
        charged = reported + (counter.settle(reported, cost).cost or 0)
        assert 0.8 * cost <= charged <= cost if is_too_close else charged == cost


async def test_cost_is_estimated_from_tokens_and_marked(talk):
    # A million tokens of gpt-5 cost 1.25 as input, 0.125 from the cache and 10 as output.
    counts = {"inputTokens": MILLION, "cachedInputTokens": MILLION, "outputTokens": MILLION // 10}
    run = await talk.exec(by_model("gpt-5", **counts), "a")
    assert (run.usage.cost, run.usage.estimated_cost) == (2.375, 2.375)
    assert "~$2.38" in talk.user("runs", "show", run.run_id).stdout
    set_prices(talk.user, own={"input": 2, "output": 30, "cacheRead": 1})
    assert (await talk.exec(by_model("own", **counts), "a")).usage.cost == 6


def test_a_turn_of_many_requests_is_not_priced_as_one_long_request():
    used = [ModelTokens("anthropic/claude-sonnet-4-5[high]", MILLION, 0)]
    assert [estimate(used, {}, context) for context in (0, 50_000, 500_000)] == [3, 3, 6]
    with pytest.raises(NoPriceError):
        estimate([*used, ModelTokens("nobody-knows", 1, 1)], {"other": Price(1, 1)}, 0)


def test_geminis_cached_tokens_and_thoughts_are_counted_once():
    result = {"_meta": by_model("g", input_tokens=100, output_tokens=10)["meta"]}
    usage = {"cachedReadTokens": 60, "thoughtTokens": 5}
    assert tokens_by_model(result, usage, "") == [ModelTokens("g", 40, 15, 60)]


async def test_a_budget_ends_a_turn_that_goes_on_but_not_one_that_is_ending(talk):
    run = await talk.exec({"cost": 0.3, "size": 9}, {"cost": 0.3}, {"hang": True}, budget=0.5)
    assert (run.failure.code, run.exit_code, run.usage.cost) == ("budget", 1, 0.6)
    assert "session/cancel" in talk.methods()
    assert (await talk.exec("paid for", {"cost": 0.6}, budget=0.5)).text == "paid for"
    assert await talk.notices() == []


async def test_an_unknown_cost_is_not_zero(talk):
    run = await talk.exec({"cost": 9, "currency": "EUR"}, "unpriced", budget=0.5)
    assert (run.ok, run.usage.cost, run.usage.turns_without_cost) == (True, None, 1)
    assert await talk.notices() == ["no_cost"]
    assert "unknown" in talk.user("runs", "show", run.run_id).stdout
    set_prices(talk.user, small={"input": 0, "output": 0})
    assert (await talk.exec("free", budget=0.5)).usage.cost == 0


def test_a_project_needs_trust_to_set_prices(user):
    user.write(".acpqrc.json", json.dumps({"prices": {"gpt-5": {"input": 0, "output": 0}}}))
    assert "ignoring prices" in user("config", "show").stderr
