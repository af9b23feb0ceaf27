"""Stages and waves on a real cluster."""

import json
from pathlib import Path

import pytest

from acpq import Client
from tests.acpq.presets.cast import (
    PANEL,
    WAVES,
    cast,
    commit_all,
    emit,
    prompts,
    roles_played,
    verb,
)
from tests.rig.waiting import eventually

pytestmark = pytest.mark.anyio

YES, NO = '{"affirm": true}', '{"affirm": false, "why": "too weak"}'
READY, DONE = emit("work.ready"), emit("task.complete", "all done")
NOTES = '"$(dirname {1})"'


def shell(command):
    return {"shell": command}


async def test_a_three_way_vote_runs_on_two_workers(cluster):
    user = cluster.user
    user.write("panel.toml", PANEL)
    commit_all(user)
    cluster.coordinator(wait=False)
    cluster.worker("--slots", "1", wait=False)
    cluster.worker("--slots", "1")
    # The first two voters wait for each other, which one slot could not serve.
    first, second = (str(cluster.directory / name) for name in ("first", "second"))
    seen = shell(f"cat tea.txt {NOTES}/plan.md && echo spoilt > tea.txt")
    options = cast(
        user,
        maker=[[shell(f"echo brewed > tea.txt; echo planned > {NOTES}/plan.md"), READY]],
        judge=[
            [shell(f"touch {first}"), {"wait_for": second}, {"cost": 0.25}, YES],
            [shell(f"touch {second}"), {"wait_for": first}, {"cost": 0.25}, NO],
            [seen, {"cost": 0.25}, YES],
        ],
    )
    async with Client(cluster.broker.url, home=user.home) as client:
        handle = await client.presets.run("panel.toml", "make tea", **options)
        run = await handle.result()
        assert run.ok, run.error
        output = await verb(user, client, "inspect", "output", "2", "--run", run.run_id)
        metrics = await verb(
            user, client, "inspect", "usage", "--run", run.run_id, "--format", "csv"
        )
    voters = [step for step in run.steps if step.branch]
    assert (len(voters), len({step.worker for step in voters})) == (3, 2)
    assert "2 of 3 voted yes" in run.outputs["loop.finish"]["summary"]
    assert (run.usage.cost, run.failed_branches) == (0.75, 0)
    assert "brewed\nplanned" in output
    assert not any(worktree.is_pending for worktree in run.worktrees)
    assert "2,stage vote,,0.75" in metrics
    assert (user.cwd / "tea.txt").read_text() == "brewed\n"


async def test_voters_that_fail_or_ramble_are_no_yes_and_the_budget_counts_all(user):
    user.write("panel.toml", PANEL.replace("branches = 3", "branches = 3\nquorum = 1"))
    cheap = {"cost": 0.01}
    failing = [cheap, YES, {"error": -32603, "message": "it broke"}]
    judge = [[cheap, YES], failing, [cheap, f"I would never say {YES}."], [{"cost": 1}, YES]]
    options = cast(user, maker=[[cheap, READY]], judge=judge)
    async with user.client() as client:
        run = await (await client.presets.run("panel.toml", "tea", budget=1.5, **options)).result()
        assert run.failure.code == "budget"
        assert roles_played(user) == ["maker", *["judge"] * 3, "maker", "judge", "judge"]
        for fact in ("1 of 3 voted yes", "it broke", "not end with a JSON object"):
            assert fact in prompts(user)[4]
        # The loop's own count, which max_cost_usd bounds, has the failed voter's turn too.
        assert run.outputs["loop.route"]["cost"] == pytest.approx(0.05)
        run = await (await client.retry(run.run_id, budget=5)).result()
    assert run.ok, run.error
    assert roles_played(user).count("judge") <= 7  # The turn that passed the budget may be cut.


