"""Cleaning, by command and by age."""

import math
import os
import shlex
import time

import pexpect
import pytest

from acpq.bus import layout
from acpq.bus.access import BrokerAddress
from acpq.bus.consumers import open_queue
from acpq.bus.records import heartbeats, index
from acpq.bus.records.queues import OwnQueue
from acpq.bus.store import open_store
from acpq.config.home import Home
from acpq.config.timing import Timing
from acpq.errors import NotFoundError
from acpq.wire.messages import run_journal
from acpq.wire.workers import WorkerHeartbeat
from acpq_coordinator.journals import Journals
from acpq_coordinator.retention import _delete_workers_consumers, _forget_sessions, sweep
from acpq_worker.cleanup.pools import clean_pools
from acpq_worker.cleanup.submissions import _remove_environments
from tests.rig.cluster import local_cluster
from tests.rig.user import ACPQ, User
from tests.rig.waiting import wait_until

pytestmark = pytest.mark.anyio

FLOW = """
from pathlib import Path
from acpq import Flow

flow = Flow("kept")

@flow.compute
def large(ctx):
    with open("ran", "a") as log:
        log.write("x")
    return "x" * 700_000

@flow.acp
def talk(ctx):
    return "hello"

@flow.compute
def last(ctx):
    if ctx.input == "picky" and not Path("mended").exists():
        raise ValueError("not yet")
    return len(ctx.outputs["large"])

flow.edge(large, talk, last)
"""
WAITING = """
import os
from acpq import Flow

flow = Flow("waiting")

@flow.checkpoint
def gate(ctx):
    return "go on?"

@flow.compute
def after(ctx):
    return os.environ["MARK"]

flow.edge(gate, after)
"""


@pytest.fixture
def user(cluster):
    cluster.coordinator(wait=False)
    cluster.worker(wait=False)
    return cluster.user


async def stored_counts(user):
    async with open_store(BrokerAddress.parse(user.env["ACPQ_URL"]), "test") as store:
        streams = set(layout.STREAMS) - {layout.STATE, layout.INBOX}
        counts = {stream.word: (await store.js.state(stream))["messages"] for stream in streams}
    return {word: count for word, count in counts.items() if count}


async def test_cleaning_leaves_a_tombstone_that_holds_the_key(user):
    flow = user.write("flow.py", FLOW)
    async with user.client() as client:
        run = await (await client.submit(flow, key="nightly", **user.options())).result()
        assert run.outputs["last"] == 700_000
        assert (await client.clean(older_than="1h")).cleaned == []
        assert (await client.clean(dry_run=True)).cleaned == [run.run_id]
        assert (await stored_counts(user))["objects"] > 2
        assert user("runs", "clean").stdout == "Cleaned 1 run.\n"
        assert await stored_counts(user) == {"journal": 1, "endings": 1}
        assert await client.runs() == []
        with pytest.raises(NotFoundError, match="cleaned"):
            await client.submit(flow, key="nightly", **user.options())
        assert await stored_counts(user) == {"journal": 1, "endings": 1}
    assert "cleaned" in user("runs", "show", run.run_id, code=4).error
    assert (user.cwd / "ran").read_text() == "x"


async def test_cleaning_all_asks_a_person_but_not_a_script_on_a_terminal(user):
    command = shlex.join([*ACPQ, "runs", "clean"])
    async with user.client() as client:
        for answer, left in [("", 1), ("y", 0), (None, 0)]:
            if not await client.runs():
                await (await client.submit(user.write("flow.py", FLOW), **user.options())).wait()
            # With -m, the shell makes each command a job, as it does at its prompt.
            argv = ["-c" if answer is None else "-mc", f"{command}; echo ended $?"]
            with pexpect.spawn("sh", argv, cwd=user.cwd, env=user.env, timeout=60) as terminal:
                if answer is not None:
                    terminal.expect_exact("Delete 1 finished run, however recent")
                    terminal.sendline(answer)
                terminal.expect_exact(f"ended {left}")
            assert len(await client.runs()) == left


async def test_what_is_still_needed_is_spared(user):
    async with user.client() as client:
        waiting = await client.submit(user.write("waiting.py", WAITING), **user.options())
        failed = await client.submit(user.write("flow.py", FLOW), "picky", **user.options())
        await failed.wait()
        user.write("mended", "")
        retry = await client.retry(failed.run_id)
        await retry.wait()
        refusal = user("runs", "clean", failed.run_id, waiting.run_id, "--format", "json", code=1)
        assert refusal.json["spared"].keys() == {failed.run_id, waiting.run_id}
        assert len((await retry.show()).outputs["large"]) == 700_000
        assert (await client.clean()).cleaned == [retry.run_id, failed.run_id]
        assert [run.run_id for run in await client.runs()] == [waiting.run_id]


