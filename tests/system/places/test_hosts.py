"""Hosts in network namespaces, on TLS, none of which can see another's files."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import anyio
import pytest

from tests.rig import real_agents
from tests.rig.model_script import mock_script
from tests.rig.namespace import rerun_isolated
from tests.rig.network import Network
from tests.rig.secured import SecuredCluster
from tests.rig.user import script
from tests.rig.waiting import eventually
from tests.system.places.fleet import Fleet, notices, running_step
from tests.worker.worktrees.repos import git, make_repository

pytestmark = pytest.mark.anyio

TWO_STEPS = """
    from acpq import Flow
    flow = Flow("two steps")
    @flow.acp
    def one(ctx): return ctx.input["one"]
    @flow.acp
    def two(ctx): return ctx.input["two" if ctx.attempt == 1 else "again"]
    flow.edge(one, two)
"""
ONE = "cat b.txt new.txt > one.txt; ls *.log >> one.txt"
AGAIN = "cat one.txt half.txt > two.txt; echo end >> two.txt"


@contextmanager
def hosts(directory, binary, **settings):
    with (
        Network(directory) as network,
        SecuredCluster(directory, binary, hosts=[network.host("broker")], **settings) as cluster,
    ):
        fleet = Fleet(cluster, cluster.user, directory)
        cluster.coordinator()
        for name in ("a", "b"):
            (directory / name).mkdir()
        for name, other in ("ab", "ba"):
            host = network.host(name)
            for hidden in (directory / other, cluster.user.cwd):
                mount = ["mount", "-t", "tmpfs", "none", str(hidden)]
                subprocess.run([*host.launcher("/"), *mount], check=True)
            fleet.add(name, agents=["scripted"], host=host)
        fleet.ready()
        yield fleet


async def ship_and_lose_a_worker(fleet, agent, prompts, is_in_step_two):
    user, repo = fleet.user, make_repository(fleet.user.cwd)
    flow = user.write("flow.py", TWO_STEPS)
    (repo / "b.txt").write_text("edited\n")
    (repo / "new.txt").write_text("untracked\n")
    (repo / "secret.log").write_text("ignored\n")
    given = ["--input-json", json.dumps(prompts), "--no-wait", "--format", "quiet"]
    run_id = user("submit", flow, "--ship", "-a", agent, "--approve-all", *given).stdout.strip()
    async with user.client() as client:
        handle = await client.run(run_id)

        async def is_there():
            assert not (summary := await handle.summary()).is_final, summary.error
            return is_in_step_two()

        await eventually(is_there, seconds=120)
        (first := fleet.having(await running_step(handle, "two"))).kill()
        run = await handle.result()
        assert run.ok, run.error
        assert "context_rebuilt" in await notices(handle)
    assert [(step.node, step.outcome, step.worker == first.id) for step in run.steps] == [
        ("one", "ok", True),
        ("two", "lost", True),
        ("two", "ok", False),
    ]
    assert user("runs", "apply", run_id).stdout.split() == ["one.txt", "two.txt"]
    assert (repo / "two.txt").read_text() == "edited\nuntracked\nend\n"
    assert git(repo, "worktree", "list").count("\n") == 0
    return first


async def test_a_shipped_run_and_a_session_outlive_their_hosts(request, tmp_path, nats_server):
    if rerun_isolated(request, "iproute2"):
        return
    with hosts(tmp_path, nats_server, ACPQ_LEASE="5s") as fleet:
        user, marker = fleet.user, tmp_path / "in step two"
        prompts = {
            "one": script({"shell": ONE}, "done"),
            "two": script({"shell": f"echo half > half.txt; touch '{marker}'"}, {"hang": True}),
            "again": script({"shell": AGAIN}, "done"),
        }
        dead = await ship_and_lose_a_worker(fleet, "scripted", prompts, marker.exists)
        assert len(user.agent_events("turn_start")) == 3

        where = {"agent": "scripted", "ship": True, "cwd": user.cwd}
        async with user.client() as client:
            turn = "the word is quince " + script({"shell": "echo turn > turn.txt"}, "done")
            run = await (await client.session(turn, **where)).result()
            dead.start().ready()
            fleet.having(run.steps[0]).kill()
        turn = script({"recall": "quince"}, {"shell": "cp turn.txt next.txt"})
        said = user("-a", "scripted", "--ship", "--format", "quiet", "--", turn)
        assert said.stdout.strip() == "remembered"
        async with user.client() as client:
            handle = await client.run((await client.runs(limit=1))[0].run_id)
            assert "rebuilt it from acpq's transcript" in (await notices(handle))["context_rebuilt"]
            assert (await handle.apply()).files == ["next.txt", "turn.txt"]

            (left,) = [each for each in fleet.workers.values() if each.process.poll() is None]
            inside, clones = left.host.launcher("/"), str(left.home / "clones")
            await anyio.run_process([*inside, "mount", "-t", "tmpfs", "-o", "size=4k", "x", clones])
            full = await (await client.exec("hello", **where)).wait()
            assert full.error.endswith("check the disk")
            await anyio.run_process([*inside, "umount", clones])
            assert (await (await client.exec("hello", **where)).wait()).ok


@pytest.mark.timeout(600)
@pytest.mark.opt_in
async def test_opencode_finishes_a_shipped_run_on_another_host(request, tmp_path, nats_server):
    if rerun_isolated(request, "iproute2", "opencode"):
        return
    with hosts(tmp_path, nats_server, ACPQ_LEASE="10s") as fleet, ExitStack() as stack:
        for name, worker in fleet.workers.items():
            # Each host has the scripted model on its own loopback, and its own agent's home.
            model = [sys.executable, "-m", "tests.rig.mock_model"]
            argv = [*worker.host.launcher(request.config.rootpath), *model]
            server = stack.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE, text=True))
            stack.callback(server.kill)
            launch = real_agents.opencode(server.stdout.readline().strip(), tmp_path / name / "own")
            settings = {"agents": {"opencode": {"argv": launch.cleared_argv()}}}
            (worker.home / "config.json").write_text(json.dumps(settings))
        marker, done = tmp_path / "in step two", {"say": "done"}
        slowly = {"say": "{n} ", "repeat": 600, "delay": 1}
        prompts = {
            "one": mock_script({"shell": ONE}, done),
            "two": mock_script({"shell": f"echo half > half.txt; touch '{marker}'"}, slowly),
            "again": mock_script({"shell": AGAIN}, done),
        }
        await ship_and_lose_a_worker(fleet, "opencode", prompts, marker.exists)
