"""Forks on a real cluster."""

from collections import Counter

import pytest

from tests.acpq.flows.author import executions, until, write_flow
from tests.cli.acp_server.editor import editing
from tests.rig.cluster import QUICK_LEASE, local_cluster
from tests.rig.user import User
from tests.rig.waiting import is_alive, processes_of, wait_until

FAN = """
    @flow.compute
    def items(ctx): return {"items": ctx.input}
    @flow.compute
    def work(ctx):
        ran(ctx.item)
        if ctx.item == "slow":
            Path("pid.tmp").write_text(str(os.getpid())); os.rename("pid.tmp", "pid")
            wait_for("mended")
        if ctx.item == "bad" and not Path("mended").exists():
            if "slow" in ctx.input:
                wait_for("pid")
            raise ValueError("a bad item")
        return ctx.item.upper()
    @flow.compute
    def join(ctx):
        ran("join")
        return [ctx.branches, [result.error for result in ctx.branch_results]]
    @flow.compute
    def after(ctx):
        assert not Path("broken").exists()
    flow.fan_out(items, over="$.items", to=work, join=join, %s)
    flow.edge(join, after)
"""

pytestmark = pytest.mark.anyio


async def test_an_empty_list_goes_straight_to_the_join(author):
    assert (await author.outputs(FAN % "", []))["join"] == [[], []]


async def test_a_failure_stops_the_other_branches_and_a_retry_does_only_those(author):
    run = await author.run(FAN % "limit=2", ["slow", "good", "bad", "never"])
    assert run.error == "work[2]: ValueError: a bad item"
    assert sorted(author.ran) == ["bad", "good", "slow"]
    await until(lambda: not is_alive(int((author.user.cwd / "pid").read_text())))
    author.touch("mended")
    assert (await author.retry(run)).outputs["join"][0] == ["SLOW", "GOOD", "BAD", "NEVER"]
    assert Counter(author.ran) == {"slow": 2, "good": 1, "bad": 2, "never": 1, "join": 1}


async def test_a_collected_failure_is_redone_only_by_a_retry_of_the_completed_run(author):
    author.touch("broken")
    failed = await author.run(FAN % "on_error='collect'", ["bad", "good"])
    assert failed.outputs["join"] == [[None, "GOOD"], ["ValueError: a bad item", None]]
    (author.user.cwd / "broken").rename(author.user.cwd / "mended")
    completed = await author.retry(failed)
    assert completed.ok
    assert Counter(author.ran) == {"bad": 1, "good": 1, "join": 1}
    assert (await author.retry(completed)).outputs["join"][0] == ["BAD", "GOOD"]
    assert Counter(author.ran) == {"bad": 2, "good": 1, "join": 2}


async def test_a_fork_fails_if_every_branch_does_and_a_retry_redoes_them(author):
    run = await author.run(FAN % "on_error='collect'", ["bad", "bad"])
    assert (run.exit_code, author.ran) == (1, ["bad", "bad"])
    assert run.error.endswith("a bad item (0 of 2 branches succeeded, below min_ok=1)")
    author.touch("mended")
    assert (await author.retry(run)).outputs["join"][0] == ["BAD", "BAD"]


def test_failed_branches_are_counted_wherever_the_status_is_shown(user):
    flow = write_flow(user, FAN % "on_error='collect'")
    given = ("--input-json", '["bad", "good", "bad"]', "--agent", user.agent())
    said = "completed (2 branches failed)"
    submitted = user("submit", flow, *given, "--format", "quiet")
    assert said in submitted.stderr
    run = submitted.stdout.strip()
    assert user("runs", "show", run, "--format", "json").json["failedBranches"] == 2
    assert said in user("runs", "show", run).stdout
    assert said in next(line for line in user("runs", "list").stdout.split("\n") if run in line)
    assert said in user("runs", "watch", run).stderr
    with editing(user) as editor:
        assert said in editor.new().say(f"/watch {run}")
    looped = user("loop", "--interval", "1h", "--max", 1, "--flow", flow, *given)
    assert f"iteration 1 {said}" in looped.stderr
    loop = user("runs", "list", "--cwd", user.cwd, "--format", "json").json[0]["loopId"]
    assert said in user("loops", "show", loop).stdout