async def test_listing_crosses_the_gaps_that_cleaning_leaves(user):
    async with user.client() as client:
        handles = [await client.exec(f"number {n}", **user.options()) for n in range(12)]
        for handle in handles:
            await handle.wait()
        kept = [handles[n].run_id for n in (9, 8, 4, 1)]
        await client.clean(*(handle.run_id for handle in handles if handle.run_id not in kept))
        assert [run.run_id for run in await client.runs()] == kept


def test_old_runs_go_by_themselves_and_a_waiting_one_keeps_its_environment(tmp_path, nats_server):
    with local_cluster(tmp_path, nats_server, ACPQ_RETENTION="2s", ACPQ_LEASE="4s") as env:
        user = User(env, tmp_path)
        user.write("waiting.py", WAITING)
        waiting = user("submit", "waiting.py", "--format", "quiet", env={"MARK": "kept"}, code=6)
        user("--agent", user.agent(), "exec", "hello")
        environments = user.home / "environments"
        wait_until(lambda: len(os.listdir(environments)) == 1, "the exec's environment to go")
        wait_until(
            lambda: user("runs", "--format", "quiet").stdout == waiting.stdout, "the exec to go"
        )
        assert user("runs", "resume", waiting.stdout.strip()).json["after"] == "kept"


async def test_a_pruned_session_leaves_nothing_in_the_end_and_the_others_stay(user):
    async with (
        user.client() as client,
        open_store(BrokerAddress.parse(user.env["ACPQ_URL"]), "t") as store,
    ):
        kept, closed, pruned = [await client.sessions.new(name, **user.options()) for name in "abc"]
        await pruned.close()
        await client.sessions.prune(everyone=True)
        await closed.close()
        await _forget_sessions(store, 0)
        assert (await stored_counts(user))["snapshots"] == 3
        await _forget_sessions(store, math.inf)
        assert (await stored_counts(user))["snapshots"] == 2
        pointers = await store.read_all(layout.STATE, "scope.*", str)
        assert [pointer.value for pointer in pointers] == [kept.id, closed.id]
        again = await client.sessions.new("c", **user.options())
        assert (await (await again.prompt("hello", **user.options())).result()).text == "hello"


async def test_what_cannot_be_read_is_skipped_and_the_rest_is_cleaned(user, caplog):
    async with (
        user.client() as client,
        open_store(BrokerAddress.parse(user.env["ACPQ_URL"]), "t") as store,
    ):
        runs = [await (await client.exec(text, **user.options())).result() for text in "abc"]
        damaged, by_command, by_sweep = (run.run_id for run in runs)
        await store.js.append(layout.JOURNAL, run_journal(damaged), b'{"environment": "kept"}')
        for stream, key in (
            (layout.SNAPSHOTS, "lane.damaged"),
            (layout.SNAPSHOTS, "loop.damaged"),
            (layout.STATE, "scope.damaged"),
        ):
            await store.js.append(stream, key, b"?")
        done = await client.clean(dry_run=True)
        assert (done.cleaned, list(done.spared)) == ([by_sweep, by_command], [damaged])
        assert (await client.clean(by_command)).cleaned == [by_command]

        await store.js.append(layout.STATE, "worker.damaged", b"?")
        await heartbeats.write_heartbeat(
            store, WorkerHeartbeat("w", "w", "", 0, (), 1, 0, 30, 0, "gone")
        )
        journals = Journals(store, lambda *_: None, math.inf)
        await sweep(store, journals, Timing.from_environment(), time.time() + 1e9)
        assert [run async for run in index.oldest_first(store)] == [damaged]
        assert await store.js.first(layout.STATE, "tombstone.*") is None
        assert await store.js.last(layout.STATE, "worker.w") is None
        for skipped in (f"run {damaged}", "session damaged", "loop damaged", "worker.damaged"):
            assert f"{skipped}: cannot read" in caplog.text

        home = Home(user.cwd / "another home")
        for name in ("kept", "unused"):
            (home.directory("environments") / f"{name}.json").touch()
        await _remove_environments(home, store, math.inf)
        assert os.listdir(home.path / "environments") == ["kept.json"]
        for owner in (damaged, *"abcdef"):
            os.utime(home.directory(f"scratch/{owner}"), (0, 0))
        await clean_pools(home, store, 0)
        assert os.listdir(home.path / "scratch") == [damaged]


async def test_the_consumers_that_format_1_gave_each_worker_are_deleted_but_not_the_jobs(cluster):
    async with open_store(BrokerAddress.parse(cluster.broker.url), "test") as store:
        for name in ("worker-host-1", "worker-host-1-bulk", "pool-default-main"):
            await store.js.append(layout.JOBS, f"{name}.run.1", b"{}")
            async with open_queue(store.js, layout.JOBS, name, f"{name}.>", 30) as queue:
                assert await queue.next()
        await _delete_workers_consumers(store)
        state = await store.js.state(layout.JOBS)
        assert (state["consumer_count"], state["messages"]) == (1, 3)
        assert await OwnQueue(store, "worker-host-1", 30).next()
