"""Notifications, from what happens in a cluster to what a target receives."""

import time

import anyio
import pexpect
import pytest

from acpq.bus.layout import NOTIFICATIONS, STREAMS
from acpq.bus.records import notifications
from acpq.bus.store import open_store
from acpq.bus.sweeping import stored_messages
from acpq.errors import DeniedError
from acpq.util.ids import new_id
from acpq.wire.notifications import FollowerMark, Notification
from acpq_coordinator.monitoring.cluster_stats import take_cluster_stats
from tests.rig.notify_targets import CommandTarget, set_targets, web_target
from tests.rig.user import ACPQ, script
from tests.rig.waiting import eventually
from tests.system.facts import store_of

pytestmark = pytest.mark.anyio

FLOW = """
    from acpq import Flow

    flow = Flow("wide")

    @flow.compute
    def items(ctx):
        return list(range(ctx.input["count"]))

    @flow.compute
    def work(ctx):
        if ctx.input["fails"]:
            raise RuntimeError("<!channel> @everyone look")

    @flow.checkpoint
    def review(ctx):
        return "Ship it, @here?"

    @flow.compute
    def gather(ctx):
        return None

    flow.fan_out(items, over="$", to=work, join=gather, ON_ERROR)
    flow.edge(work, review)
    flow.edge(review, gather)
"""
ON_ERROR = {"fail": 'on_error="fail"', "collect": 'on_error="collect", min_ok=0'}


async def start(user, client, count, *, fails, on_error="collect"):
    flow = user.write(f"{on_error}.py", FLOW.replace("ON_ERROR", ON_ERROR[on_error]))
    return await client.submit(flow, {"count": count, "fails": fails}, **user.options())


async def until_all_are_handled(store):
    async def is_quiet():
        listing = await store.js.call(f"CONSUMER.LIST.{NOTIFICATIONS.name}")
        return not any(c["num_pending"] or c["num_ack_pending"] for c in listing["consumers"])

    await eventually(is_quiet)


async def test_each_matter_is_one_message_to_each_target_that_wants_it(cluster, tmp_path):
    user, other_home = cluster.user, tmp_path / "other" / "home"
    shared = CommandTarget(tmp_path / "shared")
    own = CommandTarget(tmp_path / "own", on=["completed"])
    set_targets(user.home, shared.setting)
    set_targets(other_home, shared.setting, own.setting)
    cluster.coordinator(wait=False)
    cluster.worker(wait=False)
    cluster.worker(wait=False, ACPQ_HOME=str(other_home))
    async with store_of(cluster) as store, user.client() as client:
        collected = await start(user, client, 30, fails=True)
        failed = await start(user, client, 3, fails=True, on_error="fail")
        asking = await start(user, client, 5, fails=False)
        fine = await client.exec("hello", **user.options())
        permission = await client.exec(
            script({"permission": "Run make", "kind": "execute"}),
            **user.options(),
            non_interactive_permissions="wait",
        )
        await client.loop(
            flow=user.cwd / "fail.py",
            input={"count": 1, "fails": True},
            name="night shift",
            interval="1h",
            max_failures=1,
            detach=True,
            **user.options(),
        )
        for _ in range(2):
            await notifications.post(store, Notification("budget", "day 1", "All is spent."))
        await eventually(lambda: len(shared.messages()) >= 7 and own.messages())
        await until_all_are_handled(store)
        assert sorted(message["event"] for message in shared.messages()) == [
            "budget",
            *["failed"] * 3,  # the third is the loop's run
            "paused",
            *["waiting"] * 2,
        ]
        assert [message["runId"] for message in own.messages()] == [fine.run_id]

        (message,) = shared.messages(collected.run_id)
        assert message["summary"].endswith("ended with 30 failed branches.")
        assert message["command"] == f"acpq runs retry {collected.run_id}"
        (message,) = shared.messages(failed.run_id)
        assert "failed at work" in message["summary"]
        assert "\u2039!channel> @\u200beveryone look" in message["summary"]
        assert "Ship it, @\u200bhere?" in shared.messages(asking.run_id)[0]["summary"]

        # A message's command is one that works as it stands.
        (paused,) = [message for message in shared.messages() if message["event"] == "paused"]
        assert paused["command"] == "acpq loops resume 'night shift'"
        (message,) = shared.messages(permission.run_id)
        assert "Run make" in message["summary"]
        user(*message["command"].split()[1:])
        assert (await permission.result()).ok

        await client.clean(failed.run_id)
        assert await store.js.first(NOTIFICATIONS, f"{failed.run_id}.*") is None


