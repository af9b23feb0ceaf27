"""Worktrees in flows: forks, retries and lost attempts."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from acpq.errors import AcpqError, NotFoundError, UsageError
from tests.rig.user import script
from tests.rig.waiting import wait_until
from tests.worker.worktrees.repos import branches_of, git, make_repository

pytestmark = pytest.mark.anyio

FAN = """
    from pathlib import Path
    from acpq import Flow
    flow = Flow("fan")
    @flow.compute
    def plan(ctx):
        Path("plan.txt").write_text("plan")
        return list(range(ctx.input["count"]))
    @flow.compute
    def work(ctx):
        Path(f"{ctx.item}.txt").write_text(Path("plan.txt").read_text())
        assert not Path(ctx.input.get("broken", "/none"), str(ctx.item)).exists()
        return sorted(path.stem for path in Path().glob("[0-9].txt"))
    @flow.compute
    def gather(ctx):
        return [[b.output, b.worktree] for b in ctx.branch_results]
    flow.fan_out(plan, to=work, join=gather, worktree=OWN)
"""

NESTED = """
    from pathlib import Path
    from acpq import Flow
    flow = Flow("nested")
    @flow.compute
    def lap(ctx):
        return [ctx.outputs.get("merge", {"laps": 0})["laps"]]
    @flow.compute
    def outer(ctx):
        return [f"{ctx.item}a", f"{ctx.item}b"]
    @flow.compute
    def inner(ctx):
        Path(ctx.item).write_text(" ".join(sorted(p.name for p in Path().glob("[01]?"))))
    @flow.compute
    def inner_merge(ctx):
        ctx.apply(*(branch.worktree.item for branch in ctx.branch_results))
    @flow.compute
    def merge(ctx):
        ctx.apply(ctx.branch_results[0].worktree.item)
        return {"laps": ctx[lap][0] + 1}
    @flow.compute
    def done(ctx):
        pass
    flow.fan_out(lap, to=outer, join=merge, worktree=True)
    flow.fan_out(outer, to=inner, join=inner_merge, worktree=True)
    flow.switch(merge, on="$.laps", cases={1: lap, 2: done})
"""

CHAIN = """
    from pathlib import Path
    from acpq import Flow
    flow = Flow("chain")
    @flow.compute
    def first(ctx):
        Path("first.txt").write_text("1")
        Path("built.log").write_text("1")
    @flow.compute
    def second(ctx):
        seen = sorted(path.name for path in Path().glob("[!.]*"))
        Path("second.txt").write_text("2")
        assert Path(ctx.input).exists()
        return seen
    flow.edge(first, second)
"""

APPENDING = """
    from pathlib import Path
    from acpq import Flow
    flow = Flow("appending")
    def append(word):
        with open("words.txt", "a") as file:
            file.write(f"{word} ")
    @flow.compute
    def plan(ctx):
        append("plan")
        return [0, 1]
    @flow.compute
    def work(ctx):
        assert not Path(ctx.input, str(ctx.item)).exists()
        append(ctx.item)
    @flow.compute
    def gather(ctx):
        append("gather")
        return Path("words.txt").read_text()
    flow.fan_out(plan, to=work, join=gather, limit=1, on_error="collect")
"""

EDITED = """
    from pathlib import Path
    from acpq import Flow
    flow = Flow("edited")
    @flow.compute
    def plan(ctx):
        return [0]
    @flow.compute
    def work(ctx):
        Path("work.txt").write_text("the step's")
    @flow.compute
    def edit(ctx):
        Path(ctx.branch_results[0].worktree.directory, "work.txt").write_text("a person's")
    @flow.action
    def land(ctx):
        ctx.apply(0)
    flow.fan_out(plan, to=work, join=edit, worktree=True)
    flow.edge(edit, land)
"""

SLOW = """
    import time
    from pathlib import Path
    from acpq import Flow
    inner, flow = Flow("inner"), Flow("outer")
    @inner.compute
    def write(ctx):
        Path("inner.txt").write_text("whole")
    @flow.subflow(inner)
    def call(ctx):
        return {}
    @flow.compute(timeout=SECONDS)
    def stall(ctx):
        Path("half.txt").write_text(Path("inner.txt").read_text())
        time.sleep(600)
    flow.edge(call, stall)
