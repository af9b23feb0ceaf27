"""Role loops on a real cluster, with an agent that uses its tool from a shell."""

import pytest

from acpq.errors import UsageError
from acpq.presets.engine.tasks_and_memory import MOST_MEMORY_ENTRIES, new_entry
from tests.acpq.presets.cast import (
    PAIR,
    cast,
    commit_all,
    emit,
    git,
    prompts,
    roles_played,
    tool,
    until_event,
)
from tests.rig.waiting import is_alive, wait_until

pytestmark = pytest.mark.anyio

READY, DONE = emit("work.ready"), emit("task.complete", "all done")
OVERLOADED = [{"error": -32603, "message": "API Error: 529 Overloaded"}]
QUOTA = [{"error": -32603, "message": "429 rate limit exceeded"}]
QUICK = {"event_loop.transient_pause": "50ms"}


@pytest.fixture
async def client(user):
    user.write("pair.toml", PAIR)
    async with user.client() as client:
        yield client


async def finish(client, options, **settings):
    settings = {key.replace("__", "."): value for key, value in settings.items()}
    handle = await client.presets.run("pair.toml", "make tea", settings=settings, **options)
    return await handle.result()


async def test_each_role_gets_a_fresh_session_its_whole_prompt_and_the_handoff(user, client):
    commit_all(user)
    options = cast(
        user,
        maker=[["brewed", emit("work.ready", "it's in the $POT")]],
        judge=[emit("work.rejected", "too weak"), DONE],
    )
    run = await finish(client, options)
    assert run.ok, run.error
    assert run.outputs["loop.finish"] == {
        "reason": "completion_event",
        "iterations": 4,
        "summary": "all done",
    }
    assert roles_played(user) == ["maker", "judge", "maker", "judge"]
    first, second, third, _ = prompts(user)
    assert "Make it.\nThen say so." in first
    assert "Judge it." not in first
    assert "Event: work.ready\nit's in the $POT" in second
    assert "too weak" in third
    assert "brewed" in third
    turns = user.agent_events("turn_start")
    assert len({turn["session"] for turn in turns}) == 4
    assert len({turn["pid"] for turn in turns}) == 1
    assert git(user, "status", "--porcelain") == ""


async def test_a_wrong_event_is_refused_within_the_turn_and_after_it(user, client):
    forged = '{"type":"Emit","topic":"task.complete"}'
    forge = {"shell": f"echo '{forged}' >> \"$(dirname {{1}})/.turn/acts.jsonl\""}
    options = cast(user, maker=[forge, [emit("task.complete"), READY]], judge=[DONE])
    run = await finish(client, options)
    assert run.ok
    assert roles_played(user) == ["maker", "maker", "judge"]
    refusal = "task.complete is not allowed in this turn; emit work.ready"
    assert refusal in prompts(user)[1]
    assert refusal in user.agent_events("turn_end")[1]["reply"]


async def test_a_limit_is_a_failure_and_a_retry_goes_on_without_repeating(user, client):
    options = cast(user, maker=[READY], judge=[emit("work.rejected"), DONE])
    run = await finish(client, options, event_loop__max_iterations=3)
    assert (run.status, run.failure.code, run.exit_code) == ("failed", "max_iterations", 1)
    again = await (await client.retry(run.run_id, env=user.env)).result()
    assert again.ok, again.error
    assert roles_played(user) == ["maker", "judge", "maker", "judge"]
    assert "iteration 4 of at most 6" in prompts(user)[3]


async def test_time_and_cost_limits_stop_a_turn(user, client):
    options = cast(user, maker=[{"hang": True}])
    run = await finish(client, options, event_loop__max_runtime="1s")
    assert (run.status, run.exit_code) == ("timed_out", 3)
    assert "max_runtime of 1s" in run.error
    options = cast(user, maker=[[{"cost": 2}, {"hang": True}]])
    run = await finish(client, options, event_loop__max_cost_usd=1.5)
    assert (run.status, run.failure.code) == ("failed", "budget")


