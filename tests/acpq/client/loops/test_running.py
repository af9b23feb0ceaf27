"""Loops on a real cluster, through the client."""

import json
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from acpq.errors import NotFoundError, UsageError
from tests.coordinator.loops.facts import agent_has_started, eventually, prompts
from tests.rig.user import script
from tests.rig.waiting import is_alive, wait_until
from tests.worker.worktrees.repos import in_worktree, make_repository

pytestmark = pytest.mark.anyio

FLOW = """
    from acpq import Flow

    flow = Flow("count")

    @flow.compute
    def first(ctx):
        with open("calls", "a") as calls:
            calls.write("called\\n")
        return {"state": "DONE"}

    @flow.compute
    def last(ctx):
        calls = len(open("calls").readlines())
        return {"state": "DONE" if calls >= ctx.input["goal"] else "going"}

    flow.edge(first, last)
"""


@pytest.fixture
async def client(user):
    async with user.client() as client:
        yield client
        for loop in await client.loops.list():
            if loop.cwd == str(user.cwd):
                handle = await client.loops.get(loop.loop_id)
                await handle.cancel()
                await handle.result()
                await handle.remove()


async def finished(client, user, prompt, **options):
    handle = await client.loop(prompt, **{"interval": 0, **user.options(), **options})
    return await handle.result()


def in_turn(*replies):
    """A prompt whose executions play these scripts one after the other."""
    steps = replies[-1]
    for number, reply in reversed(list(enumerate(replies[:-1]))):
        steps = [{"first": 1, "key": str(number), "then": reply, "else": steps}]
    return script(*steps)


async def test_until_reads_only_the_reply_across_chunks_and_never_a_failed_runs(client, user):
    prompt = in_turn(
        [{"think": "DONE"}, {"tool": "DONE", "output": "DONE"}, {"stderr": "DONE"}, "done"],
        ["DONE", {"stop": "refusal"}],
        ["all DO", "NE now"],
    )
    loop = await finished(client, user, prompt, until="DONE", max=5)
    assert [tick.outcome for tick in loop.history] == ["completed", "failed", "completed"]
    assert (loop.reason, loop.exit_code, len(prompts(user))) == ("until", 0, 3)


async def test_until_regex(client, user):
    prompt = in_turn(["not déployé"], ["log\ndéployé"])
    loop = await finished(client, user, prompt, until_regex="(?m)^déployé$", max=5)
    assert (loop.reason, loop.runs) == ("until", 2)


async def test_a_runaway_regex_is_stopped_and_stalls_nothing(client, user):
    options = {"until_regex": "(a+)+$", "cmd_timeout": "2s", "max_failures": 1}
    handle = await client.loop("a" * 60 + "!", interval=0, **options, **user.options())
    await eventually(handle.show, lambda loop: loop.completed)
    assert (await (await client.exec("hello", **user.options())).result()).ok
    loop = await handle.result()
    assert (loop.reason, loop.runs) == ("failures", 1)
    assert "--until-regex took over 2s" in loop.error


async def test_until_cmd_and_the_hooks_get_the_run_on_stdin(client, user):
    prompt = in_turn([{"stop": "refusal"}], ["$(touch owned)"], [{"write": "ready"}, "third"])
    loop = await finished(
        client,
        user,
        prompt,
        until_cmd="grep -q runId && test -e ready",
        on_failure="cat >> failures",
        on_done='cat > "done-$ACPQ_LOOP_TICK-$ACPQ_LOOP_STATUS"',
    )
    assert (loop.reason, loop.runs) == ("until", 3)
    failure = json.loads((user.cwd / "failures").read_text())
    assert (failure["runId"], failure["status"]) == (loop.history[0].run_id, "failed")
    done = [json.loads((user.cwd / name).read_text()) for name in ("done-2-active", "done-3-ended")]
    assert [run["outputs"]["prompt"] for run in done] == ["$(touch owned)", "third"]
    assert done[0]["loopId"] == loop.loop_id
    assert not (user.cwd / "owned").exists()


async def test_no_agent_is_paid_until_if_says_yes(client, user):
    check = 'echo "not at $ACPQ_LOOP_TICK"; test "$ACPQ_LOOP_TICK" = 3'
    loop = await finished(client, user, "go", if_cmd=check, max=1)
    assert [(tick.outcome, tick.message) for tick in loop.history] == [
        ("skipped", "--if exited with 1: not at 1"),
        ("skipped", "--if exited with 1: not at 2"),
        ("completed", None),
    ]
    assert prompts(user) == ["go"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [("sleep 300 & echo $! > pid; wait", "--cmd-timeout"), ("no-such-check", "exited with 127")],
)
async def test_a_check_that_hangs_or_is_missing_is_a_failure(client, user, command, cause):
    loop = await finished(client, user, "go", if_cmd=command, cmd_timeout="2s", max_failures=1)
    assert (loop.reason, loop.runs) == ("failures", 0)
    assert cause in loop.error
    assert "pid" not in command or not is_alive(int((user.cwd / "pid").read_text()))


