"""Replicas, and backup and restore."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from acpq.bus.layout import STREAMS
from acpq.bus.store import open_store
from acpq.errors import NotFoundError, UsageError
from tests.rig.secured import SecuredCluster

pytestmark = pytest.mark.anyio

MANUAL = Path(__file__).parents[3] / "docs/reference/operations.md"
FLOW = """
    from acpq import Flow

    flow = Flow("paused")

    @flow.acp
    def costly(ctx):
        return "the costly step"

    @flow.checkpoint
    def gate(ctx):
        return "Go on?"

    @flow.compute
    def last(ctx):
        return ctx.outputs["costly"]

    flow.edge(costly, gate, last)
"""


def documented(start, cwd):
    (line,) = re.findall(rf"^{start} .*", MANUAL.read_text(), re.MULTILINE)
    subprocess.run(line, shell=True, cwd=cwd, check=True)


async def coordinate(cluster):
    async with open_store(cluster.address("coordinator"), "test", retry_for=60):
        pass


async def test_replicas_are_refused_on_one_broker(tmp_path, nats_server, monkeypatch):
    monkeypatch.setenv("ACPQ_REPLICAS", "3")
    with (
        SecuredCluster(tmp_path, nats_server) as cluster,
        pytest.raises(UsageError, match="unset ACPQ_REPLICAS"),
    ):
        await coordinate(cluster)


@pytest.mark.parametrize("brokers", [1, 3])
async def test_a_backup_brings_back_a_run_that_then_goes_on(tmp_path, nats_server, brokers):
    with SecuredCluster(tmp_path, nats_server, brokers=brokers, ACPQ_LEASE="10s") as cluster:
        user, homes = cluster.user, sorted(cluster.files.glob("broker-*"))

        def while_stopped(action):
            for broker in cluster.brokers:
                broker.process.terminate()
            for broker, home in zip(cluster.brokers, homes, strict=True):
                broker.process.wait()
                action(home)
            for broker in [broker.start() for broker in cluster.brokers]:
                broker.ready()

        def restore(home):
            shutil.rmtree(home / "store")
            documented("tar -xzf", home)

        for role in (cluster.coordinator(), cluster.worker()):
            role.ready()
        async with open_store(cluster.address("client"), "test") as store:
            for stream in STREAMS:
                info = await store.js.call(f"STREAM.INFO.{stream.name}")
                assert info["config"]["num_replicas"] == brokers
        async with user.client() as client:
            kept = await client.submit(user.write("paused.py", FLOW), **user.options())
            async for event in kept.events():
                if event.type == "run_waiting":
                    break
            while_stopped(lambda home: documented("tar -czf", home))
            later = await client.exec("after the backup", **user.options())
            assert (await later.result()).ok

        for role in cluster.roles:
            role.kill()
        while_stopped(restore)
        for role in [role.start() for role in cluster.roles]:
            role.ready()
        async with user.client() as client:
            (gate,) = await client.approvals.list(kept.run_id)
            await client.approvals.answer(gate, "yes")
            run = await (await client.run(kept.run_id)).result()
            assert run.outputs["last"] == "the costly step"
            with pytest.raises(NotFoundError):
                await client.run(later.run_id)
        prompts = [turn["prompt"] for turn in user.agent_events("turn_start")]
        assert prompts == ["the costly step", "after the backup"]