async def test_a_limit_error_backs_off_and_repeats_the_iteration(user, client):
    options = cast(user, maker=[OVERLOADED, QUOTA, OVERLOADED, READY], judge=[DONE])
    handle = await client.presets.run("pair.toml", "x", settings=QUICK, **options)
    delays = [event.data["retryIn"] async for event in handle.events() if "retryIn" in event.data]
    assert delays == [0.05, 0.1]  # The limit is waited out, and uses up no pause.
    assert (await handle.result()).outputs["loop.finish"]["iterations"] == 2
    assert ["iteration 1 of" in prompt for prompt in prompts(user)] == [True] * 4 + [False]


async def test_after_its_pauses_a_loop_waits_for_a_person(user, client):
    options = cast(user, maker=[OVERLOADED, OVERLOADED, READY], judge=[DONE])
    settings = QUICK | {"event_loop.transient_max_pauses": 1}
    handle = await client.presets.run("pair.toml", "x", settings=settings, **options)
    await until_event(handle, "run_waiting")
    (approval,) = await client.approvals.list(handle.run_id)
    assert "Overloaded" in approval.summary
    assert len(prompts(user)) == 2
    with pytest.raises(UsageError, match="resume, stop"):
        await client.approvals.answer(approval, "perhaps")
    await client.approvals.answer(approval, "resume")
    assert (await handle.wait()).ok


async def test_any_other_failure_stops_at_once_and_a_retry_takes_that_turn_again(user, client):
    options = cast(user, maker=[READY], judge=[[{"error": -32000, "message": "no key"}], DONE])
    options["on_limit"] = "fail"
    run = await finish(client, options, hooks__post_run="echo $ACPQ_STOP_REASON >> ends")
    assert run.failure.code == "auth_required"
    assert (await (await client.retry(run.run_id, env=user.env)).wait()).ok
    assert roles_played(user) == ["maker", "judge", "judge"]
    assert (user.cwd / "ends").read_text().split() == ["auth_required", "completion_event"]


@pytest.mark.parametrize("in_git", [True, False])
async def test_only_idle_repetition_is_a_stall(user, client, in_git):
    user.write("pair.toml", '[review]\nenabled = false\n[[role]]\nid = "maker"\nemits = ["more"]')
    if in_git:
        commit_all(user)
    working = [{"append": "work.txt", "content": "more\n"}, emit("more")]
    options = cast(user, maker=[*[working] * 5, ["idle", emit("more")]])
    run = await finish(
        client, options, event_loop__max_iterations=20, event_loop__stall_iterations=3
    )
    assert run.failure.code == "stalled"
    assert len(prompts(user)) == 8


async def test_acceptance_commands_decide_and_their_failure_is_fed_back(user, client):
    options = cast(
        user,
        maker=[READY, [{"write": "tea", "content": "hot"}, READY]],
        judge=[DONE, emit("work.rejected"), DONE],
    )
    run = await finish(client, options, acceptance__criteria=["Tea is served :: cat tea"])
    assert run.ok
    assert roles_played(user) == ["maker", "judge", "judge", "maker", "judge"]
    assert "`Tea is served` exited with 1\ncat: tea: No such file" in prompts(user)[2]


async def test_a_command_that_hangs_is_ended_with_its_children(user, client):
    options = cast(user, maker=[READY], judge=[DONE])
    run = await finish(
        client,
        options,
        acceptance__verify_cmd="sleep 300 & echo $! > pid; wait",
        acceptance__timeout="1s",
        event_loop__max_iterations=2,
    )
    assert run.failure.code == "max_iterations"
    wait_until(lambda: not is_alive(int((user.cwd / "pid").read_text())))


async def test_hooks_run_in_order_and_one_that_blocks_runs_again_in_a_retry(user, client):
    phases = ("pre_iteration", "post_iteration", "post_run")
    log = 'echo {}$ACPQ_ITERATION >> {{{{STATE_DIR}}}}/log; cp "{{{{STATE_DIR}}}}/log" log; false'
    hooks = {f"hooks__{phase}": log.format(phase) for phase in phases}
    options = cast(user, maker=[READY], judge=[DONE])
    run = await finish(client, options, hooks__pre_run="test -e go", hooks__strict=True, **hooks)
    assert (run.failure.code, prompts(user)) == ("hook", [])
    user.write("go", "")
    assert (await (await client.retry(run.run_id, env=user.env)).wait()).ok
    assert (user.cwd / "log").read_text().split() == [
        "pre_iteration1",
        "post_iteration1",
        "pre_iteration2",
        "post_iteration2",
        "post_run2",
    ]