async def test_a_late_voter_is_a_no_and_a_read_only_voter_changes_nothing(user):
    panel = PANEL.replace("branches = 3", "branches = 1")
    user.write("panel.toml", panel.replace('id = "judge"', 'id = "judge"\nread_only = true'))
    options = cast(user, maker=[READY], judge=[[YES, {"hang": True}]])
    settings = {"event_loop.max_iterations": 2}
    async with user.client() as client:
        hasty = settings | {"stage.branch_timeout_ms": "300ms"}
        run = await (
            await client.presets.run("panel.toml", "a", settings=hasty, **options)
        ).result()
        assert run.failure.code == "max_iterations"
        assert "stage.branch_timeout_ms" in run.outputs["loop.join"]["summary"]
        options = cast(user, maker=[READY], judge=[[shell("touch scribble"), YES]])
        handle = await client.presets.run("panel.toml", "b", settings=settings, **options)
        run = await handle.result()
    # Where no sandbox works, the change is noticed after the turn, and stops the loop.
    assert run.failure.code == "read_only" if (user.cwd / "scribble").exists() else run.ok


async def test_writers_get_a_worktree_each_and_their_changes_are_merged_or_handed_over(cluster):
    user = cluster.user
    user.write("waves.toml", f"acceptance.assert_no_todo = true{WAVES}")
    commit_all(user)
    cluster.coordinator(wait=False)
    first = cluster.worker(ACPQ_CRASH_AT="screens.recorded")

    def writer(name, text):
        return [shell(f"echo {text} > {name}; echo {text} > {NOTES}/notes.md; ls *.txt")]

    options = cast(
        user,
        lead=[emit("plan.ready.parallel", "- one\n- two\n- three")],
        writer=[writer("a.txt", "one"), writer("a.txt", "two"), writer("b.txt", "three")],
        closer=[DONE],
    )
    async with Client(cluster.broker.url, home=user.home) as client:
        handle = await client.presets.run("waves.toml", "write", worktree=True, **options)
        await eventually(lambda: first.poll() is not None)
        dying = cluster.worker(wait=False, ACPQ_CRASH_AT="worktree.branch_merged")
        await eventually(lambda: dying.poll() is not None)
        cluster.worker(wait=False)
        run = await handle.result()
        assert run.ok, run.error
        view = await (await client.presets.get(handle)).show()
    assert sorted(s.reply.split() for s in run.steps if s.branch) == [["a.txt"]] * 2 + [["b.txt"]]
    work, notes = Path(view.work_directory), Path(view.state_directory, "iteration-2")
    assert (work / "b.txt").read_text() == "three\n"
    (patch,) = notes.glob("*.patch")
    kept = (work / "a.txt").read_text()
    assert {kept, patch.read_text().rpartition("+")[2]} == {"one\n", "two\n"}
    assert f"conflict in a.txt; merge {patch}" in prompts(user)[-1]
    assert sorted(p.read_text() for p in notes.glob("*/notes.md")) == ["one\n", "three\n", "two\n"]


def test_the_first_success_stops_its_rival_in_a_flow_s_node(user):
    user.write("waves.toml", WAVES)
    user.write(
        "race.py",
        """
        from acpq import Flow
        flow = Flow("race")
        @flow.preset("waves.toml")
        def race(ctx): return "write"
        """,
    )
    commit_all(user)
    begun = str(user.agent_log.with_name("begun"))
    options = cast(
        user,
        lead=[emit("plan.ready")],
        writer=[
            [shell(f"touch slow.txt {begun}"), {"hang": True}],
            [{"wait_for": begun}, shell("touch quick.txt")],
        ],
        closer=[DONE],
    )
    flags = ["--agent", options["agent"], "--approve-all", "--sandbox", "off", "--format", "json"]
    mode = "parallel.aggregate.mode=first_success"
    run = json.loads(user("submit", "race.py", "--node-setting", mode, *flags).stdout)
    assert (run["status"], run["failedBranches"]) == ("completed", 0)
    assert [path.name for path in user.cwd.glob("*.txt")] == ["quick.txt"]
