"""Steps that meet a usage limit, or a login that needs a person."""

import json
import re
import signal

import pytest

from acpq.errors import UsageError
from acpq_coordinator.monitoring.cluster_stats import take_cluster_stats
from tests.acpq.flows.author import write_flow
from tests.rig.user import script
from tests.rig.waiting import eventually

pytestmark = pytest.mark.anyio

FAN = """
    @flow.compute
    def items(ctx): return ctx.input["items"]
    @flow.acp
    def ask(ctx): return f"item {ctx.item} " + script(*ctx.input["steps"])
    @flow.compute
    def join(ctx): return len(ctx.branches)
    flow.fan_out(items, to=ask, join=join, limit=fork_limit)
"""


def fan(limit=None):
    return FAN.replace("fork_limit", repr(limit))


def refusal(message, times=1, before=(), then=("done",)):
    """The first turns are refused, whichever steps they belong to."""
    error = {"error": -32603, "message": message}
    return [{"first": times, "key": "limit", "then": [*before, error], "else": list(then)}]


async def held(handle, steps):
    async def look():
        run = await handle.show()
        return run if sum(hold.steps for hold in run.holds) == steps else None

    return await eventually(look, f"{steps} steps on hold")


async def test_one_step_finds_the_limit_all_wait_and_one_tries_first_at_the_reset(author, user):
    steps = refusal("usage limit, try again in 3s", then=[{"sleep": 0.3}, "done"])
    first = await author.client.exec(script(*steps), on_limit="wait", attempts=1, **user.options())
    async for event in first.events():
        if event.type in ("step_on_hold", "run_finished"):
            break
    second = await author.start(fan(), {"items": [0, 1, 2], "steps": steps})
    runs = [await handle.result() for handle in (first, second)]
    assert (runs[0].text, runs[1].outputs["join"]) == ("done", 3)
    assert {step.attempt for run in runs for step in run.steps} == {1}
    refused, trial, *others = user.agent_events("turn_start")
    assert trial["time"] >= refused["time"] + 3
    assert len(others) == 3
    assert min(turn["time"] for turn in others) >= user.agent_events("turn_end")[1]["time"]


async def test_a_turn_that_is_cut_short_goes_on_in_its_conversation(talk, user):
    work = [{"tool": "Edit"}, {"cost": 0.25}]
    steps = refusal("429", times=2, before=work, then=[{"cost": 0.25}, "done"])
    run = await talk.exec(*steps, on_limit="wait", backoff="600ms")
    assert ([step.outcome for step in run.steps], run.text) == (["held", "held", "ok"], "done")
    assert run.usage.cost == 0.75
    turns = user.agent_events("turn_start")
    assert len({turn["session"] for turn in turns}) == 1
    assert ["cut your last turn short" in turn["prompt"] for turn in turns] == [False, True, True]
    assert turns[1]["time"] - turns[0]["time"] >= 0.6


async def test_an_expired_login_is_one_approval_for_all_runs(author, user):
    given = {"items": [0, 1], "steps": refusal("OAuth token has expired", times=2)}
    client, handles = author.client, []
    for _ in range(2):
        handles.append(await author.start(fan(limit=1), given))
        await held(handles[-1], 2)

    async def waiting():
        ids = [handle.run_id for handle in handles]
        return [each for each in await client.approvals.list() if each.run_id in ids]

    (approval,) = await waiting()
    (worker,) = await client.workers()
    assert approval.kind == "login"
    (finding,) = [f for f in (await client.condition()).findings if approval.id in f.message]
    assert (finding.code, finding.message[:11]) == ("needs_login", "2 runs wait")
    assert f"log in to it on the worker {worker.name} ({worker.id})" in approval.summary
    assert [each.id for each in (await handles[1].show()).approvals] == [approval.id]
    with pytest.raises(UsageError, match="runs cancel"):
        await client.approvals.deny(approval)

    for name in (handles[0].run_id, handles[1].run_id, handles[1].run_id[:-1]):
        assert (await client.approvals.get(name)).id == approval.id
    await client.approvals.allow(handles[1].run_id)  # Too early: one step tries, and asks anew.
    (again,) = await eventually(waiting)
    assert (again.id != approval.id, len(user.agent_events("turn_start"))) == (True, 2)
    await client.approvals.answer(again, "resume")
    assert [(await handle.wait()).status for handle in handles] == ["completed"] * 2
    assert (await waiting(), len(user.agent_events("turn_start"))) == ([], 6)


async def test_no_credits_ends_a_script_with_6_and_a_prompt_that_works_ends_the_wait(client, user):
    given = json.dumps({"items": [0], "steps": refusal("Your credit balance is too low")})
    flow = write_flow(user, fan())
    ran = user("flow", "run", flow, "--agent", user.agent(), "--input-json", given, code=6)
    assert "add credits" in ran.stderr
    run_id = ran.stderr.partition("acpq approvals allow ")[2].partition("-")[0]
    assert "add credits" in user("runs", "show", run_id).stdout
    assert (await (await client.exec("hello", **user.options())).wait()).ok
    assert (await (await client.run(run_id)).wait()).ok


async def test_a_saved_session_turns_to_the_fallback_and_keeps_its_history(talk, user):
    fallback = user.agent("--models", "spare")
    assert (await talk.turn("remember the plum", model="large")).ok
    steps = refusal("usage limit, try again in 1h", then=[{"show": "model"}])
    assert (await talk.turn(*steps, fallback=fallback)).text == "spare"
    assert "remember the plum" in user.agent_events("turn_start")[-1]["prompt"]
    assert (await talk.turn({"show": "model"})).text == "large"

    # With both at their limits, a prompt fails.
    run = await talk.exec({"error": 429}, fallback=fallback)
    assert (run.failure.code, [step.outcome for step in run.steps][-1]) == ("quota", "failed")


async def test_a_limit_that_was_stored_outlives_its_worker_and_the_coordinator(cluster):
    user, coordinator = cluster.user, cluster.coordinator()
    worker = cluster.worker(ACPQ_CRASH_AT="login.limited")
    async with user.client() as client:
        prompt = script(*refusal("usage limit, try again in 1h"))
        handle = await client.exec(prompt, on_limit="wait", **user.options())
        assert await eventually(worker.poll) == -signal.SIGKILL
        cluster.worker()
        run = await held(handle, 1)
        coordinator.kill()
        cluster.coordinator()
        (refused,), (hold,) = user.agent_events("turn_start"), run.holds
        assert (run.status, hold.reason, run.approvals) == ("waiting", "limit", [])
        assert hold.until.timestamp() == pytest.approx(refused["time"] + 3600, abs=30)
        assert re.search(r"is at its limit on the worker .*, until 20\d\d-", run.waiting[0])
        stats = await take_cluster_stats(client._link.store)
        assert [each.count for each in stats.holds] == [1]
        assert (await (await client.exec("hello", **user.options())).wait()).ok
        assert (await handle.result()).text == "done"


async def test_a_session_keeps_the_turn_that_was_cut_short_when_its_wait_is_cancelled(talk):
    steps = refusal("usage limit, try again in 1h", before=["half done", {"tool": "Edit"}])
    await held(handle := await talk.queue(*steps, on_limit="wait"), 1)
    await handle.cancel()
    assert (await handle.wait()).status == "cancelled"
    assert (await talk.turn({"recall": "half done"})).text == "remembered"