async def test_a_false_success_counts_towards_the_failure_limit(client, user):
    prompt = script({"stderr": "no credit"})
    handle = await client.loop(prompt, interval=0, detach=True, **user.options())
    loop = await eventually(handle.show, lambda loop: loop.status == "paused")
    assert [tick.reason for tick in loop.history] == ["empty"] * 5
    assert "5 failures in a row" in loop.message
    assert len(prompts(user)) == 5


async def test_out_of_quota_it_backs_off_or_turns_to_the_fallback(client, user):
    limit = [{"error": -32603, "message": "429 usage limit"}]
    prompt = in_turn(limit, ["back"], limit, [{"show": "model"}])
    loop = await finished(client, user, prompt, until="back", backoff="1s", max_failures=1)
    assert [tick.outcome for tick in loop.history] == ["completed"]
    first, second = user.agent_events("turn_start")
    assert second["time"] - first["time"] >= 1
    fallback = user.agent("--models", "spare")
    loop = await finished(client, user, prompt, fallback=fallback, model="large", max=1)
    assert (await (await client.run(loop.last_run.run_id)).result()).text == "spare"


async def test_budgets_and_the_run_timeout_stop_runs(client, user):
    prompt = script({"cost": 0.75}, {"hang": True})
    loop = await finished(client, user, prompt, run_budget=0.5, budget=1.5)
    assert [(tick.reason, tick.cost) for tick in loop.history] == [("budget", 0.75)] * 2
    assert (loop.reason, loop.cost, loop.exit_code) == ("budget", 1.5, 1)
    loop = await finished(client, user, script({"hang": True}), run_timeout="300ms", max=2)
    assert [tick.outcome for tick in loop.history] == ["timed_out"] * 2
    assert "--run-timeout" in loop.error


async def test_a_session_keeps_the_conversation(client, user):
    await finished(client, user, script({"show": "turn"}), session="watch", until="3", max=5)
    session = await client.sessions.get("watch", agent=user.agent(), cwd=user.cwd)
    assert len(await client.runs(session_id=session.id)) == len(prompts(user)) == 3
    await session.close()


async def test_a_flow_is_frozen_and_judged_by_its_last_node(client, user):
    flow = user.write("count.py", FLOW)
    big = {"goal": 3, "padding": "x" * 10_000}
    options = {"flow": flow, "input": big, "until": '"state": "DONE"', "max": 5}
    handle = await client.loop(interval=0, **options, **user.options())
    flow.write_text("broken(")
    assert (await handle.result()).reason == "until"
    assert (user.cwd / "calls").read_text() == "called\n" * 3


async def test_each_run_has_its_own_worktree_and_is_judged_there(client, user):
    def git(*arguments):
        subprocess.run(["git", *arguments], cwd=user.cwd, env=user.env, check=True)

    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "start")
    prompt = in_turn(["idle"], [{"write": "first"}, "no"], [{"write": "second"}, "yes"])
    check = "test -e second -a ! -e first"
    loop = await finished(client, user, prompt, worktree=True, until_cmd=check, max_failures=1)
    assert (loop.reason, loop.runs) == ("until", 3)
    places = {Path(turn["cwd"]) for turn in user.agent_events("turn_start")}
    assert len(places - {user.cwd}) == 3
    assert not (user.cwd / "second").exists()


async def test_a_worktree_without_changes_stays_for_the_loop_s_commands(client, user, tmp_path):
    make_repository(user.cwd)
    check = f"touch {tmp_path}/N; until test -e {tmp_path}/N.go; do sleep 0.1; done; test -e a.txt"
    commands = {name: check.replace("/N", f"/{name}") for name in ("until_cmd", "on_done")}
    options = {"interval": 1, "max": 1, "detach": True, "worktree": True, **user.options()}
    handle = await client.loop(script({"shell": "touch tick.log"}), **commands, **options)
    for name in commands:
        wait_until((tmp_path / name).exists)
        # Once a later worktree is gone, the worker has looked at this one too.
        later = await (await in_worktree(user, client, "true")).show()
        wait_until(lambda later=later: not Path(later.worktrees[0].directory).exists())
        place = Path(user.agent_events("turn_start")[0]["cwd"])
        assert (place / "a.txt").exists()
        (tmp_path / f"{name}.go").touch()
    assert (await handle.result()).reason == "until"
    assert "(tick.log) are removed" in user("runs", "watch", place.name).stderr
    wait_until(lambda: not place.exists())
    wait_until(lambda: not place.exists())