async def test_branches_that_wait_for_a_person_leave_their_places_to_others(author):
    handle = await author.start("""
        @flow.compute
        def tickets(ctx): return list(range(5))
        @flow.checkpoint
        def review(ctx): return "Go on?"
        @flow.action
        def build(ctx):
            ran(ctx.item)
            wait_for("go")
        @flow.compute
        def join(ctx): pass
        flow.fan_out(tickets, to=review, join=join, limit=2)
        flow.edge(review, build)
    """)
    for approval in await author.checkpoints(handle, 5):
        await author.client.approvals.answer(approval, "yes")
    await until(lambda: len(author.ran) == 2)
    run = await handle.show()
    outcomes = Counter(step.outcome for step in run.steps if step.node == "build")
    assert (outcomes, run.waiting) == (
        {"running": 2, "queued": 3},
        ["for a place in a fork's limit"],
    )
    author.touch("go")
    assert (await handle.result()).ok
    assert sorted(author.ran) == list("01234")


async def test_forks_nest_within_a_cycle_and_after_a_subflow(author):
    outputs = await author.outputs("""
        lister = Flow("lister")
        @lister.compute
        def rows(ctx): return [[ctx.input, 1], [ctx.input, 2]]

        @flow.subflow(lister)
        def start(ctx): return ctx.outputs.get("total", {"lap": 0})["lap"] + 1
        @flow.compute
        def row(ctx): return ctx.item
        @flow.compute
        def left(ctx): return ctx[row][0] * 10
        @flow.compute
        def right(ctx): return ctx.item[1]
        @flow.compute
        def add(ctx): return sum(ctx.branches)
        @flow.compute
        def total(ctx):
            return {"lap": ctx[start]["rows"][0][0], "sums": ctx.branches}
        @flow.compute
        def end(ctx): ...

        flow.fan_out(start, over="$.rows", to=row, join=total)
        flow.parallel(row, to=[left, right], join=add)
        flow.switch(total, on="$.lap", cases={2: end}, default=start)
    """)
    assert outputs["total"] == {"lap": 2, "sums": [21, 22]}


async def test_a_cancel_reaches_branches_of_subflows(author):
    handle = await author.start("""
        inner = Flow("inner")
        @inner.compute
        def begin(ctx): ...
        @inner.compute
        def hang(ctx): ran(os.getpid()); time.sleep(600)
        @inner.checkpoint
        def ask(ctx): return "well?"
        @inner.compute
        def end(ctx): ...
        inner.parallel(begin, to=[hang, ask], join=end)
        @flow.subflow(inner)
        def call(ctx): ...
    """)
    await author.checkpoints(handle)
    (pid,) = await until(lambda: author.ran)
    await handle.cancel()
    assert (await handle.result()).status == "cancelled"
    assert await author.client.approvals.list(handle.run_id) == []
    await until(lambda: not is_alive(int(pid)))


def test_200_branches_outlast_the_death_of_the_whole_cluster(tmp_path, nats_server):
    with local_cluster(tmp_path, nats_server, **QUICK_LEASE) as env:
        user = User(env, tmp_path)
        flow = """
            @flow.compute
            def items(ctx): return list(range(200))
            @flow.compute
            def work(ctx):
                ran(ctx.item)
                if ctx.item in (3, 50, 98, 99):
                    wait_for("go")
                return -ctx.item
            @flow.compute
            def join(ctx): return ctx.branches
            flow.fan_out(items, to=work, join=join, limit=4)
        """
        run = user(
            "submit", write_flow(user, flow), "--no-wait", "--format", "quiet"
        ).stdout.strip()
        wait_until(lambda: len(executions(user)) >= 100, "half of the branches", seconds=120)
        assert len(before := executions(user)) == 100
        victims = processes_of(user.home)
        for signal in ("suspend", "kill"):
            for process in victims:
                getattr(process, signal)()
        wait_until(lambda: not any(is_alive(process.pid) for process in victims))
        (user.cwd / "go").touch()
        done = user("runs", "wait", run, "--format", "json").json
    assert done["outputs"]["join"] == [-item for item in range(200)]
    assert sorted(executions(user)[len(before) :], key=int) == [
        str(item) for item in (3, 50, *range(98, 200))
    ]
