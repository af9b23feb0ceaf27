"""Each role can do its own work under the broker's permissions, and not the others'."""

import subprocess
import time

import anyio
import msgspec
import pytest

from acpq.bus.connection import REQUEST_SECONDS
from acpq.bus.layout import CLAIMS, EVENTS, INBOX, JOBS, JOURNAL, OBJECTS, SNAPSHOTS, STATE
from acpq.bus.records import inbox
from acpq.bus.store import open_store
from acpq.errors import AcpqError, DeniedError
from acpq.util.ids import new_id
from acpq.wire.messages import CancelRun, Envelope, run_journal
from tests.rig.user import script
from tests.rig.waiting import wait_until

pytestmark = pytest.mark.anyio

FLOW = """
    from acpq import Flow

    flow = Flow("gated")

    @flow.compute
    def big(ctx):
        return "x" * 700_000

    @flow.checkpoint(choices=["go", "stop"])
    def gate(ctx):
        return "Go on?"

    @flow.acp
    def last(ctx):
        return f"{len(ctx.outputs['big'])} {ctx.outputs['gate']}"

    flow.edge(big, gate, last)
"""

FORBIDDEN_TO_BOTH = [
    JOURNAL.subject("run.x"),
    SNAPSHOTS.subject("lane.x"),
    JOBS.subject("queue.x.1"),
    INBOX.subject("internal"),
    f"$JS.API.STREAM.DELETE.{JOURNAL.name}",
    f"$JS.API.STREAM.UPDATE.{JOURNAL.name}",
    "$JS.API.STREAM.CREATE.MINE",
    f"$JS.API.STREAM.PURGE.{OBJECTS.name}",
    f"$JS.API.STREAM.MSG.DELETE.{CLAIMS.name}",
    f"$JS.API.CONSUMER.MSG.NEXT.{INBOX.name}.coordinators",
    f"$JS.API.CONSUMER.DELETE.{INBOX.name}.coordinators",
]
FORBIDDEN = {
    "client": [
        *FORBIDDEN_TO_BOTH,
        INBOX.subject("report"),
        CLAIMS.subject("x.1"),
        EVENTS.subject("x"),
        STATE.subject("worker.x"),
        f"$JS.API.CONSUMER.MSG.NEXT.{JOBS.name}.queue",
    ],
    "worker": [*FORBIDDEN_TO_BOTH, INBOX.subject("command")],
}


def store_of(secured, role):
    return open_store(secured.address(role), "test", retry_for=30)


async def until(fact):
    with anyio.fail_after(60):
        while not (value := await fact()):
            await anyio.sleep(0.02)
    return value


async def test_every_kind_of_work_is_permitted_and_no_secret_is_stored(secured):
    user = secured.user
    options = user.options()
    async with user.client() as client:
        asking = script({"permission": "Edit", "then": "allowed"})
        run = await client.exec(asking, non_interactive_permissions="wait", **options)
        (question,) = await until(client.approvals.list)
        await client.approvals.allow(question.id)
        assert (await run.result()).ok

        flow = await client.submit(user.write("gated.py", FLOW), **options)
        (gate,) = await until(client.approvals.list)
        await client.approvals.answer(gate.id, "go")
        assert (await flow.result()).outputs["last"] == "700000 go"

        for prompt in ("the word is plum", script({"recall": "plum"})):
            assert (await (await client.session(prompt, **options)).result()).ok
        session, _ = await client.sessions.ensure(None, **options)
        assert [turn.reply for turn in await session.history()][-1] == "remembered"
        archive = await session.export()
        await session.close()
        await client.sessions.prune(agent=user.agent())
        await client.sessions.import_(archive, "copy", agent=user.agent(), cwd=user.cwd)

        plan = {"interval": "100ms", "max": 2, "name": "twice", "detach": True}
        loop = await client.loop("again", **plan, **options)
        assert (await loop.result()).exit_code == 0
        assert [turn["prompt"] for turn in user.agent_events("turn_start")].count("again") == 2
        await loop.remove()

        hanging = await client.exec(script({"hang": True}), **options)
        assert await hanging.cancel()
        assert (await hanging.wait()).status == "cancelled"
        assert [worker.state for worker in await client.workers()] == ["serving"]

    passwords = [secured.address(role).login[1] for role in ("client", "worker", "coordinator")]
    stored = [path for path in (secured.files / "broker-1/store").rglob("*") if path.is_file()]
    logs = list(secured.directory.glob("*.log"))
    everything = b"".join(path.read_bytes() for path in stored + logs if path.exists())
    assert b"the word is plum" in everything
    assert not [password for password in passwords if password.encode() in everything]

    assert flow.run_id in user("runs", "clean", "--format", "json").json["cleaned"]
    assert user("runs", "list", "--format", "json").json == []
    assert not [role for role in secured.roles if "does not permit" in role.said()]