async def test_a_question_that_nobody_answers_shows_and_is_denied_in_time(client, user):
    prompt = script({"permission": "edit", "then": "did", "else": "did not"})
    options = {"non_interactive_permissions": "wait", "approval_timeout": "3s", "detach": True}
    handle = await client.loop(prompt, cron="* * * * * *", max=2, **options, **user.options())
    await eventually(handle.show, lambda loop: [t.outcome for t in loop.under_way] == ["waiting"])
    loop = await eventually(handle.show, lambda loop: loop.last_run)
    assert loop.last_run.reason == "permission_denied"
    assert "overlap" in {tick.reason for tick in loop.history}


async def test_a_new_tick_replaces_a_run(client, user):
    prompt = script({"wait_for": "go"}, "fine")
    handle = await client.loop(prompt, cron="@yearly", overlap="replace", max=2, **user.options())
    await handle.trigger()
    await agent_has_started(user)
    await handle.trigger()
    await agent_has_started(user, 2)
    user.write("go", "")
    assert [tick.outcome for tick in (await handle.result()).history] == ["cancelled", "completed"]


async def test_one_firing(client, user):
    at = datetime.now(UTC) + timedelta(seconds=2)
    loop = await finished(client, user, "once", interval=None, at=at)
    (turn,) = user.agent_events("turn_start")
    assert turn["time"] >= at.timestamp()
    assert (loop.reason, loop.exit_code) == ("once", 0)


@pytest.mark.parametrize("change", ["pause", "remove", "update"])
async def test_a_change_during_a_run_stays(client, user, change):
    options = {"name": f"é {change} *.>", "detach": True, **user.options()}
    handle = await client.loop(script({"wait_for": "go"}, "old"), interval=0, **options)
    await agent_has_started(user)
    if change == "update":
        again = await client.loop("new", interval=0, max=2, **options)
        assert (again.loop_id, again.is_new) == (handle.loop_id, False)
    else:
        await getattr(handle, change)()
    user.write("go", "")
    loop = await eventually(handle.show, lambda loop: loop.completed and not loop.under_way)
    if change == "update":
        assert (await handle.result()).completed == 2
        assert prompts(user)[1:] == ["new"]
    else:
        assert (loop.status, loop.runs, loop.next_firings) == (f"{change}d", 1, [])


async def test_a_removed_name_is_free_for_a_new_loop(client, user):
    options = {"cron": "@yearly", "name": "reused", "detach": True, **user.options()}
    first = await client.loop("one", **options)
    assert (await client.loops.get(first.loop_id[:8])).loop_id == first.loop_id
    await first.remove()
    with pytest.raises(NotFoundError):
        await client.loops.get("reused")
    second = await client.loop("two", **options)
    assert second.is_new
    assert (await client.loops.get("reused")).loop_id == second.loop_id != first.loop_id


async def test_events_go_on_from_a_cursor(client, user):
    handle = await client.loop("hi", interval=0, max=2, **user.options())
    events = [event async for event in handle.events()]
    ticks = ["tick_started", "tick_finished"] * 2
    assert [event.type for event in events] == ["loop_created", *ticks, "loop_ended"]
    for index in (0, 4):
        assert [e async for e in handle.events(events[index].cursor)] == events[index + 1 :]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cron": "0 0 31 2 *", "interval": None}, "never comes"),
        ({"cron": "@daily"}, "exclude each other"),
        ({"interval": None}, "no schedule"),
        ({"interval": "soon"}, "--interval cannot"),
        ({"interval": None, "at": "2001-01-01T00:00"}, "has passed"),
        ({"tz": "Europe/Helsinky"}, "Europe/Helsinki"),
        ({"max": 0}, "--max cannot"),
        ({"max": 3.9}, "--max cannot"),
        ({"overlap": "queu"}, "'queue'"),
        ({"daily_budget": float("nan")}, "--daily-budget cannot"),
        ({"until_regex": "("}, "--until-regex is not valid"),
        ({"if_cmd": " "}, "--if cannot"),
        ({"flow": "x.py"}, "exclude each other"),
        ({"input": {}}, "only a flow"),
        ({"session": "s", "worktree": True}, "exclude each other"),
        ({"name": "a\x1b[2Jb"}, "--name cannot"),
        ({"detach": False}, "add --detach"),
        ({"intervall": 1}, "'interval'"),
    ],
)
async def test_bad_input_creates_and_changes_nothing(client, user, options, cause):
    good = {"interval": "600h", "if_cmd": "false", "name": "kept", "detach": True, **user.options()}
    handle = await client.loop("good", **good)
    with pytest.raises(UsageError, match=cause):
        await client.loop("bad", **good | options)
    assert (await handle.show()).task == "good"
    assert all(loop.task != "bad" for loop in await client.loops.list())
