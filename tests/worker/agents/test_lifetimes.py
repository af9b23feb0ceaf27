"""Agents' processes: sharing them, giving up on them, and ending them."""

import json

import pytest

from tests.rig.waiting import is_alive
from tests.worker.agents.talk import Talk, first_event, until

pytestmark = pytest.mark.anyio

PID = {"show": "pid"}


async def test_a_warm_process_holds_several_sessions_at_once(talk):
    handles = [await talk.start({"wait_for": "go"}, {"show": "session"}) for _ in range(3)]
    await talk.turns_started(3)
    talk.user.write("go", "")
    assert len({(await handle.result()).text for handle in handles}) == 3
    assert [int((await talk.exec(PID)).text)] == talk.pids()
    await until(lambda: len(talk.received("session/close")) == 4)


async def test_only_a_change_that_matters_takes_another_process(talk):
    env = talk.user.env
    warm = (await talk.exec(PID)).text
    assert (await talk.exec(PID, env=env | {"SHLVL": "9", "OLDPWD": "/"})).text == warm
    assert (await talk.exec({"env": "NEW"}, env=env | {"NEW": "seen"})).text == "seen"
    fresh = int((await talk.exec(PID, fresh=True)).text)
    assert fresh == talk.pids()[2]
    assert not is_alive(fresh)
    assert (await talk.exec(PID)).text == warm


async def test_two_names_for_one_command_keep_their_own_costs(talk):
    user, names = talk.user, ("day-shift", "night-shift")
    agents = {name: {"command": user.agent()} for name in names}
    user.write(".acpx/config.json", json.dumps({"agents": agents}))
    env = user.env | {"HOME": str(user.cwd)}
    for name in names:
        (await talk.exec({"cost": 1}, "done", agent=name, env=env)).check()
    costs = {row.key: row.usage.cost for row in (await talk.client.cost(by="agent")).rows}
    assert [costs.get(name) for name in names] == [1, 1]


async def test_past_eight_idle_processes_the_one_used_longest_ago_ends(talk):
    pids = []
    for number, ttl in enumerate([60] * 8 + [30]):
        run = await talk.exec(PID, ttl=ttl, env=talk.user.env | {"NUMBER": str(number)})
        pids.append(int(run.text))
    await until(lambda: not all(map(is_alive, pids)))
    assert [is_alive(pid) for pid in pids] == [False] + [True] * 8


async def test_a_turn_with_one_attempt_shares_its_process_with_none(talk):
    handles = []
    for attempts in (3, 1, 3):
        handles.append(await talk.start({"wait_for": "go"}, PID, attempts=attempts))
        await talk.turns_started(len(handles))
    talk.user.write("go", "")
    before, alone, after = [(await handle.result()).text for handle in handles]
    assert before == after != alone


async def test_an_idle_agent_ends_with_its_children_and_the_session_goes_on(talk):
    run = await talk.turn({"spawn": True}, PID, words="plum", ttl=0.2)
    await talk.ended(int(run.text), talk.user.agent_events("spawn")[0]["child"])
    assert not (await talk.session()).is_closed
    assert (await talk.turn({"recall": "plum"})).text == "remembered"


async def test_a_process_that_cannot_close_sessions_is_recycled(talk):
    talk.agent_options = ("--capabilities", "")
    handles = [await talk.start(PID) for _ in range(50)]
    pids = {int((await handle.result()).text) for handle in handles}
    assert [*pids, int((await talk.exec(PID)).text)] == talk.pids()
    await talk.ended(talk.pids()[0])


async def test_crashes_leak_no_slot(cluster):
    cluster.coordinator(wait=False)
    cluster.worker("--slots", 2)
    async with cluster.user.client() as client:
        talk = Talk(cluster.user, client)
        scripts = [{"exit": 9} if number % 3 == 1 else "fine" for number in range(10)]
        handles = [await talk.start(step, attempts=1) for step in scripts]
        runs = [await handle.result() for handle in handles]
        assert [run.ok for run in runs] == [step == "fine" for step in scripts]
        assert len(cluster.user.agent_events("turn_start")) == 10
        for _ in range(2):
            await talk.start({"hang": True})
        await talk.turns_started(12)


@pytest.mark.parametrize("method", ["initialize", "session/new"])
async def test_a_start_that_hangs_names_its_phase(talk, method):
    talk.agent_options = ("--hang", method, "--stubborn")
    run = await talk.exec("hi", startup_timeout=5 if method == "session/new" else 1)
    assert (run.failure.code, run.exit_code) == ("startup_timeout", 3)
    assert f"did not answer {method} within" in run.error
    assert not any(map(is_alive, talk.pids()))


