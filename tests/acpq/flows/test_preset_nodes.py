"""Role loops as nodes of a flow."""

import json

import pytest

from acpq import Flow
from acpq.errors import FlowError, UsageError
from tests.acpq.presets.cast import PAIR, PANEL, cast, commit_all, emit, prompts, roles_played
from tests.rig.waiting import eventually
from tests.worker.steps.presets.test_protections import LEAK
from tests.worker.steps.presets.test_screens import KEY

pytestmark = pytest.mark.anyio

READY, DONE = emit("work.ready"), emit("task.complete", "all done")

ROUNDS = """
from acpq import Flow
flow = Flow("rounds")

@flow.compute
def plan(ctx):
    return ["tea", "toast"]

@flow.preset("loops/pair.toml", settings={"event_loop.max_iterations": 7})
def make(ctx):
    return f"make {ctx.item}"

@flow.compute
def again(ctx):
    return {"more": ctx.item == "tea" and ctx.visits(make) < 2, "turns": ctx[make].iterations}

@flow.compute
def served(ctx):
    return f"{ctx.item}: {ctx[make].reason}, {ctx[make].summary}"

@flow.compute
def table(ctx):
    return list(ctx.branches)

flow.fan_out(plan, to=make, join=table, worktree=True)
flow.edge(make, again)
flow.switch(again, on="$.more", cases={True: make, False: served})
"""

CHOSEN = """
from acpq import Flow
flow = Flow("chosen")

@flow.preset()
def work(ctx):
    return "make tea"
"""


async def test_a_node_runs_its_loop_in_branches_and_afresh_in_each_round(user):
    preset = user.write("flows/loops/pair.toml", PAIR)
    path = user.write("flows/rounds.py", ROUNDS)
    commit_all(user)
    options = cast(user, maker=[[{"cost": 0.25}, READY]], judge=[DONE])
    async with user.client() as client:
        options["node_setting"] = {"isolation.enabled": "true"}
        after_join = '@flow.preset("autocode")\ndef tidy(ctx): ...\nflow.edge(table, tidy)'
        with pytest.raises(UsageError, match="autocode asks for a worktree"):
            await client.submit(user.write("flows/later.py", ROUNDS + after_join), **options)
        handle = await client.submit(path, **options)
        preset.write_text("no longer TOML")
        run = await handle.result()
        graphs = await handle.graphs()
    assert run.ok, run.error
    assert run.outputs["table"] == [
        f"{item}: completion_event, all done" for item in ("tea", "toast")
    ]
    assert run.outputs["make"] == {
        "reason": "completion_event",
        "iterations": 2,
        "summary": "all done",
    }
    assert sorted(roles_played(user)) == ["judge"] * 3 + ["maker"] * 3
    assert sum("iteration 1 of at most 7" in prompt for prompt in prompts(user)) == 3
    assert sum("## Objective\nmake tea" in prompt for prompt in prompts(user)) == 4
    directories = {prompt.split("belong in ")[1].split(",")[0] for prompt in prompts(user)}
    assert len(directories) == 3
    assert not any(directory.startswith(str(user.cwd)) for directory in directories)
    assert run.usage.cost == 0.75
    assert [graph.name for graph in graphs] == ["rounds", "pair"]


async def test_a_loop_that_does_not_complete_fails_its_step_and_a_retry_goes_on(user):
    user.write("pair.toml", PAIR)
    path = user.write("chosen.py", CHOSEN)
    options = cast(user, maker=[READY], judge=[DONE])
    choice = {
        "node_preset": {"work": "pair.toml"},
        "node_setting": {"event_loop.max_iterations": "1"},
    }
    async with user.client() as client:
        unnamed = await (await client.submit(path, **options)).result()
        assert (unnamed.failure.code, "--node-preset work=" in unnamed.error) == ("preset", True)
        for wrong, complaint in (
            ({"node_preset": {"wrok": "pair.toml"}}, "did you mean 'work'"),
            ({"node_preset": {"work": "autocod"}}, "the node work.*did you mean 'autocode'"),
            ({"node_preset": {"work": "autocode"}, "permissions": "deny-all"}, "--approve-all"),
            (choice | {"node_setting": {"worktree.enabled": "true"}}, "add --worktree"),
        ):
            with pytest.raises((UsageError, FlowError), match=complaint):
                await client.submit(path, **(options | wrong))
        handle = await client.submit(path, **options, **choice)
        run = await handle.result()
        assert (run.status, run.failure.code, run.failure.node) == (
            "failed",
            "max_iterations",
            "work",
        )
        run = await (await client.retry(handle.run_id)).result()
    assert run.ok, run.error
    assert run.outputs["work"]["iterations"] == 2
    assert roles_played(user) == ["maker", "judge"]


