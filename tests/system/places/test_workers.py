"""Several workers, each with a home of its own, on a secured cluster."""

import pytest

from acpq.bus.store import open_store
from acpq.config.home import Home
from acpq.errors import NotFoundError
from acpq.wire.queues import worker_address
from acpq_worker.cleanup.pools import clean_pools
from tests.rig.user import script
from tests.rig.waiting import eventually
from tests.system.places.fleet import notices, running_step
from tests.worker.worktrees.repos import make_repository

pytestmark = pytest.mark.anyio

SHARED = """
    import os, time
    from pathlib import Path
    from acpq import Flow
    flow = Flow("shared")
    @flow.compute
    def start(ctx): return list(range(ctx.input["count"]))
    @flow.action
    def write(ctx):
        Path(f"file{ctx.item}").touch()
        with open(ctx.input["log"], "a") as log:
            print(ctx.item, file=log)
        while not os.path.exists(ctx.input["gate"]):
            time.sleep(0.05)
    @flow.compute
    def gather(ctx): return sorted(path.name for path in Path().glob("file*"))
    flow.fan_out(start, to=write, join=gather)
"""

OWN_AGENT = """
    from acpq import Flow
    flow = Flow("agents")
    @flow.compute
    def start(ctx): return ["left", "right"] * 2
    @flow.acp(agent=lambda ctx: ctx.item)
    def ask(ctx): return "hello"
    @flow.compute
    def gather(ctx): return 0
    flow.fan_out(start, to=ask, join=gather, pool="mixed")
"""


async def reasons(handle):
    return (await handle.show()).waiting


async def test_a_job_for_a_host_without_a_worker_is_told_of_the_other_places(fleet):
    async with fleet.user.client() as client:
        handle = await client.exec("hello", agent="demo")
        assert await reasons(handle) == [
            "no worker serves this host; start `acpq worker` there, "
            "or submit with --ship, --repo or --pool"
        ]
        await handle.cancel()


async def test_a_job_waits_for_a_worker_with_its_agent_and_says_so(fleet):
    user = fleet.user
    async with user.client() as client:
        handle = await client.exec("hello", pool="mixed", agent="right")
        assert await reasons(handle) == [
            "no worker serves the pool mixed; start `acpq worker --pool mixed`"
        ]
        left = fleet.add("left", "--pool", "mixed", agents=["left"])

        async def lacks_agent():
            return "has the agent right" in "".join(await reasons(handle))

        await eventually(lacks_agent)
        assert "has the agent right" in user("runs", "show", handle.run_id).stdout
        right = fleet.add("right", "--pool", "mixed", agents=["right"])
        assert [step.worker for step in (await handle.result()).steps] == [right.id]
        assert sum([event.type == "step_queued" async for event in handle.events()]) == 2

        run = await (await client.submit(user.write("flow.py", OWN_AGENT), pool="mixed")).result()
        asked = sorted((step.branch, step.worker) for step in run.steps if step.node == "ask")
        assert [worker for _, worker in asked] == [left.id, right.id] * 2, run.error
    assert len(user.agent_events("turn_start")) == 5
    listed = {worker["name"]: worker for worker in user("workers", "--format", "json").json}
    assert {"left", "right"} & set(listed["left"]["agents"]) == {"left"}
    assert "pool:mixed" in listed["left"]["places"]


async def test_branches_that_share_a_worktree_leave_a_drained_worker_together(fleet, tmp_path):
    user, log, gate = fleet.user, tmp_path / "log", tmp_path / "gate"
    for name in ("a", "b", "c"):
        fleet.add(name, "--pool", "shared", "--slots", "2")
    fleet.ready()
    flow = user.write("flow.py", SHARED)
    given = {"count": 6, "log": str(log), "gate": str(gate)}
    async with user.client() as client:
        repo = str(make_repository(user.cwd))
        handle = await client.submit(flow, given, pool="shared", repo=repo)
        await eventually(lambda: log.exists() and len(log.read_text().split()) == 2)
        first = fleet.having(await running_step(handle, "write"))
        assert user("workers", "drain", first.id).stdout == f"{first.id} is draining\n"
        with pytest.raises(NotFoundError, match="no worker 'd'"):
            await client.drain("d")
        gate.touch()
        run = await handle.result()
    assert run.outputs["gather"] == [f"file{n}" for n in range(6)], run.error
    assert sorted(log.read_text().split()) == list("012345")
    workers = [step.worker for step in run.steps]
    assert (workers.count(first.id), len(set(workers))) == (3, 2)
    assert first.process.wait(30) == 0


