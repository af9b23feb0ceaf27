"""`acpq.Client()` in flow code reaches the cluster that the run is on, or says why it cannot."""

import os

import pytest

from acpq import Client
from acpq.cluster.address import configured_address, read_cluster_file
from acpq.config.home import Home
from acpq.errors import UsageError
from acpq_cli.cluster_init.files import write_cluster
from acpq_cli.cluster_init.nodes import parse_nodes
from acpq_worker.jobs.cluster_access import check_client_settings, flow_variables, worker_variables
from tests.rig.secured import SecuredCluster

pytestmark = pytest.mark.anyio

FLOW = """
    import acpq

    flow = acpq.Flow("looking")

    @flow.compute
    async def look(ctx):
        async with acpq.Client() as client:
            return [run.run_id for run in await client.runs()]
"""


@pytest.fixture
def settings(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {"ACPQ_HOME": str(tmp_path / "home")})
    return os.environ


async def test_flow_code_needs_the_client_s_file_on_a_secured_cluster(tmp_path, nats_server):
    with SecuredCluster(tmp_path, nats_server) as cluster:
        user, flow = cluster.user, cluster.user.write("flow.py", FLOW)
        coordinator = cluster.coordinator()
        cluster.worker("--pool", "bare")
        cluster.worker("--pool", "given", ACPQ_CLIENT_CLUSTER="the cluster/client.json")
        coordinator.ready()
        async with user.client() as client:
            refused = await (await client.submit(flow, pool="bare")).wait()
            assert "ACPQ_CLIENT_CLUSTER" in refused.failure.message
            assert not (user.home / "local").exists()
            run = await (await client.submit(flow, pool="given")).result()
            assert run.outputs["look"] == [run.run_id, refused.run_id]


async def test_flow_code_reaches_the_local_cluster_that_the_submitter_chose(user, tmp_path):
    # Were another cluster started, this broker would fail it and leave nothing running.
    env = user.env | {"ACPQ_HOME": str(tmp_path / "other"), "ACPQ_NATS_SERVER": "/nowhere"}
    async with user.client() as client:
        handle = await client.submit(user.write("flow.py", FLOW), cwd=user.cwd, env=env)
        assert handle.run_id in (await handle.result()).outputs["look"]
        confined = await client.submit(
            user.cwd / "flow.py", cwd=user.cwd, env=env, sandbox="strict"
        )
        assert "no credentials for the cluster" in (await confined.wait()).failure.message


@pytest.mark.parametrize(
    ("worker", "flow"),
    [
        ({"ACPQ_URL": "nats://127.0.0.1:1"}, {"ACPQ_URL": "nats://127.0.0.1:1"}),
        ({"ACPQ_URL": "nats://secret@127.0.0.1:1"}, {}),
        ({"ACPQ_URL": "nats://127.0.0.1:1", "ACPQ_CREDS": "/worker"}, {}),
        (
            {"ACPQ_URL": "nats://w:secret@127.0.0.1:1", "ACPQ_CLIENT_CREDS": "/client"},
            {"ACPQ_URL": "nats://127.0.0.1:1", "ACPQ_CREDS": "/client"},
        ),
        (
            {"ACPQ_URL": "nats://w:a@127.0.0.1:1", "ACPQ_CLIENT_URL": "nats://c:b@127.0.0.1:1"},
            {"ACPQ_URL": "nats://c:b@127.0.0.1:1"},
        ),
    ],
)
def test_the_worker_s_credentials_go_to_nobody_and_the_client_s_to_flows(settings, worker, flow):
    settings |= worker
    assert flow_variables(Home.current()) == flow
    for variables in (worker_variables(), flow_variables(Home.current(), is_confined=True)):
        assert {name for name in variables if "ACPQ" in name} == {"ACPQ_HOME", "ACPQ_WORKER_HOME"}


def test_a_step_gets_a_private_cluster_only_in_a_home_of_its_own(settings, tmp_path):
    settings["ACPQ_URL"] = "nats://127.0.0.1:1"
    settings |= worker_variables()
    del settings["ACPQ_URL"]
    with pytest.raises(UsageError, match="no credentials for the cluster"):
        Client()
    Client(home=tmp_path / "own")
    settings["ACPQ_HOME"] = str(tmp_path / "own")
    assert configured_address() is None


@pytest.mark.parametrize("file", ["ours/coordinator.json", "theirs/client.json"])
def test_a_worker_refuses_another_role_s_or_cluster_s_file_for_flows(settings, tmp_path, file):
    for name in ("ours", "theirs"):
        write_cluster(tmp_path / name, parse_nodes(["localhost"]), sync=True)
    settings["ACPQ_CLIENT_CLUSTER"] = str(tmp_path / file)
    with pytest.raises(UsageError, match="this cluster's file for clients"):
        check_client_settings(read_cluster_file(str(tmp_path / "ours/worker.json"), "the test"))