"""


def fan(user, own=True):
    return user.write("../fan.py", FAN.replace("OWN", str(own)))


async def test_ten_branches_start_from_the_fork_and_never_meet(user, repo, client):
    handle = await client.submit(fan(user), {"count": 10}, **user.options())
    run = await handle.result()
    run.check()
    for n, (seen, worktree) in enumerate(run.outputs["gather"]):
        assert (seen, worktree["files"]) == ([str(n)], [f"{n}.txt"])
        assert worktree["git_branch"] == f"acpq/{run.run_id}/{n}"
        assert git(worktree["directory"], "branch", "--show-current") == worktree["git_branch"]
    assert len(branches_of(repo)) == len(await handle.diff()) == 10
    with pytest.raises(UsageError, match="--item"):
        await handle.apply()
    with pytest.raises(NotFoundError, match="choose from 0, 1"):
        await handle.apply("--output=x")
    assert (await handle.apply(3, 7)).files == ["3.txt", "7.txt"]
    assert (repo / "7.txt").read_text() == "plan"


async def test_nested_forks_in_a_cycle_merge_into_the_runs_worktree(user, repo, client):
    handle = await client.submit(
        user.write("../nested.py", NESTED), worktree=True, **user.options()
    )
    run = await handle.result()
    run.check()
    items = ["0", "0-0", "0-1", "2.0", "2.0-0", "2.0-1"]
    assert [worktree.item for worktree in run.worktrees] == [None, *items]
    assert branches_of(repo) == [f"acpq/{run.run_id}", *(f"acpq/{run.run_id}-{i}" for i in items)]
    assert (await handle.apply()).files == ["0a", "0b", "1a", "1b"]
    assert (repo / "1b").read_text() == "0a 0b"
    assert (await client.clean(run.run_id)).cleaned == [run.run_id]


@pytest.mark.parametrize("own", [True, False])
async def test_a_retry_keeps_the_files_of_the_branches_that_succeeded(user, repo, client, own):
    broken = user.write("../broken/2", "")
    given = {"count": 3, "broken": str(broken.parent)}
    flow = user.write("../fan.py", FAN.replace("OWN", f"{own}, limit=1"))
    first = await client.submit(flow, given, worktree=True, **user.options())
    assert (await first.wait()).status == "failed"
    broken.unlink()
    again = await client.retry(first.run_id, env=user.env)
    (await again.wait()).check()
    await again.apply()
    await again.apply(*range(3) if own else ())
    assert [(repo / f"{n}.txt").read_text() for n in range(3)] == ["plan"] * 3


@pytest.mark.parametrize(
    ("meanwhile", "seen"),
    [
        (lambda _: None, ["built.log", "first.txt"]),
        (shutil.rmtree, ["first.txt"]),
        (lambda at: (at / "fix").touch(), ["built.log", "first.txt", "fix", "second.txt"]),
    ],
    ids=["as left", "removed", "mended by hand"],
)
async def test_a_retry_goes_on_from_the_kept_steps(user, repo, client, tmp_path, meanwhile, seen):
    flow, gate = user.write("../chain.py", CHAIN), tmp_path / "gate"
    first = await client.submit(flow, str(gate), worktree=True, **user.options())
    (worktree,) = (await first.result()).worktrees
    assert worktree.files == ["first.txt", "second.txt"]
    meanwhile(Path(worktree.directory))
    git(repo, "gc", "-q", "--prune=now")
    gate.touch()
    again = await client.retry(first.run_id, env=user.env)
    run = await again.result()
    run.check()
    assert run.outputs["second"] == ["a.txt", "b.txt", *seen]
    assert {"first.txt", "second.txt"} <= set((await again.apply()).files)


async def test_a_retry_undoes_the_later_steps_in_a_shared_worktree(user, repo, client):
    broken, flow = user.write("../broken/0", ""), user.write("../appending.py", APPENDING)
    first = await client.submit(flow, str(broken.parent), worktree=True, **user.options())
    run = await first.result()
    assert run.outputs["gather"] == "plan 1 gather "
    broken.unlink()
    for node, words in [(None, "1 0"), ("work", "0 1"), ("gather", "0 1")]:
        run = await (await client.retry(run.run_id, from_node=node, env=user.env)).result()
        assert run.outputs["gather"] == f"plan {words} gather "
    assert "+plan 1 gather" in (await first.diff())[0].text


async def test_neither_a_flow_nor_its_retry_passes_over_edits_in_a_branch(user, repo, client):
    first = await client.submit(user.write("../edited.py", EDITED), **user.options())
    assert "after the run's last step" in (await first.wait()).error
    again = await client.retry(first.run_id, env=user.env)
    assert "after the run's last step" in (await again.wait()).error
    with pytest.raises(AcpqError, match="after the run's last step"):
        await again.apply(0)
    assert not (repo / "work.txt").exists()


async def test_applying_a_retry_frees_the_runs_before_it_and_no_later_one(user, repo, client):
    prompt = script({"shell": "mktemp try.XXXXXX"}, {"error": -32603})
    chain = [await client.exec(prompt, worktree=True, **user.options())]
    for _ in range(2):
        await chain[-1].wait()
        chain.append(await client.retry(chain[-1].run_id, env=user.env))
    await chain[-1].wait()
    first, second, third = (handle.run_id for handle in chain)
    assert "may be unfinished" in user("runs", "apply", second).stderr
    assert not (await chain[0].show()).worktrees[0].applied
    assert (await client.clean(first, second, third)).cleaned == []
    await client.clean(third, force=True)
    assert (await client.clean(first, second)).cleaned == [second, first]


async def test_a_subflow_s_changes_and_those_of_a_timed_out_step_are_stored(user, repo, client):
    for seconds in ("2", "30"):  # On a busy machine the time can run out before the step writes.
        flow = user.write("../slow.py", SLOW.replace("SECONDS", seconds))
        handle = await client.submit(flow, worktree=True, **user.options())
        run = await handle.result()
        assert run.status == "timed_out"
        if Path(run.worktrees[0].directory, "half.txt").exists():
            break
    assert not (repo / "inner.txt").exists()
    assert (await handle.apply()).files == ["half.txt", "inner.txt"]


async def test_a_fork_outside_a_repository_fails_and_can_be_retried(user, client):
    first = await (await client.submit(fan(user), {"count": 1}, **user.options())).wait()
    assert first.failure.node == "plan"
    assert "not in a git repository" in first.error
    make_repository(user.cwd)
    (await (await client.retry(first.run_id, env=user.env)).wait()).check()


async def test_corrected_code_can_give_a_fork_worktrees(user, repo, client):
    first = await client.submit(fan(user, False), {"count": 1}, **user.options())
    await first.wait()
    (repo / "0.txt").unlink()
    again = await client.retry(first.run_id, from_node="work", flow=fan(user), env=user.env)
    assert [worktree.files for worktree in (await again.result()).worktrees] == [["0.txt"]]
    assert not (repo / "0.txt").exists()


async def test_a_lost_attempt_loses_no_file(cluster, tmp_path):
    user, at = cluster.user, tmp_path / "at"
    make_repository(user.cwd)
    cluster.coordinator(wait=False)
    worker = cluster.worker()
    lost = [{"write": "1.txt", "content": "1"}, {"write": str(at), "content": ""}, {"hang": True}]
    prompt = script({"first": 1, "then": lost}, {"write": "2.txt", "content": "2"}, "done")
    async with user.client() as client:
        handle = await client.exec(prompt, worktree=True, **user.options())
        wait_until(at.exists)
        os.kill(worker.pid, signal.SIGKILL)
        cluster.worker()
        run = await handle.result()
        assert [step.outcome for step in run.steps] == ["lost", "ok"]
        assert (await handle.apply()).files == ["1.txt", "2.txt"]
