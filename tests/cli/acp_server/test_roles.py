"""Role loops from an editor."""

import re

import pytest

from tests.acpq.presets.cast import PAIR, PANEL, cast, commit_all, emit, prompts, roles_played, tool
from tests.cli.acp_server.editor import editing, exit_code
from tests.rig.waiting import wait_until

READY, DONE = emit("work.ready"), emit("task.complete", "all done")


def flags(user, **roles):
    user.write("presets/pair.toml", PAIR)
    return "--agent", cast(user, **roles)["agent"], "--approve-all"


def run_of(session):
    return wait_until(lambda: session.updates("tool_call"))[0]["toolCallId"].removeprefix("run-")


def test_a_bare_objective_runs_autocode_with_its_attachments(user):
    user.write("presets/autocode.toml", PAIR)
    maker = [tool("task", "add", "boil"), "brewing", tool("task", "complete", "task-1"), READY]
    link = {"type": "resource_link", "uri": (user.cwd / "tea.md").as_uri(), "name": "tea.md"}
    with editing(user, *flags(user, maker=[maker], judge=[DONE])) as editor:
        session = editor.new()
        text = session.say('don\'t --fail: run\n"the" kettle', link)
        assert 'don\'t --fail: run\n"the" kettle' in prompts(user)[0]
        assert f"Attached: {user.cwd}/tea.md" in prompts(user)[0]
        assert text.index("iteration 1/20") < text.index("brewing") < text.index("iteration 2/20")
        assert (
            f"Loop completed after 2 iterations (run {run_of(session)}) — completion_event" in text
        )
        assert session.run_status == "completed"
        calls = [call["toolCallId"] for call in session.updates("tool_call")]
        assert len(set(calls)) == len(calls) == 5
        (entry,) = session.updates("plan")[-1]["entries"]
        assert entry == {"content": "boil", "priority": "medium", "status": "completed"}


def test_a_vote_is_told_branch_by_branch(user):
    user.write("presets/panel.toml", PANEL)
    votes = [[emit("task.give_up", "no idea"), '{"affirm": true}'], ['{"affirm"', ": true}"]]
    with editing(user, *flags(user, maker=[READY], judge=votes)) as editor:
        text = editor.new().say("/run panel make tea")
    for fact in ("stage vote", "noted task.give_up", "it gave up: no idea", "2 of 3 voted yes"):
        assert fact in text
    assert 'branch/judge[2] │ {"affirm": true}' in text


def test_a_second_objective_follows_up_the_first_in_its_worktree(user):
    user.write("presets/autocode.toml", PAIR)
    given = flags(user, maker=[[{"shell": "echo cup >> tea"}, READY]], judge=[DONE])
    commit_all(user)
    with editing(user, *given, "--worktree") as editor:
        session = editor.new()
        session.say("make tea")
        session.say("now add a test for it")
        assert session.run_status == "completed"
        assert user("runs", "diff", run_of(session)).stdout.count("+cup") == 2
        session.say("/run autocode make coffee")
        assert user("runs", "diff", run_of(session)).stdout.count("+cup") == 1
    follow_up, fresh = prompts(user)[2], prompts(user)[4]
    assert re.search("now add a test for it.*all done.*make tea", follow_up, re.DOTALL)
    assert "make tea" not in fresh


def test_a_limit_a_broken_preset_and_prose_are_no_success(user):
    user.write("presets/broken.toml", PAIR.replace("max_iterations = 20", "max_runtime = 'soon'"))
    with editing(user, *flags(user, maker=[READY], judge=[emit("work.rejected")])) as editor:
        session = editor.new()
        assert exit_code(session.ask("run the tests")) == 2
        assert "As an objective" in session.text
        assert exit_code(session.ask("/run broken it")) == 2
        assert re.search("broken.toml.*max_runtime|max_runtime.*broken.toml", session.text)
        assert not prompts(user)
        assert exit_code(session.ask("chain run pair,pair make tea -i 1")) == 1
        assert session.run_status == "failed"
        assert re.search(r"Loop failed after 1 iteration .* max_iterations", session.text)


def test_a_run_outlasts_the_editor_and_is_found_again(user):
    commit_all(user)
    given = flags(user, maker=[["brewing", {"wait_for": "go"}, "brewed", READY]], judge=[DONE])
    with editing(user, *given) as editor:
        session = editor.new()
        session.begin("/run pair make tea")
        session.wait_for("brewing")
        run = run_of(session)
    with editing(user, *given) as editor:
        (listed,) = editor.result("session/list", cwd=str(user.cwd))["sessions"]
        assert (listed["sessionId"], listed["title"]) == (session.id, "/run pair make tea")
        assert editor.error("session/load", sessionId=session.id, cwd="/")["code"] == -32002
        session = editor.load(session.id)
        assert session.updates("user_message_chunk")[0]["content"]["text"] == "/run pair make tea"
        assert session.text.count("brewing") == 1
        assert exit_code(session.ask("go on")) == 2
        assert f"{run} is still going" in session.text
        for line, said in {
            "loops": run,
            "guide 'use green tea'": "queued guidance",
            f"control show {run}": "use green tea",
            "task add --soft warm the pot": "task-1",
            "memory add preference tea green": "",
            "/memory find green": "green",
            "inspect topology": "judge",
            "worktree": "",
            "config path": str(user.home),
            "chain": "pair",
            "runs clean --max-age 7": "Cleaned 0",
        }.items():
            assert said in session.say(line), line
        assert "If that was an objective" in session.say("task add --soft a second cup")
        turn = session.begin("/watch")
        user.write("go", "")
        assert editor.response(turn)["result"]["_meta"]["acpq"]["status"] == "completed"
        assert roles_played(user) == ["maker", "judge"]
        assert "use green tea" in prompts(user)[1]


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_cancel_stops_the_run(user, is_reloaded):
    with editing(user, *flags(user, maker=[["brewing", {"hang": True}]])) as editor:
        session, watcher = editor.new(), editor.new()
        turn = session.begin("/run pair make tea")
        session.wait_for("brewing")
        watching = watcher.begin(f"/watch {run_of(session)}")
        watcher.wait_for("brewing")
        watcher.cancel()
        assert editor.response(watching)["result"]["stopReason"] == "cancelled"
        assert "emitted work.ready" in watcher.say("emit work.ready by hand")
        assert not user.agent_events("turn_end")
        if is_reloaded:
            session = editor.load(session.id)
        session.cancel()
        assert editor.response(turn)["result"]["stopReason"] == "cancelled"
        session.wait_for("Loop cancelled")
        assert session.run_status == "failed"
        assert roles_played(user) == ["maker"]


def test_a_roles_question_reaches_the_person(user):
    maker = [emit("human.ask", "Green or black?"), READY]
    with editing(user, *flags(user, maker=maker, judge=[DONE])) as editor:
        session = editor.new()
        assert "Green or black?" in session.say("run pair make tea")
        assert "Loop completed" in session.say("list both, then oolong")
        assert "list both, then oolong" in prompts(user)[1]