def test_check_and_graph_load_the_preset(user):
    preset = user.write("loops/pair.toml", PAIR)
    user.write("rounds.py", ROUNDS)
    checked = user("flow", "check", "rounds.py", "--json")
    assert json.loads(checked.stdout)["presets"] == {"make": "pair"}
    assert "judge<br>acp" in user("flow", "graph", "rounds.py").stdout
    preset.write_text(PAIR.replace('["judge"]', '["jugde"]'))
    refused = user("flow", "check", "rounds.py", code=2)
    assert "the node make" in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "options", "complaint"),
    [
        ((print,), {}, "parentheses"),
        (("",), {}, "name or a path"),
        (("autocode",), {"sandbox": "strict"}, "would not reach"),
        (("autocode",), {"settings": ["a"]}, "a dict"),
        (("autocode",), {"setings": {}}, "did you mean 'settings'"),
    ],
)
def test_a_wrong_declaration_is_refused(arguments, options, complaint):
    def work(ctx):
        return "x"

    with pytest.raises(FlowError, match=complaint):
        Flow("f").preset(*arguments, **options)(work)


def remember(user, text):
    record = {"id": "mem-1", "type": "learning", "text": text}
    user.write(".autoloop/memory.jsonl", json.dumps(record))


async def test_a_cancel_ends_a_stage_in_a_node_and_a_retry_repeats_no_finished_turn(user):
    user.write("panel.toml", PANEL.replace("branches = 3", "branches = 2"))
    path, gate = user.write("chosen.py", CHOSEN), user.agent_log.with_name("gate")
    remember(user, "warm the pot")
    commit_all(user)
    yes = '{"affirm": true}'
    options = cast(user, maker=[READY], judge=[[yes], [{"wait_for": str(gate)}, yes]])
    async with user.client() as client:
        handle = await client.submit(path, node_preset={"work": "panel.toml"}, **options)

        async def has_one_vote():
            steps = (await handle.show()).steps
            voted = any(step.node == "branch/judge" and step.outcome == "ok" for step in steps)
            return voted and len(prompts(user)) == 3

        await eventually(has_one_vote)
        await handle.cancel()
        assert (await handle.wait()).status == "cancelled"
        assert roles_played(user) == ["maker", "judge", "judge"]
        gate.touch()
        run = await (await client.retry(handle.run_id)).result()
    assert run.ok, run.error
    assert "2 of 2 voted yes" in run.outputs["work"]["summary"]
    assert roles_played(user) == ["maker", "judge", "judge", "judge"]
    assert "warm the pot" in prompts(user)[0]


async def test_a_scheduled_role_loop_gets_the_projects_memory_file(user):
    user.write("pair.toml", PAIR)
    remember(user, "milk comes last")
    options = cast(user, maker=[READY], judge=[DONE])
    async with user.client() as client:
        await client.loops.define("tea", preset="pair.toml", once=True, **options)
        await eventually(lambda: len(user.agent_events("turn_end")) == 2)
    assert "milk comes last" in prompts(user)[0]


TRIED_TWICE = """
from acpq import Flow, Retry
flow = Flow("twice")
SETTINGS = {"event_loop.max_iterations": 2, "acceptance.assert_no_secrets": True}

@flow.preset("pair.toml", settings=SETTINGS, retry=Retry(attempts=2, backoff=0.01))
def work(ctx):
    return "make tea"

@flow.preset("pair.toml", settings=SETTINGS)
def rescue(ctx):
    return "make tea"

flow.switch(work, on="$result.outcome", cases={"failed": rescue})
"""


async def test_a_node_screens_what_its_failed_try_or_another_nodes_loop_left(user):
    user.write("pair.toml", PAIR)
    path = user.write("twice.py", TRIED_TWICE)
    commit_all(user)
    options = cast(user, maker=[[LEAK, READY], READY], judge=[DONE])
    async with user.client() as client:
        run = await (await client.submit(path, **options)).result()
    assert roles_played(user) == ["maker", "judge"] * 3
    assert (run.status, run.failure and run.failure.code) == ("failed", "max_iterations")


async def test_a_schedule_screens_what_its_runs_left_until_one_completes(user):
    user.write("pair.toml", '[review]\nenabled = false\n[[role]]\nid = "maker"')
    commit_all(user)
    turns = [[LEAK, {"wait_for": "never"}], DONE, [{"shell": "rm key.txt"}, DONE], DONE]
    settings = {"event_loop.max_iterations": 1, "acceptance.assert_no_secrets": True}
    options = cast(user, maker=turns) | {"preset": "pair.toml", "settings": settings}
    async with user.client() as client:
        loop = await client.loops.define("tea", cron="0 0 29 2 *", **options)

        async def next_run():
            await eventually(is_idle)
            return await loop.run((await loop.trigger()).run_id)

        async def is_idle():
            return not (await loop.show()).under_way

        first = await next_run()
        await eventually((user.cwd / "key.txt").exists)
        await first.cancel()
        assert not (await (await next_run()).wait()).ok
        assert (await (await next_run()).wait()).ok
        user.write("mine.env", KEY)
        assert (await (await next_run()).wait()).ok
        await loop.remove()