async def test_a_slow_start_is_waited_for(talk):
    talk.agent_options = ("--delay", "session/new=1.5")
    assert (await talk.exec("hi")).ok


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        (("--crash", "initialize"), "agent_startup", "Scripted crash in initialize"),
        (("--crash", "session/new"), "agent_exit", "Scripted crash in session/new"),
        (("--protocol-version", 2), "agent_startup", "speaks ACP 2"),
        (("--require-auth",), "auth_required", "log in"),
    ],
)
async def test_a_failed_start_gives_its_cause(talk, options, code, words):
    talk.agent_options = options
    run = await talk.exec("hi")
    assert (run.failure.code, len(talk.pids())) == (code, 1)
    assert words in run.error


async def test_a_missing_agent_is_named(talk):
    run = await talk.exec("hi", agent="no-such-agent --acp")
    assert run.failure.code == "spawn"
    assert "no-such-agent did not start" in run.error


@pytest.mark.parametrize("silence", [{"hang": "forever"}, {"terminal": "sleep", "args": ["300"]}])
async def test_silence_times_out_and_keeps_what_was_said(talk, silence):
    run = await talk.exec("partial ", silence, idle_timeout=2, permissions="approve-all")
    assert (run.failure.code, run.exit_code) == ("idle_timeout", 3)
    assert run.text.startswith("partial ")


async def test_an_agent_that_stops_reading_times_out(talk):
    hello = json.dumps({"jsonrpc": "2.0", "id": 0, "result": {"protocolVersion": 1}})
    opened = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"sessionId": "s"}})
    talk.user.write("deaf.sh", f"read a; echo '{hello}'; read b; echo '{opened}'; exec sleep 300")
    options = talk.options(agent="sh deaf.sh", idle_timeout=0.2)
    run = await (await talk.client.exec("x" * 300_000, **options)).result()
    assert run.failure.code == "idle_timeout"


async def test_an_exit_is_noticed_while_a_grandchild_holds_stdout(talk):
    run = await talk.exec("partial", {"stderr": "out of memory"}, {"exit": 3, "orphan": True})
    assert (run.failure.code, run.text) == ("agent_exit", "partial")
    assert "exited with 3 during the turn: out of memory" in run.error
    assert len(talk.user.agent_events("turn_start")) == 1
    assert not is_alive(talk.user.agent_events("spawn")[0]["child"])


async def test_end_turn_after_our_cancel_is_a_cancel(talk):
    handle = await talk.start({"on_cancel": "end_turn"}, "begun", {"hang": True})
    await first_event(handle, "update")
    await handle.cancel()
    assert (await handle.result()).status == "cancelled"
    assert [int((await talk.exec(PID)).text)] == talk.pids()


async def test_an_agent_that_ignores_a_cancel_is_killed_and_the_next_turn_runs(talk):
    talk.agent_options = ("--stubborn", "--lock-sessions")
    stuck = await talk.queue({"hang": "forever"})
    following = await talk.queue("next", ttl=0.1, on_context_lost="fail")
    await talk.turns_started(1)
    await stuck.cancel()
    assert (await stuck.result()).status == "cancelled"
    assert not is_alive(talk.pids()[0])
    assert (await following.result()).text == "next"


async def test_a_cancel_at_once_leaves_nothing_running(talk):
    handles = []
    for _ in range(5):
        handles.append(await talk.start({"hang": True}))
        await handles[-1].cancel()
    assert [(await handle.result()).status for handle in handles] == ["cancelled"] * 5
    assert len(talk.user.agent_events("turn_start")) == len(talk.user.agent_events("turn_end"))
    assert (await talk.exec("next")).ok


async def test_a_shared_process_that_ignores_a_cancel_drains_and_is_killed(talk):
    stuck = await talk.start({"spawn": True}, {"hang": "forever"})
    quick = await talk.start({"wait_for": "go"}, PID)
    slow = await talk.start({"first": 1, "then": [{"hang": True}]}, PID)
    await talk.turns_started(3)
    await stuck.cancel()
    assert (await stuck.result()).status == "cancelled"
    talk.user.write("go", "")
    newcomer = await talk.exec(PID)
    old, new = talk.pids()
    assert (int((await quick.result()).text), int(newcomer.text)) == (old, new)
    repeated = await slow.result()
    assert [step.outcome for step in repeated.steps] == ["lost", "ok"]
    assert int(repeated.text) == new
    assert not is_alive(old)
    assert not is_alive(talk.user.agent_events("spawn")[0]["child"])
    assert len(talk.user.agent_events("turn_start")) == 5
