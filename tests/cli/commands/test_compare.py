"""`acpq compare`."""

import json
import signal

import pexpect
import pytest

from tests.rig.user import ACPQ, script
from tests.rig.waiting import wait_until


def playing(user, name, *steps):
    rules = user.write(f"../{name}.json", json.dumps([{"match": "fix it", "steps": steps}]))
    return user.agent("--rules", rules)


def test_agents_work_at_once_and_apart(user, repo, tmp_path):
    def editor(name, other):
        meet = {"write": str(tmp_path / name), "content": ""}, {"wait_for": str(tmp_path / other)}
        used = {"usage": {"inputTokens": 3, "outputTokens": 4, "totalTokens": 7}}, {"cost": 0.25}
        edit = {"append": "b.txt", "content": name}
        return playing(user, name, edit, *meet, *used, {"shell": "cat b.txt"}, "." * 300)

    rows = user("compare", editor("x", "y"), editor("y", "x"), "--json", "--", "fix", "it").json

    for row, name in zip(rows, "xy", strict=True):
        assert row["final_message"] == f"b\n{name}{'.' * 300}"
        assert (row["status"], row["stop_reason"], row["error"]) == ("ok", "end_turn", None)
        assert (row["total_tokens"], row["cost"], row["files_changed"]) == (7, 0.25, ["b.txt"])
    user("runs", "apply", rows[1]["run_id"])
    assert (repo / "b.txt").read_text() == "b\ny"


def test_the_worst_outcome_is_the_exit_code(user, repo):
    fine, denied = playing(user, "fine", "ok"), playing(user, "denied", {"permission": "edit"})
    broken = playing(user, "broken", {"error": -32603, "message": "out of luck"})
    table = user("compare", fine, denied, broken, "fix it", code=1)
    for line, status in zip(
        table.stdout.splitlines(), ["STATUS", " ok ", "permission_denied", "error"], strict=True
    ):
        assert status in line
    assert "out of luck" in table.stderr
    quiet = user("compare", denied, "--format", "quiet", "-f", "-", stdin="fix it", code=5)
    assert quiet.stdout == f"{denied}\tpermission_denied\n"


def test_each_agent_s_question_reaches_the_terminal(user, repo):
    edit = {"permission": "edit"}
    argv = [*ACPQ[1:], "compare", playing(user, "x", edit), playing(user, "y", edit), "fix it"]
    with pexpect.spawn(ACPQ[0], argv, cwd=repo, env=user.env, encoding="utf-8", timeout=60) as tty:
        for _ in range(2):
            tty.expect(r"([xy])\.json'? asks")
            answer = "y" if tty.match[1] == "y" else "n"
            tty.expect_exact("Allow? [y/N] ")
            tty.sendline(answer)
        tty.expect(r"(?s)STATUS.*permission_denied.*ok ")
        tty.expect(pexpect.EOF)
    assert tty.exitstatus == 5


def test_the_timeout_and_ctrl_c_end_them_all(user, repo):
    line = ("compare", user.agent(), user.agent(), script({"hang": True}), "--json")
    command = user.start(*line)
    wait_until(lambda: user.agent_log.exists() and len(user.agent_events("turn_start")) == 2)
    command.send_signal(signal.SIGINT)
    rows = json.loads(command.communicate(timeout=60)[0])
    assert (command.returncode, [row["status"] for row in rows]) == (130, ["cancelled"] * 2)
    assert [row["status"] for row in user(*line, "--timeout", "2s", code=3).json] == [
        "cancelled"
    ] * 2


@pytest.mark.anyio
async def test_the_budget_is_for_all_together(user, repo, client):
    prompt = script({"cost": 0.6}, {"hang": True})
    handles = await client.compare([user.agent()] * 2, prompt, cwd=repo, env=user.env, budget=1)
    assert [(await handle.wait()).failure.code for handle in handles] == ["budget"] * 2


def test_a_bad_line_starts_nothing(user):
    assert "did you mean 'codex'" in user("compare", user.agent(), "codx", "hi", code=2).error
    assert "needs agents and a prompt" in user("compare", "demo", code=2).error
    assert "not in a git repository" in user("compare", user.agent(), "hi", code=2).error
    assert not user.agent_log.exists()