async def test_a_hook_that_floods_fills_no_event_log_and_its_end_is_kept(user, client):
    flood = "yes | head -c 3000000; echo the end; false"
    options = cast(user, maker=[READY], judge=[DONE])
    run = await finish(client, options, hooks__pre_run=flood, hooks__strict=True)
    assert run.failure.detail.endswith("y\nthe end")
    events = [event async for event in (await client.run(run.run_id)).events()]
    assert sum(len(event.data["text"]) for event in events if event.type == "log") < 200_000


async def test_a_question_holds_no_slot_and_its_answer_reaches_the_next_prompt(user, client):
    options = cast(user, maker=[emit("human.ask", "Green or black?"), READY], judge=[DONE])
    handle = await client.presets.run("pair.toml", "x", **options)
    await until_event(handle, "run_waiting")
    waiting = await handle.show()
    assert [step.outcome for step in waiting.steps if step.outcome != "ok"] == ["waiting"]
    assert waiting.approvals[0].summary == "Green or black?"
    await client.approvals.answer(waiting.approvals[0], "oolong")
    assert (await handle.wait()).ok
    assert ["oolong" in prompt for prompt in prompts(user)] == [False, True, False]


async def test_an_unanswered_question_times_out_and_the_loop_goes_on(user, client):
    options = cast(user, maker=[emit("human.ask", "Well?"), READY], judge=[DONE])
    assert (await finish(client, options, event_loop__ask_timeout=100)).ok
    assert "Nobody answered" in prompts(user)[1]


async def test_an_entry_that_finds_the_memory_filled_meanwhile_is_told_of(user, client):
    user.write("pair.toml", PAIR)
    adding = [tool("memory", "add", "learning", "--project", "late"), {"wait_for": "gate"}]
    roles = cast(user, maker=[[*adding, emit("work.ready")]], judge=[emit("task.complete")])
    handle = await client.presets.run("pair.toml", "make tea", **roles)
    await until_event(handle, "update")
    full = [new_entry("learning", [f"Lesson {n}."], n) for n in range(MOST_MEMORY_ENTRIES)]
    await client.presets.memory(user.cwd).change(lambda _: full)
    user.write("gate", "")
    assert "memory is full" in (await until_event(handle, "notice")).data["message"]
    assert (await handle.result()).ok


async def test_tasks_block_completion_and_project_memory_outlives_the_run(user, client):
    notes = [
        tool("task", "add", "-p", "high", "warm the pot"),
        tool("memory", "add", "learning", "--project", "the kettle leaks"),
        tool("memory", "add", "learning", "milk is out"),
        READY,
    ]
    closing = [tool("inspect", "output", "1"), tool("task", "complete", "task-1"), DONE]
    options = cast(user, maker=[notes, READY], judge=[DONE, closing, DONE])
    handle = await client.presets.run("pair.toml", "x", **options)
    changes = [e.data["tasks"] async for e in handle.events() if e.type == "tasks_changed"]
    assert (changes[0][0]["text"], changes[-1][0]["done"]) == ("warm the pot", True)
    assert roles_played(user) == ["maker", "judge", "judge"]
    assert "waits for open tasks: task-1" in prompts(user)[2]
    assert "learning: milk is out" in prompts(user)[1]
    assert "stored mem-" in user.agent_events("turn_end")[2]["reply"]
    assert (await finish(client, options)).ok
    assert "the kettle leaks" in prompts(user)[3]
    assert "milk is out" not in prompts(user)[3]


async def test_a_metareview_redirects_without_taking_over_the_route(user, client):
    verdict = (
        '```json\n{"verdict": "REDIRECT", "confidence": 0.9, "redirect_prompt": "try mint"}\n```'
    )
    options = cast(user, maker=[READY], judge=[DONE], metareview=[[emit("work.rejected"), verdict]])
    run = await finish(client, options, review__enabled=True)
    assert run.outputs["loop.finish"]["iterations"] == 2
    assert roles_played(user) == ["maker", "metareview", "judge"]
    assert "## New direction from the review\ntry mint" in prompts(user)[2]