async def test_delivery_outlasts_crashes_and_a_failing_target(cluster):
    user = cluster.user
    with web_target() as web:
        web.status = 503
        set_targets(user.home, {"url": web.url, "name": "chat"})
        cluster.coordinator(wait=False)
        first = cluster.worker(wait=False, ACPQ_CRASH_AT="notifier.sent")
        async with store_of(cluster) as store, user.client() as client:
            run = await start(user, client, 1, fails=True)
            await eventually(lambda: first.poll() is not None, "the worker's crash")
            cluster.worker(wait=False)

            async def is_failing():
                return (await take_cluster_stats(store)).targets["failing"] == 1

            await eventually(is_failing)
            assert "undelivered" in [each.code for each in (await client.condition()).findings]
            findings = user("doctor", "--no-agents", "--json", code=1).json["findings"]
            (finding,) = [finding for finding in findings if finding["status"] == "problem"]
            assert finding["message"].startswith("chat on ")
            assert "status 503" in finding["message"]
            assert (await run.summary()).status == "completed"

            web.status = 200
            await until_all_are_handled(store)
            (message,) = web.received
            assert (message["title"], message["type"]) == ("acpq: failed", "failure")
            assert message["message"].endswith(f"\nacpq runs retry {run.run_id}")
            assert not await is_failing()
            for stream in (stream for stream in STREAMS if not stream.is_queue):
                for stored in await stored_messages(store, stream, ">"):
                    assert b"s3cret" not in stored.body
    assert not any("s3cret" in role.log.read_text() for role in cluster.roles)


async def test_a_run_on_a_terminal_sends_nothing_until_the_person_leaves(cluster, tmp_path):
    user, log = cluster.user, CommandTarget(tmp_path / "log")
    cluster.coordinator(wait=False)
    cluster.worker()
    set_targets(user.home, log.setting)  # A running worker picks it up.
    flow = user.write("flow.py", FLOW.replace("ON_ERROR", ON_ERROR["fail"]))

    def on_terminal(fails):
        words = [*ACPQ[1:], "-a", "demo", "submit", str(flow), "--input-json"]
        words.append(f'{{"count": 1, "fails": {fails}}}')
        return pexpect.spawn(ACPQ[0], words, env=user.env, cwd=user.cwd, timeout=60)

    async with store_of(cluster) as store, user.client() as client:
        with on_terminal("true") as failing, on_terminal("false") as asking:
            await anyio.to_thread.run_sync(failing.expect, pexpect.EOF)
            await anyio.to_thread.run_sync(asking.expect, "Ship it")
            # This is sent only after the two earlier notifications have been looked at.
            unwatched = await start(user, client, 1, fails=True)
            await eventually(log.messages)
            assert [message["runId"] for message in log.messages()] == [unwatched.run_id]
            asking.kill(9)
        await until_all_are_handled(store)
    assert [message["event"] for message in log.messages()] == ["failed", "waiting"]


async def test_the_roles_of_a_secured_cluster_may_do_their_parts(secured):
    run, waiting = new_id(), Notification("waiting", "key", "Come.")
    async with (
        open_store(secured.address("worker"), "test", retry_for=30) as worker,
        open_store(secured.address("client"), "test", retry_for=30) as client,
    ):
        await notifications.mark_follower(client, run, FollowerMark("left"))
        assert (await notifications.read_follower(worker, run)).value.state == "left"
        await notifications.write_statuses(worker, run, [])
        with pytest.raises(DeniedError):
            await notifications.post(client, waiting)
        async with notifications.open_target(worker, run, time.time(), 30) as queue:
            await notifications.post(worker, waiting)
            delivery = await queue.next(30)
            assert await worker.decode(delivery.stored, Notification) == waiting
            await delivery.ack()

            async def is_empty():
                return not await queue.has_messages()

            await eventually(is_empty)
