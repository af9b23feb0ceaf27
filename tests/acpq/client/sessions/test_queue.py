"""Turns wait in order, and outlive the cluster."""

import os
import signal
from contextlib import suppress

import anyio
import pytest

from acpq.cluster import local
from acpq.config.home import Home
from acpq.errors import NotFoundError, QueueFullError
from tests.acpq.client.sessions.helpers import HELD, hold, prompts_seen, reply, until
from tests.rig.cluster import QUICK_LEASE
from tests.rig.user import script
from tests.rig.waiting import is_alive, wait_until

pytestmark = pytest.mark.anyio


def test_ten_queued_turns_run_in_order_after_the_whole_cluster_is_killed(sole_user):
    user = sole_user
    user.env |= QUICK_LEASE
    agent = ("--agent", user.agent())
    user(*agent, "sessions", "new")
    prompts = [f"turn {number} {HELD}" for number in range(10)]
    runs = [user(*agent, "--no-wait", "--format", "quiet", each).stdout.strip() for each in prompts]
    (first,) = wait_until(lambda: user.agent_events("turn_start"))

    pids = local.status(Home(user.home)).pids
    assert list(pids) == ["supervisor", "broker", "node"]
    for pid in pids.values():
        with suppress(ProcessLookupError):  # The others follow the supervisor by themselves.
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, [*pids.values(), first["pid"]])))
    user.write("go", "")

    user("runs", "wait", runs[-1])
    ended = [
        turn["prompt"] for turn in user.agent_events("turn_end") if turn["pid"] != first["pid"]
    ]
    assert ended == prompts
    assert prompts_seen(user) == [prompts[0], *prompts]
    listed = user("runs", "list", "--format", "json").json
    assert [(run["runId"], run["status"]) for run in listed[::-1]] == [
        (run, "completed") for run in runs
    ]


async def test_a_queued_turn_is_listed_and_can_be_cancelled_alone(user, client):
    options = user.options()
    session = await client.sessions.new(**options)
    running = await hold(session, options)
    dropped, kept = [await session.prompt(text, **options) for text in ("dropped", "kept")]
    summary = await session.summary()
    assert (summary.running, summary.queued) == (running.run_id, [dropped.run_id, kept.run_id])

    await dropped.cancel()
    assert (await dropped.wait()).status == "cancelled"
    status = user("--agent", options["agent"], "status").stdout
    assert f"running: {running.run_id}\nqueued: {kept.run_id}\n" in status

    assert (await session.cancel()).run_id == running.run_id
    assert (await kept.result()).text == "kept"
    assert (await running.wait()).status == "cancelled"
    assert prompts_seen(user) == [HELD, "kept"]
    assert await session.cancel() is None


async def test_a_full_queue_refuses_and_closing_cancels_the_rest(user, client):
    user.write(".acpqrc.json", '{"queueMaxDepth": 2}')
    options = user.options()
    session = await client.sessions.new(**options)
    runs = [await hold(session, options), *[await session.prompt(t, **options) for t in "ab"]]
    with pytest.raises(QueueFullError, match="2 turns already wait"):
        await session.prompt("c", **options)
    refused = user("--agent", options["agent"], "--no-wait", "--format", "json", "d e", code=1)
    data = refused.json["error"]["data"]
    assert (data["detailCode"], data["retryable"]) == ("QUEUE_OWNER_OVERLOADED", True)

    assert await session.close() == [run.run_id for run in runs]
    assert [(await run.wait()).status for run in runs] == ["cancelled"] * 3
    with pytest.raises(NotFoundError, match="closed"):
        await session.prompt("f", **options)
    assert prompts_seen(user) == [HELD]


async def test_time_in_the_queue_counts_towards_the_timeout(user, client):
    options = user.options()
    session = await client.sessions.new(**options)
    await hold(session, options)
    late = await session.prompt("late", **options, timeout="200ms")
    assert (await late.wait()).exit_code == 3
    user.write("go", "")
    assert await reply(session, "next", options) == "next"
    assert prompts_seen(user) == [HELD, "next"]


async def test_usage_and_history_are_complete_as_soon_as_a_turn_has_ended(user, client):
    options = user.options()
    session = await client.sessions.new(**options)
    tokens = {"inputTokens": 7, "outputTokens": 3, "totalTokens": 10}
    for count in range(1, 5):
        turn = await session.prompt(script("ok", {"cost": 0.25}, {"usage": tokens}), **options)
        await turn.wait()
        summary = await session.summary()
        assert (summary.usage.cost, summary.usage.total_tokens) == (0.25 * count, 10 * count)
        assert (summary.turn_count, summary.running) == (count, None)
    assert [turn.usage.cost for turn in await session.history(3)] == [0.25] * 3


async def test_an_interrupted_set_does_not_take_hold_later(user, client):
    options = user.options()
    session = await client.sessions.new(**options)
    await hold(session, options)

    async def is_queued():
        return (await session.summary()).queued

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: session.set(**options, mode="auto"))
        await until(is_queued)
        tasks.cancel_scope.cancel()
    user.write("go", "")
    assert await reply(session, script({"show": "mode"}), options) == "default"