async def test_a_prompt_goes_before_a_fan_out_and_stays_in_its_workspace(fleet, tmp_path):
    user, log, gate = fleet.user, tmp_path / "log", tmp_path / "gate"
    (workspace := tmp_path / "the workspace").mkdir()
    (workspace / "inner").mkdir()
    (workspace / "out").symlink_to(tmp_path)
    fleet.add("a", "--workspace", f"w={workspace}", "--slots", "1", agents=["a"]).ready()
    given = {"count": 1000, "log": str(log), "gate": str(gate)}
    async with user.client() as client:
        crowd = await client.submit(user.write("flow.py", SHARED), given, workspace="w", timeout=90)
        await eventually(log.exists)
        prompt = script({"shell": f"wc -l < {log} > count"}, {"hang": True})
        handle = await client.exec(prompt, agent="a", workspace="w", cwd="inner")

        async def is_queued():
            return "free slot" in "".join(await reasons(handle))

        await eventually(is_queued)
        gate.touch()
        count = workspace / "inner/count"
        assert int(await eventually(lambda: count.exists() and count.read_text())) == 1
        await crowd.cancel()
        await handle.cancel()
        run = await (await client.exec("hello", agent="a", workspace="w", cwd="out")).result()
        assert "leaves the workspace" in run.error
        await crowd.wait()


STRANDED = """
    from pathlib import Path
    from acpq import Flow
    flow = Flow("stranded")
    @flow.action
    def write(ctx): Path("work").touch()
    @flow.checkpoint
    def pause(ctx): return "go on?"
    @flow.action
    def look(ctx): return Path("work").exists()
    flow.edge(write, pause)
    flow.edge(pause, look)
"""


async def test_a_run_fails_without_the_files_of_its_earlier_steps_until_it_is_retried(fleet):
    fleet.add("a", "--pool", "stranded")
    async with fleet.user.client() as client:
        handle = await client.submit(fleet.user.write("flow.py", STRANDED), pool="stranded")
        (question,) = await eventually(lambda: client.approvals.list(handle.run_id))
        fleet.add("b", "--pool", "stranded")
        await client.drain("a", wait=True)
        await client.approvals.answer(question, "yes")
        run = await handle.result()
        assert (run.status, run.failure and run.failure.code) == ("failed", "files_lost")
        retry = await client.retry(run.run_id)
        (question,) = await eventually(lambda: client.approvals.list(retry.run_id))
        await client.approvals.answer(question, "yes")
        run = await retry.result()
        assert (run.ok, run.outputs.get("look")) == (True, False), run.error


async def test_sessions_go_to_another_worker_and_back(fleet, tmp_path):
    user, seen = fleet.user, tmp_path / "seen"
    scratch = {"agent": "a", "pool": "sessions"}
    cloned = scratch | {"repo": str(make_repository(user.cwd))}
    first = fleet.add("a", "--pool", "sessions", agents=["a"])
    async with user.client() as client:

        async def turn(word, where):
            prompt = script({"shell": f"echo {word} >> note; cp note {seen}"}, "done")
            handle = await client.session(prompt, **where)
            (await handle.wait()).check()
            return seen.read_text().split(), await notices(handle)

        await turn("one", scratch)
        assert await turn("two", scratch) == (["one", "two"], {})
        await turn("one", cloned)
        fleet.add("b", "--pool", "sessions", agents=["a"])
        await client.drain("a", wait=True)
        words, told = await turn("three", scratch)
        assert words == ["three"]
        assert f"worker {worker_address(first.id)};" in told["moved"]
        assert (await turn("two", cloned))[0] == ["one", "two"]
        first.process.wait(30)
        first.start()
        await client.drain("b", wait=True)
        assert (await turn("three", cloned))[0] == ["one", "two", "three"]


async def test_clearing_spares_what_is_in_use_and_loses_no_change(fleet, secured, tmp_path):
    user, repo = fleet.user, make_repository(fleet.user.cwd)
    home = fleet.add("a", "--pool", "small", agents=["a"]).home
    where = {"agent": "a", "pool": "small"}
    async with user.client() as client, open_store(secured.address("worker"), "test", 30) as store:
        change = script({"shell": "echo new > new.txt"}, "done")
        ended = await client.exec(change, repo=str(repo), **where)
        cleaned, kept = [await client.exec(change, **where) for _ in range(2)]
        busy = await client.exec(script({"hang": True}), ship=True, cwd=repo, **where)
        for handle in (ended, cleaned, kept):
            assert (await handle.wait()).ok
        await eventually(lambda: len(user.agent_events("turn_start")) == 4)
        await client.clean(cleaned.run_id)
        await clean_pools(Home(home), store, 1 << 30)
        assert [path.name for path in (home / "scratch").iterdir()] == [kept.run_id]
        assert len(list(home.glob("clones/[!.]*"))) == 2
        await clean_pools(Home(home), store, 0)
        assert len(list(home.glob("clones/[!.]*"))) == 1
        assert [path.stem for path in home.glob("worktrees/*.json")] == [busy.run_id]
        assert (await ended.apply(cwd=repo)).files == ["new.txt"]
        await busy.cancel()
        await busy.wait()