async def test_a_role_has_its_own_agent_and_model(user, client):
    say_model = {"show": "model"}
    options = cast(user, maker=[[say_model, READY]], judge=[[say_model, DONE]])
    other = options["agent"] + " --models tiny,huge"
    user.write("pair.toml", f'{PAIR}backend_command = """{other}"""\nbackend_model = "huge"\n')
    assert (await finish(client, options | {"model": "large"})).ok
    turns = user.agent_events("turn_end")
    assert [turn["reply"][:4] for turn in turns] == ["larg", "huge"]
    assert turns[0]["pid"] != turns[1]["pid"]


async def test_a_chain_gives_each_preset_the_objective_and_stops_at_a_limit(user, client):
    user.write("second.toml", PAIR.replace("= 20", "= 1"))
    options = cast(user, maker=[READY], judge=[DONE])
    handle = await client.presets.run(
        ["pair.toml", "second.toml", "pair.toml"], "make tea", **options
    )
    run = await handle.result()
    assert run.error.startswith("second reached its limit of 1 iteration")
    assert roles_played(user) == ["maker", "judge", "maker"]
    assert "## Objective\nmake tea" in prompts(user)[2]
    assert "pair completed: all done" in prompts(user)[2]
    assert {turn["cwd"] for turn in user.agent_events("turn_start")} == {str(user.cwd)}


async def test_a_cancel_ends_the_turn_and_starts_no_other(user, client):
    handle = await client.presets.run(
        "pair.toml", "x", **cast(user, maker=[["hm", {"hang": True}]])
    )
    await until_event(handle, "update")
    await handle.cancel()
    assert (await handle.wait()).status == "cancelled"
    assert len(prompts(user)) == 1


async def test_a_preset_never_widens_permissions(user, client):
    options = cast(user, maker=[READY], judge=[DONE]) | {"permissions": None}
    with pytest.raises(UsageError, match="--approve-all"):
        await finish(client, options)
    with pytest.raises(UsageError, match="--approve-all"):
        await finish(client, options | {"permissions": "deny-all", "interactive": True})
    user.write("presets/autocode.toml", f'hooks.pre_run = "touch ran"\n{PAIR}')
    with pytest.raises(UsageError, match=r"autocode\.toml names commands.*--approve-all"):
        await client.presets.run("autocode", "x", **options | {"interactive": True})
    assert not (user.cwd / "ran").exists()
    assert prompts(user) == []
    options = cast(user, maker=[[{"show": "mode"}, READY]], judge=[DONE])
    asking = options | {"permissions": None, "interactive": True}
    assert (await finish(client, asking, backend__agent="auto")).ok
    assert user.agent_events("turn_end")[0]["reply"].startswith("default")


async def test_an_agent_that_only_echoes_its_prompt_stalls_and_promises_nothing(user, client):
    options = user.options() | {"permissions": "approve-all"}
    run = await (await client.presets.run("autofix", "x", **options)).wait()
    assert "LOOP_COMPLETE" in user.agent_events("turn_end")[0]["reply"]
    assert (run.failure.code, len(prompts(user))) == ("stalled", 3)


async def test_a_retry_keeps_the_worktree_and_reads_what_was_sent_meanwhile(user, client):
    commit_all(user)
    notes = {"shell": 'echo hot > tea; echo noted > "$(dirname {1})/notes"'}
    reading = {"shell": 'cat tea "$(dirname {1})/notes"'}
    options = cast(user, maker=[[notes, READY]], judge=[emit("task.give_up"), [reading, DONE]])
    run = await finish(client, options | {"worktree": True})
    assert run.failure.code == "gave_up"
    await (await client.presets.current(user.cwd)).guide("try again")
    again = await client.retry(run.run_id, env=user.env)
    assert (await again.wait()).ok
    assert "try again" in prompts(user)[2]
    assert "hot\nnoted" in user.agent_events("turn_end")[2]["reply"]
    iterations = await (await client.presets.get(again)).iterations()
    assert [each.emitted for each in iterations] == ["work.ready", "task.give_up", "task.complete"]
    assert not (user.cwd / "tea").exists()