def test_a_worktrees_changes_come_home(secured, tmp_path):
    user = secured.user
    for command in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "first"]):
        subprocess.run(["git", *command], cwd=tmp_path, env=user.env, check=True)
    prompt = script({"write": "new.txt", "content": "changed"}, "done")
    flags = ["--agent", user.agent(), "--worktree", "--no-wait", "--format", "quiet"]
    run = user(*flags, "exec", prompt, cwd=tmp_path).stdout.strip()
    user("runs", "wait", run)
    user("runs", "apply", run, cwd=tmp_path)
    assert (tmp_path / "new.txt").read_text() == "changed"


@pytest.mark.parametrize("role", FORBIDDEN)
async def test_what_a_role_may_not_do_is_refused_at_once_and_by_name(secured, role):
    async with store_of(secured, role) as store:
        for subject in FORBIDDEN[role]:
            began = time.monotonic()
            with pytest.raises(DeniedError, match=f"does not permit a {role} to use") as denied:
                await store.connection.request(subject, b"{}")
            assert subject in str(denied.value)
            assert time.monotonic() - began < REQUEST_SECONDS


def test_a_workers_file_starts_no_run(secured):
    user, as_worker = secured.user, {"ACPQ_CLUSTER": str(secured.file("worker"))}
    ran = user("--agent", user.agent(), "exec", "not for workers", env=as_worker, code=1)
    assert "does not permit a worker to use acpq.inbox.command" in ran.error
    assert "not for workers" not in [turn["prompt"] for turn in user.agent_events("turn_start")]


@pytest.mark.parametrize("role", FORBIDDEN)
async def test_an_answer_cannot_be_addressed_to_a_stream(secured, role):
    key = f"run.{new_id()}"
    async with store_of(secured, role) as store:
        for operation in (f"STREAM.INFO.{JOURNAL.name}", f"STREAM.MSG.GET.{STATE.name}"):
            await store.connection.publish(f"$JS.API.{operation}", reply=JOURNAL.subject(key))
        await store.connection.publish(STATE.subject("clock"), reply=JOURNAL.subject(key))
        for _ in range(20):  # These are answered after those.
            await store.now()
        assert await store.js.last(JOURNAL, key) is None


async def test_a_coordinator_sends_receipts_only_to_inboxes(secured):
    run, key = new_id(), f"run.{new_id()}"
    async with store_of(secured, "client") as store:
        await inbox.post(
            store, Envelope(new_id(), run_journal(run), CancelRun("x"), reply=JOURNAL.subject(key))
        )
        wait_until(lambda: any(run in role.said() for role in secured.roles), "the refusal")
        assert await store.js.last(JOURNAL, key) is None


@pytest.mark.parametrize("others", ["_INBOX.>", "_INBOX.worker.>", "acpq.>"])
async def test_a_client_hears_nothing_meant_for_other_roles(secured, others, caplog):
    heard = []
    async with (
        store_of(secured, "client") as client,
        store_of(secured, "worker") as worker,
        client.connection.subscribed(others, heard.append),
    ):
        for store in (client, worker, client):
            await store.now()
    assert heard == []
    assert f"does not permit a client to use {others.lower()}" in caplog.text


async def test_a_value_that_was_overwritten_is_not_taken_for_the_original(secured):
    async with store_of(secured, "client") as store:
        blob = await store.objects.put(new_id(), msgspec.json.encode("a result"))
        await store.js.append(OBJECTS, f"{blob.owner}.{blob.digest}.0", b'"a change"')
        with pytest.raises(AcpqError, match="has been altered"):
            await store.objects.get(blob)


async def test_a_consumer_cannot_deliver_into_a_journal(secured):
    name, key = new_id(), f"run.{new_id()}"
    async with store_of(secured, "client") as store:
        await store.now()
        subject = STATE.subject("clock")
        config = {"name": name, "filter_subject": subject, "deliver_subject": JOURNAL.subject(key)}
        request = {"stream_name": STATE.name, "config": config | {"ack_policy": "none"}}
        before = (await store.js.state(JOURNAL))["last_seq"]
        await store.js.call(f"CONSUMER.CREATE.{STATE.name}.{name}.{subject}", request)
        for _ in range(20):
            await store.now()
        await store.js.call(f"CONSUMER.DELETE.{STATE.name}.{name}")
        assert await store.js.last(JOURNAL, key) is None
        assert (await store.js.state(JOURNAL))["last_seq"] == before
